# Alerts for Handoff; see docs/monitoring.md. Give the processes of each database a job of their own:
# each of them reports all routes, and the rules take the highest value in a job.
#
# After a change: promtool test rules alerts_test.yaml
groups:
  - name: handoff
    rules:
      - alert: HandoffDeadEvents
        expr: max by (job, route) (handoff_route_dead_events) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.route }} has dead events ({{ $value }}), which hold their keys.'
          remedy: 'Read the errors with "handoff dead list --route {{ $labels.route }}". Fix the cause, then use "handoff dead retry" or "handoff dead skip".'

      - alert: HandoffRouteNotRunning
        expr: max by (job, route) (handoff_route_owned) == 0 unless max by (job, route) (handoff_route_paused) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'No process runs {{ $labels.route }}.'
          remedy: 'Start its relay or consumer. If it is no longer wanted, run "handoff route delete {{ $labels.route }}".'

      - alert: HandoffBacklogOld
        expr: max by (job, route) (handoff_route_oldest_age_seconds) > 600 unless max by (job, route) (handoff_route_paused) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'An event has waited {{ $value | humanizeDuration }} on {{ $labels.route }}.'
          remedy: '"handoff status" says what holds it up. If nothing does, the destination is slower than the writers: give it more capacity.'

      - alert: HandoffDestinationDown
        expr: sum by (job, route) (rate(handoff_relay_events_total{outcome="outage"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: 'The destination of {{ $labels.route }}, or one of its topics, takes no events.'
          remedy: '"handoff status" has the error. Restore the destination, its login or the missing topic. The events wait, and go on by themselves.'

      # A consumer's backlog waits at the broker, where no other rule sees it.
      - alert: HandoffConsumerHeldUp
        expr: |
          max by (job, route) (handoff_route_needs_attention{kind="inbox"} * handoff_route_owned) == 1
            unless max by (job, route) (handoff_route_dead_events) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: 'The consumer {{ $labels.route }} runs, but cannot receive or apply its events.'
          remedy: '"handoff status" has the error. Restore its broker or its login there; it reconnects by itself.'

      - alert: HandoffSendsFailing
        expr: |
          sum by (job, route) (rate(handoff_relay_events_total{outcome="failed"}[5m]))
            / sum by (job, route) (rate(handoff_relay_events_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | humanizePercentage }} of the attempts on {{ $labels.route }} fail.'
          remedy: '"handoff status" has the error. Fix the receiver before the events run out of attempts and are dead.'

      - alert: HandoffRoutePaused
        expr: max by (job, route) (handoff_route_paused) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.route }} has been paused for an hour, and its events pile up.'
          remedy: 'Run "handoff route resume {{ $labels.route }}", or delete the route.'

      - alert: HandoffUnroutedEvents
        expr: max by (job) (handoff_unrouted_events) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: 'Events are dead ({{ $value }}) because no route takes their topic.'
          remedy: '"handoff dead list" names the topics. Add a route for them, to discard: if they are unwanted, and use "handoff dead retry".'

      - alert: HandoffReplayStuck
        expr: max by (job) (handoff_replays_needing_attention) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'A replay does not finish.'
          remedy: '"handoff status" names it and says why. Fix that, or end it with "handoff route delete".'

      - alert: HandoffLongTransaction
        expr: max by (job) (handoff_long_transactions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'A transaction stays open, and no route can see its events.'
          remedy: '"handoff doctor" says who holds it. Have the application commit it, or end its session.'

      - alert: HandoffTableStuck
        expr: max by (job, table) (handoff_table_stuck) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: 'The rows of the adopted table {{ $labels.table }} do not reach the log.'
          remedy: '"handoff status" says why. Fix that, or start a relay with --adopt.'

      - alert: HandoffRequestsFailing
        expr: |
          sum by (job) (rate(handoff_idempotent_requests_total{outcome="failed"}[5m]))
            / sum by (job) (rate(handoff_idempotent_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | humanizePercentage }} of the idempotent requests end in 5xx.'
          remedy: 'Look for "idempotent request failed" in the application''s log. Clients can repeat these requests with the same key.'

      - alert: HandoffDatabaseDown
        expr: handoff_database_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot read the state of the routes, so their alerts may be silent.'
          remedy: 'Its log has the error, and "handoff doctor" checks the database. A restart does not help: the relay reconnects.'

      # Not "up == 0", which is silent once service discovery has dropped the targets.
      - alert: HandoffNotScraped
        expr: count by (job) (last_over_time(handoff_build_info[1d])) unless count by (job) (handoff_build_info)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'No process of {{ $labels.job }} answers a scrape, so its other alerts are silent.'
          remedy: 'Start a relay with --listen, and check that Prometheus can reach it. For a job that was retired, this ends after a day.'
