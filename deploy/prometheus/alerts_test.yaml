# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a healthy route with a standby, through a takeover and a short outage
    interval: 1m
    input_series:
      - {series: 'handoff_build_info{job="shop",instance="a"}', values: 1x10 stale}
      - {series: 'handoff_build_info{job="shop",instance="b"}', values: 1x30}
      - {series: 'handoff_database_up{job="shop",instance="b"}', values: 1x10 0 1x20}
      - {series: 'handoff_route_owned{job="shop",route="bus"}', values: 1x10 0 1x20}
      - {series: 'handoff_route_paused{job="shop",route="bus"}', values: 0x30}
      - {series: 'handoff_route_dead_events{job="shop",route="bus"}', values: 0x30}
      - {series: 'handoff_route_oldest_age_seconds{job="shop",route="bus"}', values: 0x10 60 120 0x20}
      - {series: 'handoff_relay_events_total{job="shop",route="bus",outcome="confirmed"}', values: 0+100x30}
      - {series: 'handoff_relay_events_total{job="shop",route="bus",outcome="failed"}', values: 0+5x30}
      - {series: 'handoff_relay_events_total{job="shop",route="bus",outcome="outage"}', values: 0x10 20 40x20}
      - {series: 'handoff_idempotent_requests_total{job="shop",outcome="committed"}', values: 0+100x30}
      - {series: 'handoff_idempotent_requests_total{job="shop",outcome="failed"}', values: 0+1x30}
      - {series: 'handoff_unrouted_events{job="shop"}', values: 0x30}
      - {series: 'handoff_table_stuck{job="shop",table="outbox"}', values: 0x30}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m, exp_samples: []}

  - name: each trouble fires its own alert, once for all the relays of a job
    interval: 1m
    input_series:
      - {series: 'handoff_route_dead_events{job="shop",instance="a",route="poisoned"}', values: 3x70}
      - {series: 'handoff_route_dead_events{job="shop",instance="b",route="poisoned"}', values: 3x70}
      - {series: 'handoff_route_owned{job="shop",route="abandoned"}', values: 0x70}
      - {series: 'handoff_route_paused{job="shop",route="abandoned"}', values: 0x70}
      - {series: 'handoff_route_oldest_age_seconds{job="shop",route="slow"}', values: 0+60x70}
      - {series: 'handoff_route_paused{job="shop",route="paused"}', values: 1x70}
      - {series: 'handoff_route_owned{job="shop",route="paused"}', values: 0x70}
      - {series: 'handoff_route_oldest_age_seconds{job="shop",route="paused"}', values: 0+60x70}
      - {series: 'handoff_relay_events_total{job="shop",route="down",outcome="outage"}', values: 0+20x70}
      - {series: 'handoff_relay_events_total{job="shop",route="flaky",outcome="failed"}', values: 0+20x70}
      - {series: 'handoff_relay_events_total{job="shop",route="flaky",outcome="confirmed"}', values: 0+80x70}
      - {series: 'handoff_unrouted_events{job="shop"}', values: 1x70}
      - {series: 'handoff_route_needs_attention{job="shop",kind="inbox",route="deaf"}', values: 1x70}
      - {series: 'handoff_route_owned{job="shop",kind="inbox",route="deaf"}', values: 1x70}
      - {series: 'handoff_replays_needing_attention{job="shop"}', values: 1x70}
      - {series: 'handoff_long_transactions{job="shop"}', values: 1x70}
      - {series: 'handoff_table_stuck{job="shop",table="outbox"}', values: 1x70}
      - {series: 'handoff_idempotent_requests_total{job="shop",outcome="committed"}', values: 0+90x70}
      - {series: 'handoff_idempotent_requests_total{job="shop",outcome="failed"}', values: 0+10x70}
      - {series: 'handoff_database_up{job="cut-off",instance="c"}', values: 0x70}
      - {series: 'handoff_build_info{job="gone",instance="d"}', values: 1x5 stale}
    promql_expr_test:
      - expr: count by (alertname, route) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="HandoffDeadEvents",route="poisoned"}', value: 1}
          - {labels: '{alertname="HandoffRouteNotRunning",route="abandoned"}', value: 1}
          - {labels: '{alertname="HandoffBacklogOld",route="slow"}', value: 1}
          - {labels: '{alertname="HandoffDestinationDown",route="down"}', value: 1}
          - {labels: '{alertname="HandoffSendsFailing",route="flaky"}', value: 1}
          - {labels: '{alertname="HandoffRoutePaused",route="paused"}', value: 1}
          - {labels: '{alertname="HandoffUnroutedEvents"}', value: 1}
          - {labels: '{alertname="HandoffConsumerHeldUp",route="deaf"}', value: 1}
          - {labels: '{alertname="HandoffReplayStuck"}', value: 1}
          - {labels: '{alertname="HandoffLongTransaction"}', value: 1}
          - {labels: '{alertname="HandoffTableStuck"}', value: 1}
          - {labels: '{alertname="HandoffRequestsFailing"}', value: 1}
          - {labels: '{alertname="HandoffDatabaseDown"}', value: 1}
          - {labels: '{alertname="HandoffNotScraped"}', value: 1}
    alert_rule_test:
      - alertname: HandoffDeadEvents
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: shop, route: poisoned}
            exp_annotations:
              summary: poisoned has dead events (3), which hold their keys.
              remedy: 'Read the errors with "handoff dead list --route poisoned". Fix the cause, then use "handoff dead retry" or "handoff dead skip".'
