-- For SQLite 3.38 or later, in a database with journal_mode = WAL. Times are text in UTC, such as 2030-01-31 12:00:00.250.

-- What is still owed to the broker. Without AUTOINCREMENT, sequences would start again whenever the table is empty.
CREATE TABLE outbox_events (
    sequence       INTEGER PRIMARY KEY AUTOINCREMENT,
    id             TEXT NOT NULL COLLATE NOCASE UNIQUE DEFAULT (lower(
        hex(randomblob(4)) || '-' || hex(randomblob(2)) || '-4' || substr(hex(randomblob(2)), 2) || '-'
        || substr('89ab', 1 + (random() & 3), 1) || substr(hex(randomblob(2)), 2) || '-' || hex(randomblob(6)))),
    created_at     TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    aggregate_type TEXT,
    aggregate_id   TEXT NOT NULL,
    event_type     TEXT NOT NULL,
    topic          TEXT,
    schema_version INTEGER NOT NULL DEFAULT 1,
    content_type   TEXT,
    traceparent    TEXT,
    tracestate     TEXT,
    -- These belong to the relay.
    destination    TEXT AS (coalesce(nullif(topic, ''), nullif(aggregate_type, ''), 'events')) STORED,
    size           INTEGER AS (length(coalesce(payload_binary, CAST(payload AS BLOB)))
        + coalesce(length(CAST(headers AS BLOB)), 0) + length(CAST(aggregate_id AS BLOB))) STORED,
    -- Set by the Go store, which has checked the row itself.
    checked        INTEGER NOT NULL DEFAULT 0,
    attempts       INTEGER NOT NULL DEFAULT 0,
    last_error     TEXT,
    dead_at        TEXT,
    -- Set on a copy that sends history again: the original's sequence, and when.
    replay_of      INTEGER,
    replayed_at    TEXT,
    -- The large columns come last, since SQLite reads through a row to reach a column.
    headers        TEXT,
    payload        TEXT,
    payload_binary BLOB,
    CONSTRAINT "id must be a UUID" CHECK (id LIKE '________-____-____-____-____________'
        AND length(replace(id, '-', '')) = 32 AND id NOT GLOB '*[^0-9a-fA-F-]*'),
    CONSTRAINT "aggregate_id must have 1 to 1024 bytes" CHECK (length(CAST(aggregate_id AS BLOB)) BETWEEN 1 AND 1024),
    CONSTRAINT "event_type must have 1 to 255 bytes" CHECK (length(CAST(event_type AS BLOB)) BETWEEN 1 AND 255),
    CONSTRAINT "topic, aggregate_type and content_type may have 255 bytes each" CHECK (length(CAST(topic AS BLOB)) <= 255
        AND length(CAST(aggregate_type AS BLOB)) <= 255 AND length(CAST(content_type AS BLOB)) <= 255),
    CONSTRAINT "traceparent and tracestate may have 1024 bytes each" CHECK (
        length(CAST(traceparent AS BLOB)) <= 1024 AND length(CAST(tracestate AS BLOB)) <= 1024),
    CONSTRAINT "created_at must be a time such as 2030-01-31 12:00:00" CHECK (checked OR created_at IS NULL
        OR CASE WHEN created_at LIKE '____-__-__%' THEN datetime(created_at) IS NOT NULL ELSE FALSE END),
    CONSTRAINT "schema_version must be 1 or more" CHECK (schema_version BETWEEN 1 AND 2147483647),
    -- ORMs and JSON encoders write an unset JSON column as JSON's null, not SQL's.
    CONSTRAINT "set exactly one of payload and payload_binary" CHECK (
        (payload IS NULL) <> (payload_binary IS NULL) OR payload IS 'null'),
    CONSTRAINT "the payload is over 16 MiB; store the data elsewhere and send a reference" CHECK (
        length(coalesce(payload_binary, CAST(payload AS BLOB))) <= 16777216),
    CONSTRAINT "payload must be JSON; for other data, use payload_binary" CHECK (checked OR payload IS NULL OR json_valid(payload)),
    CONSTRAINT "headers must be a JSON object of up to 17 KiB" CHECK (checked OR headers IS NULL OR CASE WHEN json_valid(headers)
        THEN json_type(headers) IN ('object', 'null') AND length(CAST(headers AS BLOB)) <= 17408 ELSE FALSE END),
    CONSTRAINT "headers has a name that the outbox sets itself; choose another" CHECK (checked OR headers IS NULL
        OR CASE WHEN json_valid(headers) THEN json(lower(headers)) = json_remove(lower(headers), '$.id', '$.event_type',
            '$.aggregate_type', '$.aggregate_id', '$.occurred_at', '$.sequence', '$.schema_version', '$."content-type"',
            '$.traceparent', '$.tracestate', '$._watermill_message_uuid') END)
) STRICT;
CREATE INDEX outbox_events_topic ON outbox_events (dead_at, destination);
CREATE INDEX outbox_events_key ON outbox_events (aggregate_id);

