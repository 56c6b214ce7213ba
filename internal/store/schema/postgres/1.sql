-- The log. Applications insert, and delivery never changes a row.
-- It has no CHECK, trigger or second index, since every business transaction would pay for them:
-- the relay finds an invalid row and keeps it as a dead event.
CREATE TABLE handoff_events (
    seq           bigint GENERATED ALWAYS AS IDENTITY (SEQUENCE NAME handoff_events_seq CACHE 1) PRIMARY KEY,
    created_at    timestamptz NOT NULL DEFAULT clock_timestamp(),
    deliver_at    timestamptz,
    event_id      varchar(256) NOT NULL DEFAULT gen_random_uuid()::text,
    topic         varchar(256) NOT NULL,
    event_key     varchar(256),
    event_type    varchar(256),
    content_type  varchar(256),
    cause         varchar(256),
    headers       varchar(65536),
    payload       text,
    payload_bytes bytea
);

-- One row: handoff_index covers the events up to index_seq.
-- Retention has deleted everything up to floor_seq. Changing routes and deleting events lock it.
CREATE TABLE handoff_log (
    id        integer PRIMARY KEY,
    floor_seq bigint NOT NULL,
    index_seq bigint NOT NULL DEFAULT 0
);

INSERT INTO handoff_log (id, floor_seq) VALUES (1, 0);

-- From here on, times are microseconds since 1970 on the database's clock.
-- While version is tally_version, tally_events of the route's events lie above its mark and up to tally_seq.
CREATE TABLE handoff_routes (
    name            text PRIMARY KEY,
    kind            text NOT NULL,
    topics          text NOT NULL,
    destination     text NOT NULL,
    epoch           text NOT NULL,
    paused          boolean NOT NULL DEFAULT false,
    mark            bigint NOT NULL,
    mark_id         text NOT NULL,
    owed            bytea,
    low             bigint NOT NULL,
    start_seq       bigint NOT NULL DEFAULT 0,
    replay          text,
    version         bigint NOT NULL DEFAULT 0,
    tally_version   bigint NOT NULL DEFAULT 0,
    tally_seq       bigint NOT NULL DEFAULT 0,
    tally_events    bigint NOT NULL DEFAULT 0,
    tally_oldest    bigint NOT NULL DEFAULT 0,
    owner           text NOT NULL DEFAULT '',
    fence           bigint NOT NULL DEFAULT 0,
    lease_until     bigint NOT NULL DEFAULT 0,
    successor       text NOT NULL DEFAULT '',
    successor_until bigint NOT NULL DEFAULT 0,
    nudges          bigint NOT NULL DEFAULT 0,
    delivered       bigint NOT NULL DEFAULT 0,
    delivered_at    bigint NOT NULL DEFAULT 0,
    trouble         text NOT NULL DEFAULT '',
    trouble_since   bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 20);

-- Copies of the events that wait. A lane is a hash of route, topic and key, and turn orders its rows.
-- due_at is when a retrying or delayed row is due, or when it died or was skipped.
-- error_group is a hash of last_error without its numbers and ids.
CREATE TABLE handoff_parked (
    turn          bigint NOT NULL,
    lane          bigint,
    due_at        bigint,
    seq           bigint NOT NULL,
    created_at    bigint NOT NULL,
    size          bigint NOT NULL,
    attempts      bigint NOT NULL,
    error_group   bigint NOT NULL DEFAULT 0,
    route         text NOT NULL,
    state         text NOT NULL,
    last_error    text NOT NULL,
    event_id      text NOT NULL,
    topic         text NOT NULL,
    event_key     text,
    event_type    text,
    content_type  text,
    cause         text,
    headers       text,
    payload       text,
    payload_bytes bytea,
    PRIMARY KEY (turn, route)
);

CREATE INDEX handoff_parked_lane ON handoff_parked (lane, turn) WHERE lane IS NOT NULL;

CREATE INDEX handoff_parked_due ON handoff_parked (route, state, due_at) WHERE due_at IS NOT NULL;

CREATE INDEX handoff_parked_event ON handoff_parked (event_id);

-- What has been done once. high and low are 128 bits of a hash of scope and key, so keys compare as bytes
-- and are not kept. result is the response to a request.
-- event_keys has 8 bytes of hash for each key that the request enqueued under, and 8 for that key with its topic.
CREATE TABLE handoff_claims (
    high        bigint NOT NULL,
    low         bigint NOT NULL,
    fingerprint bigint NOT NULL,
    created_at  bigint NOT NULL,
    expires_at  bigint NOT NULL,
    event_keys  bytea,
    result      bytea,
    PRIMARY KEY (high, low)
);

CREATE INDEX handoff_claims_expiry ON handoff_claims (expires_at);

-- The requests of "handoff send", each under its claim. record is JSON that names its own format: all but the body.
-- version changes with every write of it. pending is 1 while a flush has work to do.
CREATE TABLE handoff_sends (
    high        bigint NOT NULL,
    low         bigint NOT NULL,
    version     bigint NOT NULL,
    created_at  bigint NOT NULL,
    pending     bigint NOT NULL,
    lease_until bigint NOT NULL,
    owner       text NOT NULL,
    record      bytea NOT NULL,
    body        bytea,
    PRIMARY KEY (high, low)
);

CREATE INDEX handoff_sends_age ON handoff_sends (created_at);

-- Where in the log an id, key or cause occurs. Relays write it behind the writers, who so pay for no index.
CREATE TABLE handoff_index (
    shard   bigint NOT NULL,
    segment bigint NOT NULL,
    entries bytea NOT NULL,
    PRIMARY KEY (shard, segment)
);

-- The errors that an event had on a route before its present one, or before it was delivered.
CREATE TABLE handoff_failures (
    ended_at   bigint NOT NULL,
    attempts   bigint NOT NULL,
    delivered  boolean NOT NULL,
    route      text NOT NULL,
    event_id   text NOT NULL,
    topic      text NOT NULL,
    event_key  text,
    last_error text NOT NULL
);

CREATE INDEX handoff_failures_event ON handoff_failures (event_id);

CREATE INDEX handoff_failures_age ON handoff_failures (ended_at);

-- How each route stood every few seconds while anything changed. oldest_at is 0 without a backlog.
-- The events up to done_seq were delivered or parked.
CREATE TABLE handoff_samples (
    route     text NOT NULL,
    taken_at  bigint NOT NULL,
    delivered bigint NOT NULL,
    backlog   bigint NOT NULL,
    oldest_at bigint NOT NULL,
    done_seq  bigint NOT NULL,
    PRIMARY KEY (route, taken_at)
);

-- What people have changed.
CREATE TABLE handoff_audit (
    id      text PRIMARY KEY,
    done_at bigint NOT NULL,
    events  bigint NOT NULL,
    actor   text NOT NULL,
    action  text NOT NULL,
    route   text NOT NULL,
    detail  text NOT NULL
);

CREATE INDEX handoff_audit_age ON handoff_audit (done_at);
