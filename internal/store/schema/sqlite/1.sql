-- The log. Applications insert, and delivery never changes a row. Times are text, in UTC unless they give an offset.
CREATE TABLE handoff_events (
    seq           integer PRIMARY KEY AUTOINCREMENT,
    created_at    text NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    deliver_at    text CONSTRAINT "deliver_at is a time such as 2030-01-31 18:00:00"
                  CHECK (deliver_at IS NULL OR deliver_at GLOB '????-??-??*' AND julianday(deliver_at) IS NOT NULL),
    event_id      text NOT NULL DEFAULT (lower(printf('%s-%s-4%.3s-%x%.3s-%s', hex(randomblob(4)), hex(randomblob(2)),
                  hex(randomblob(2)), 8 + (random() & 3), hex(randomblob(2)), hex(randomblob(6))))),
    topic         text NOT NULL,
    event_key     text,
    event_type    text,
    content_type  text,
    cause         text,
    headers       text,
    payload       text,
    payload_bytes blob,
    CONSTRAINT "id, topic, key and cause are text, not bytes" CHECK ('blob' NOT IN (typeof(event_id), typeof(topic), typeof(event_key), typeof(cause))),
    CONSTRAINT "id, topic, key, type and headers are within their limits" CHECK (
        max(length(event_id), length(topic), ifnull(length(event_key), 0), ifnull(length(event_type), 0),
            ifnull(length(content_type), 0), ifnull(length(cause), 0)) <= 256
        AND ifnull(length(headers), 0) <= 65536)
);

-- One row: handoff_index covers the events up to index_seq.
-- Retention has deleted everything up to floor_seq. Changing routes and deleting events lock it.
CREATE TABLE handoff_log (
    id        integer PRIMARY KEY,
    floor_seq integer NOT NULL,
    index_seq integer NOT NULL DEFAULT 0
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
    mark            integer NOT NULL,
    mark_id         text NOT NULL,
    owed            blob,
    low             integer NOT NULL,
    start_seq       integer NOT NULL DEFAULT 0,
    replay          text,
    version         integer NOT NULL DEFAULT 0,
    tally_version   integer NOT NULL DEFAULT 0,
    tally_seq       integer NOT NULL DEFAULT 0,
    tally_events    integer NOT NULL DEFAULT 0,
    tally_oldest    integer NOT NULL DEFAULT 0,
    owner           text NOT NULL DEFAULT '',
    fence           integer NOT NULL DEFAULT 0,
    lease_until     integer NOT NULL DEFAULT 0,
    successor       text NOT NULL DEFAULT '',
    successor_until integer NOT NULL DEFAULT 0,
    nudges          integer NOT NULL DEFAULT 0,
    delivered       integer NOT NULL DEFAULT 0,
    delivered_at    integer NOT NULL DEFAULT 0,
    trouble         text NOT NULL DEFAULT '',
    trouble_since   integer NOT NULL DEFAULT 0
);

-- Copies of the events that wait. A lane is a hash of route, topic and key, and turn orders its rows.
-- due_at is when a retrying or delayed row is due, or when it died or was skipped.
-- error_group is a hash of last_error without its numbers and ids.
CREATE TABLE handoff_parked (
    turn          integer NOT NULL,
    lane          integer,
    due_at        integer,
    seq           integer NOT NULL,
    created_at    integer NOT NULL,
    size          integer NOT NULL,
    attempts      integer NOT NULL,
    error_group   integer NOT NULL DEFAULT 0,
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
    payload_bytes blob,
    PRIMARY KEY (turn, route)
);

CREATE INDEX handoff_parked_lane ON handoff_parked (lane, turn) WHERE lane IS NOT NULL;

-- The last columns let status count without reading a row.
CREATE INDEX handoff_parked_due ON handoff_parked (route, state, due_at, turn, lane, error_group, created_at);

CREATE INDEX handoff_parked_event ON handoff_parked (event_id);

-- What has been done once. high and low are 128 bits of a hash of scope and key, so keys compare as bytes
-- and are not kept. result is the response to a request.
-- event_keys has 8 bytes of hash for each key that the request enqueued under, and 8 for that key with its topic.
CREATE TABLE handoff_claims (
    high        integer NOT NULL,
    low         integer NOT NULL,
    fingerprint integer NOT NULL,
    created_at  integer NOT NULL,
    expires_at  integer NOT NULL,
    event_keys  blob,
    result      blob,
    PRIMARY KEY (high, low)
);

CREATE INDEX handoff_claims_expiry ON handoff_claims (expires_at);

-- The requests of "handoff send", each under its claim. record is JSON that names its own format: all but the body.
-- version changes with every write of it. pending is 1 while a flush has work to do.
CREATE TABLE handoff_sends (
    high        integer NOT NULL,
    low         integer NOT NULL,
    version     integer NOT NULL,
    created_at  integer NOT NULL,
    pending     integer NOT NULL,
    lease_until integer NOT NULL,
    owner       text NOT NULL,
    record      blob NOT NULL,
    body        blob,
    PRIMARY KEY (high, low)
);

CREATE INDEX handoff_sends_age ON handoff_sends (created_at);

-- Where in the log an id, key or cause occurs. Relays write it behind the writers, who so pay for no index.
CREATE TABLE handoff_index (
    shard   integer NOT NULL,
    segment integer NOT NULL,
    entries blob NOT NULL,
    PRIMARY KEY (shard, segment)
);

-- The errors that an event had on a route before its present one, or before it was delivered.
CREATE TABLE handoff_failures (
    ended_at   integer NOT NULL,
    attempts   integer NOT NULL,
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
    taken_at  integer NOT NULL,
    delivered integer NOT NULL,
    backlog   integer NOT NULL,
    oldest_at integer NOT NULL,
    done_seq  integer NOT NULL,
    PRIMARY KEY (route, taken_at)
) WITHOUT ROWID;

-- What people have changed.
CREATE TABLE handoff_audit (
    id      text PRIMARY KEY,
    done_at integer NOT NULL,
    events  integer NOT NULL,
    actor   text NOT NULL,
    action  text NOT NULL,
    route   text NOT NULL,
    detail  text NOT NULL
);

CREATE INDEX handoff_audit_age ON handoff_audit (done_at);