-- Events that are not due yet. A relay moves each to outbox_events when it is. The checks are that
-- table's, since one row that it refused would fail all that came due with it.
CREATE TABLE outbox_scheduled (
    -- It orders events that are due at the same time.
    number         INTEGER PRIMARY KEY AUTOINCREMENT,
    name           TEXT UNIQUE,
    deliver_at     TEXT NOT NULL,
    id             TEXT NOT NULL COLLATE NOCASE UNIQUE DEFAULT (lower(
        hex(randomblob(4)) || '-' || hex(randomblob(2)) || '-4' || substr(hex(randomblob(2)), 2) || '-'
        || substr('89ab', 1 + (random() & 3), 1) || substr(hex(randomblob(2)), 2) || '-' || hex(randomblob(6)))),
    -- If it is null, the event gets the time at which it came due.
    created_at     TEXT,
    aggregate_type TEXT,
    aggregate_id   TEXT NOT NULL,
    event_type     TEXT NOT NULL,
    topic          TEXT,
    schema_version INTEGER NOT NULL DEFAULT 1,
    content_type   TEXT,
    traceparent    TEXT,
    tracestate     TEXT,
    -- These belong to the relay.
    scheduled_at   TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    destination    TEXT AS (coalesce(nullif(topic, ''), nullif(aggregate_type, ''), 'events')) STORED,
    size           INTEGER AS (length(coalesce(payload_binary, CAST(payload AS BLOB)))
        + coalesce(length(CAST(headers AS BLOB)), 0) + length(CAST(aggregate_id AS BLOB))) STORED,
    checked        INTEGER NOT NULL DEFAULT 0,
    headers        TEXT,
    payload        TEXT,
    payload_binary BLOB,
    CONSTRAINT "name must have 1 to 1024 bytes" CHECK (length(CAST(name AS BLOB)) BETWEEN 1 AND 1024),
    CONSTRAINT "deliver_at must be a time such as datetime('now', '+15 minutes')" CHECK (
        CASE WHEN deliver_at LIKE '____-__-__%' THEN datetime(deliver_at) IS NOT NULL ELSE FALSE END),
    CONSTRAINT "id must be a UUID" CHECK (id LIKE '________-____-____-____-____________'
        AND length(replace(id, '-', '')) = 32 AND id NOT GLOB '*[^0-9a-fA-F-]*'),
    CONSTRAINT "aggregate_id must have 1 to 1024 bytes" CHECK (length(CAST(aggregate_id AS BLOB)) BETWEEN 1 AND 1024),
    CONSTRAINT "event_type must have 1 to 255 bytes" CHECK (length(CAST(event_type AS BLOB)) BETWEEN 1 AND 255),
    CONSTRAINT "topic, aggregate_type and content_type may have 255 bytes each" CHECK (length(CAST(topic AS BLOB)) <= 255
        AND length(CAST(aggregate_type AS BLOB)) <= 255 AND length(CAST(content_type AS BLOB)) <= 255),
    CONSTRAINT "traceparent and tracestate may have 1024 bytes each" CHECK (
        length(CAST(traceparent AS BLOB)) <= 1024 AND length(CAST(tracestate AS BLOB)) <= 1024),
    CONSTRAINT "created_at must be a time such as 2030-01-31 12:00:00" CHECK (checked OR created_at IS NULL
        OR CASE WHEN created_at LIKE '____-__-__%' THEN datetime(created_at) IS NOT NULL ELSE FALSE END),
    CONSTRAINT "schema_version must be 1 or more" CHECK (schema_version BETWEEN 1 AND 2147483647),
    -- ORMs and JSON encoders write an unset JSON column as JSON's null, not SQL's.
    CONSTRAINT "set exactly one of payload and payload_binary" CHECK (
        (payload IS NULL) <> (payload_binary IS NULL) OR payload IS 'null'),
    CONSTRAINT "the payload is over 16 MiB; store the data elsewhere and send a reference" CHECK (
        length(coalesce(payload_binary, CAST(payload AS BLOB))) <= 16777216),
    CONSTRAINT "payload must be JSON; for other data, use payload_binary" CHECK (checked OR payload IS NULL OR json_valid(payload)),
    CONSTRAINT "headers must be a JSON object of up to 17 KiB" CHECK (checked OR headers IS NULL OR CASE WHEN json_valid(headers)
        THEN json_type(headers) IN ('object', 'null') AND length(CAST(headers AS BLOB)) <= 17408 ELSE FALSE END),
    CONSTRAINT "headers has a name that the outbox sets itself; choose another" CHECK (checked OR headers IS NULL
        OR CASE WHEN json_valid(headers) THEN json(lower(headers)) = json_remove(lower(headers), '$.id', '$.event_type',
            '$.aggregate_type', '$.aggregate_id', '$.occurred_at', '$.sequence', '$.schema_version', '$."content-type"',
            '$.traceparent', '$.tracestate', '$._watermill_message_uuid') END)
) STRICT;
CREATE INDEX outbox_scheduled_due ON outbox_scheduled (deliver_at);

