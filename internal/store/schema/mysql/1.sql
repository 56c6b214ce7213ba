-- DDL is not transactional here, so every statement can be run again.

-- The log. Applications insert and leave seq NULL; a relay numbers the rows after they have committed.
-- deliver_at is read in the session's time zone and ends in 2038; deliver_at_utc has neither limit.
CREATE TABLE IF NOT EXISTS handoff_events (
    row_id         bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
    seq            bigint NULL,
    created_at     datetime(6) NOT NULL DEFAULT (utc_timestamp(6)),
    deliver_at     timestamp(6) NULL DEFAULT NULL,
    deliver_at_utc datetime(6) NULL,
    event_id       varchar(256) NOT NULL DEFAULT (insert(insert(insert(insert(
                       left(sha2(concat(uuid(), rand()), 256), 32), 9, 0, '-'), 14, 1, '-4'), 19, 1, '-8'), 24, 0, '-')),
    topic          varchar(256) NOT NULL,
    event_key      varchar(256),
    event_type     varchar(256),
    content_type   varchar(256),
    cause          varchar(256),
    headers        text,
    payload        longblob,
    payload_bytes  longblob,
    -- Not unique: a second unique index would make writers block each other.
    INDEX handoff_events_seq (seq, row_id)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;

-- One row: handoff_index covers the events up to index_seq.
-- Retention has deleted everything up to floor_seq, and last_seq is the last number given out.
-- Rows that lack a number lie above row_mark or in row_holes.
-- Numbering, changing routes and deleting events lock it.
CREATE TABLE IF NOT EXISTS handoff_log (
    id        integer PRIMARY KEY,
    floor_seq bigint NOT NULL,
    index_seq bigint NOT NULL DEFAULT 0,
    last_seq  bigint NOT NULL,
    row_mark  bigint NOT NULL,
    row_holes blob
) ENGINE = InnoDB;

INSERT IGNORE INTO handoff_log (id, floor_seq, last_seq, row_mark) VALUES (1, 0, 0, 0);

-- From here on, times are microseconds since 1970 on the database's clock, and text is kept as bytes
-- so that letter case, accents and trailing spaces count.
-- While version is tally_version, tally_events of the route's events lie above its mark and up to tally_seq.
CREATE TABLE IF NOT EXISTS handoff_routes (
    name            varbinary(64) PRIMARY KEY,
    kind            varbinary(16) NOT NULL,
    topics          blob NOT NULL,
    destination     blob NOT NULL,
    epoch           varbinary(16) NOT NULL,
    paused          boolean NOT NULL DEFAULT false,
    mark            bigint NOT NULL,
    mark_id         varbinary(1024) NOT NULL,
    owed            longblob,
    low             bigint NOT NULL,
    start_seq       bigint NOT NULL DEFAULT 0,
    replay          blob,
    version         bigint NOT NULL DEFAULT 0,
    tally_version   bigint NOT NULL DEFAULT 0,
    tally_seq       bigint NOT NULL DEFAULT 0,
    tally_events    bigint NOT NULL DEFAULT 0,
    tally_oldest    bigint NOT NULL DEFAULT 0,
    owner           varbinary(320) NOT NULL DEFAULT '',
    fence           bigint NOT NULL DEFAULT 0,
    lease_until     bigint NOT NULL DEFAULT 0,
    successor       varbinary(320) NOT NULL DEFAULT '',
    successor_until bigint NOT NULL DEFAULT 0,
    nudges          bigint NOT NULL DEFAULT 0,
    delivered       bigint NOT NULL DEFAULT 0,
    delivered_at    bigint NOT NULL DEFAULT 0,
    trouble         varbinary(8192) NOT NULL DEFAULT '',
    trouble_since   bigint NOT NULL DEFAULT 0
) ENGINE = InnoDB;

-- Copies of the events that wait. A lane is a hash of route, topic and key, and turn orders its rows.
-- due_at is when a retrying or delayed row is due, or when it died or was skipped.
-- error_group is a hash of last_error without its numbers and ids.
CREATE TABLE IF NOT EXISTS handoff_parked (
    turn          bigint NOT NULL,
    lane          bigint,
    due_at        bigint,
    seq           bigint NOT NULL,
    created_at    bigint NOT NULL,
    size          bigint NOT NULL,
    attempts      bigint NOT NULL,
    error_group   bigint NOT NULL DEFAULT 0,
    route         varbinary(64) NOT NULL,
    state         varbinary(16) NOT NULL,
    last_error    varbinary(4096) NOT NULL,
    event_id      varbinary(1024) NOT NULL,
    topic         varbinary(1024) NOT NULL,
    event_key     varbinary(1024),
    event_type    varbinary(1024),
    content_type  varbinary(1024),
    cause         varbinary(1024),
    headers       blob,
    payload       longblob,
    payload_bytes longblob,
    PRIMARY KEY (turn, route),
    INDEX handoff_parked_lane (lane, turn),
    INDEX handoff_parked_due (route, state, due_at, turn, lane, error_group, created_at),
    INDEX handoff_parked_event (event_id(40))
) ENGINE = InnoDB;

-- What has been done once. high and low are 128 bits of a hash of scope and key, so keys compare as bytes
-- and are not kept. result is the response to a request, or tells which insert won the claim.
-- event_keys has 8 bytes of hash for each key that the request enqueued under, and 8 for that key with its topic.
CREATE TABLE IF NOT EXISTS handoff_claims (
    high        bigint NOT NULL,
    low         bigint NOT NULL,
    fingerprint bigint NOT NULL,
    created_at  bigint NOT NULL,
    expires_at  bigint NOT NULL,
    event_keys  longblob,
    result      longblob,
    PRIMARY KEY (high, low),
    INDEX handoff_claims_expiry (expires_at)
) ENGINE = InnoDB;

-- The requests of "handoff send", each under its claim. record is JSON that names its own format: all but the body.
-- version changes with every write of it. pending is 1 while a flush has work to do.
CREATE TABLE IF NOT EXISTS handoff_sends (
    high        bigint NOT NULL,
    low         bigint NOT NULL,
    version     bigint NOT NULL,
    created_at  bigint NOT NULL,
    pending     bigint NOT NULL,
    lease_until bigint NOT NULL,
    owner       varbinary(64) NOT NULL,
    record      longblob NOT NULL,
    body        longblob,
    PRIMARY KEY (high, low),
    INDEX handoff_sends_age (created_at)
) ENGINE = InnoDB;

-- Where in the log an id, key or cause occurs. Relays write it behind the writers, who so pay for no index.
CREATE TABLE IF NOT EXISTS handoff_index (
    shard   bigint NOT NULL,
    segment bigint NOT NULL,
    entries longblob NOT NULL,
    PRIMARY KEY (shard, segment)
) ENGINE = InnoDB;

-- The errors that an event had on a route before its present one, or before it was delivered.
CREATE TABLE IF NOT EXISTS handoff_failures (
    ended_at   bigint NOT NULL,
    attempts   bigint NOT NULL,
    delivered  boolean NOT NULL,
    route      varbinary(64) NOT NULL,
    event_id   varbinary(1024) NOT NULL,
    topic      varbinary(1024) NOT NULL,
    event_key  varbinary(1024),
    last_error varbinary(4096) NOT NULL,
    INDEX handoff_failures_event (event_id),
    INDEX handoff_failures_age (ended_at)
) ENGINE = InnoDB;

-- How each route stood every few seconds while anything changed. oldest_at is 0 without a backlog.
-- The events up to done_seq were delivered or parked.
CREATE TABLE IF NOT EXISTS handoff_samples (
    route     varbinary(64) NOT NULL,
    taken_at  bigint NOT NULL,
    delivered bigint NOT NULL,
    backlog   bigint NOT NULL,
    oldest_at bigint NOT NULL,
    done_seq  bigint NOT NULL,
    PRIMARY KEY (route, taken_at)
) ENGINE = InnoDB;

-- What people have changed.
CREATE TABLE IF NOT EXISTS handoff_audit (
    id      varbinary(64) PRIMARY KEY,
    done_at bigint NOT NULL,
    events  bigint NOT NULL,
    actor   varbinary(1024) NOT NULL,
    action  varbinary(64) NOT NULL,
    route   varbinary(64) NOT NULL,
    detail  blob NOT NULL,
    INDEX handoff_audit_age (done_at)
) ENGINE = InnoDB;