-- Times are compared as text. These rewrite one that plain SQL has given in another form, such as 2030-01-31T13:00:00+01:00.
CREATE TRIGGER outbox_events_time AFTER INSERT ON outbox_events
WHEN NOT NEW.checked AND NEW.created_at <> strftime('%Y-%m-%d %H:%M:%f', NEW.created_at) BEGIN
    UPDATE outbox_events SET created_at = strftime('%Y-%m-%d %H:%M:%f', created_at) WHERE sequence = NEW.sequence;
END;
CREATE TRIGGER outbox_scheduled_time AFTER INSERT ON outbox_scheduled WHEN NOT NEW.checked BEGIN
    UPDATE outbox_scheduled SET deliver_at = strftime('%Y-%m-%d %H:%M:%f', deliver_at),
        created_at = strftime('%Y-%m-%d %H:%M:%f', created_at) WHERE number = NEW.number;
END;
CREATE TRIGGER outbox_scheduled_new_time AFTER UPDATE OF deliver_at ON outbox_scheduled
WHEN substr(NEW.deliver_at, 11) NOT GLOB ' ??:??:??*' OR substr(NEW.deliver_at, 20) GLOB '*[^.0-9]*' BEGIN
    UPDATE outbox_scheduled SET deliver_at = strftime('%Y-%m-%d %H:%M:%f', deliver_at) WHERE number = NEW.number;
END;

-- Events that are done with.
CREATE TABLE outbox_history (
    number         INTEGER PRIMARY KEY AUTOINCREMENT,
    sequence       INTEGER NOT NULL,
    id             TEXT NOT NULL COLLATE NOCASE,
    created_at     TEXT NOT NULL,
    finished_at    TEXT NOT NULL,
    schema_version INTEGER NOT NULL,
    attempts       INTEGER NOT NULL,
    was_retried    INTEGER NOT NULL,
    discarded      INTEGER NOT NULL,
    replay_of      INTEGER,
    aggregate_type TEXT,
    aggregate_id   TEXT NOT NULL,
    event_type     TEXT NOT NULL,
    destination    TEXT NOT NULL,
    content_type   TEXT,
    traceparent    TEXT,
    tracestate     TEXT,
    last_error     TEXT,
    headers        TEXT,
    payload        TEXT,
    payload_binary BLOB
) STRICT;
CREATE INDEX outbox_history_id ON outbox_history (id);
CREATE INDEX outbox_history_key ON outbox_history (aggregate_id);
CREATE INDEX outbox_history_finished ON outbox_history (finished_at);
CREATE INDEX outbox_history_retried ON outbox_history (finished_at) WHERE was_retried = 1;

-- Keys that the relay's main scan passes over. Once a hold is due, the relay reads
-- that key's own rows, oldest first, and removes the hold when it has caught up.
CREATE TABLE outbox_holds (
    aggregate_id TEXT NOT NULL,
    destination  TEXT NOT NULL,
    -- The event that failed, or 0.
    sequence     INTEGER NOT NULL,
    -- The last second of the year 9999 behind a dead letter.
    due_at       TEXT NOT NULL,
    PRIMARY KEY (aggregate_id, destination)
) STRICT, WITHOUT ROWID;
CREATE INDEX outbox_holds_due ON outbox_holds (due_at, sequence);

CREATE TABLE outbox_relays (
    token      TEXT NOT NULL PRIMARY KEY,
    name       TEXT NOT NULL,
    started_at TEXT NOT NULL,
    expires_at TEXT NOT NULL,
    -- A bit for each of the 64 shards, in hexadecimal. One relay has them all.
    shards     TEXT NOT NULL DEFAULT '0',
    report     TEXT
) STRICT;

-- A row for each write of the GORM plugin, by which it later learns whether that committed.
CREATE TABLE outbox_receipts (
    id         TEXT NOT NULL PRIMARY KEY,
    written_at TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- The messages that each consumer has taken in: handled, or parked.
CREATE TABLE outbox_inbox (
    consumer    TEXT NOT NULL,
    id          TEXT NOT NULL,
    received_at TEXT NOT NULL,
    PRIMARY KEY (consumer, id)
) STRICT, WITHOUT ROWID;
CREATE INDEX outbox_inbox_received ON outbox_inbox (consumer, received_at);

-- Messages that a consumer has taken off the broker and not handled: those that
-- failed, and those behind them. One waits, is dead or has been discarded.
CREATE TABLE outbox_parked (
    sequence     INTEGER PRIMARY KEY AUTOINCREMENT,
    id           TEXT NOT NULL,
    -- Stands for the aggregate id, which in a stranger's message may be anything.
    key_id       TEXT NOT NULL,
    created_at   TEXT NOT NULL,
    due_at       TEXT,
    dead_at      TEXT,
    discarded_at TEXT,
    attempts     INTEGER NOT NULL,
    holds_key    INTEGER NOT NULL,
    consumer     TEXT NOT NULL,
    destination  TEXT NOT NULL,
    aggregate_id TEXT NOT NULL,
    event_type   TEXT NOT NULL,
    last_error   TEXT,
    message_id   BLOB NOT NULL,
    headers      BLOB NOT NULL,
    payload      BLOB NOT NULL,
    UNIQUE (id, consumer)
) STRICT;
CREATE INDEX outbox_parked_key ON outbox_parked (consumer, destination, holds_key, key_id);
CREATE INDEX outbox_parked_dead ON outbox_parked (dead_at) WHERE dead_at IS NOT NULL;
CREATE INDEX outbox_parked_discarded ON outbox_parked (discarded_at) WHERE discarded_at IS NOT NULL;

-- One row for each subscription of an inbox, which its process rewrites every second.
CREATE TABLE outbox_subscriptions (
    token       TEXT NOT NULL PRIMARY KEY,
    seen_at     TEXT NOT NULL,
    expires_at  TEXT NOT NULL,
    -- An operator's request to park the message with this id.
    park_id     TEXT,
    consumer    TEXT NOT NULL,
    destination TEXT NOT NULL,
    report      TEXT NOT NULL
) STRICT;

-- Messages that a handler is about to run on. A row that outlives its subscription shows
-- that a process died with the message in hand. Losing these rows loses no message.
CREATE TABLE outbox_in_hand (
    consumer     TEXT NOT NULL,
    id           TEXT NOT NULL,
    subscription TEXT,
    marked_at    TEXT NOT NULL,
    -- none, suspect, alone or culprit.
    suspicion    TEXT NOT NULL,
    PRIMARY KEY (consumer, id)
) STRICT, WITHOUT ROWID;

CREATE VIEW outbox_log AS
SELECT id, coalesce(replay_of, sequence) AS sequence, destination AS topic, aggregate_type, aggregate_id, event_type,
       CASE WHEN dead_at IS NULL THEN 'pending' ELSE 'dead' END AS status,
       attempts, last_error, created_at, NULL AS published_at, dead_at AS finished_at,
       schema_version, content_type, headers, traceparent, tracestate, payload, payload_binary
FROM outbox_events
UNION ALL
SELECT id, coalesce(replay_of, sequence), destination, aggregate_type, aggregate_id, event_type,
       CASE WHEN discarded THEN 'discarded' WHEN replay_of IS NULL THEN 'published' ELSE 'replayed' END,
       attempts, last_error, created_at, CASE WHEN NOT discarded THEN finished_at END, finished_at,
       schema_version, content_type, headers, traceparent, tracestate, payload, payload_binary
FROM outbox_history;

-- A view, so that the version survives emptying every table. Each migration replaces it.
-- Programs made for compatible_from or later still work on this version.
CREATE VIEW outbox_schema AS SELECT 2 AS outbox_version, 2 AS compatible_from;
