-- For MySQL 8.0.16 or later, and MariaDB 10.6 or later. Each statement commits by itself, and all
-- but the last are safe to repeat. All times are in UTC.
--
-- Names are binary, since every collation that both servers have takes some different keys for equal. Each such
-- column is a byte wider than its check allows, so that a value which a lax server has cut short is still refused.

-- What is still owed to the broker.
CREATE TABLE IF NOT EXISTS outbox_events (
    sequence       BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    id             VARCHAR(37) CHARACTER SET ascii NOT NULL DEFAULT (UUID()),
    created_at     DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    aggregate_type VARBINARY(256),
    aggregate_id   VARBINARY(1025) NOT NULL,
    event_type     VARBINARY(256) NOT NULL,
    topic          VARBINARY(256),
    schema_version INT NOT NULL DEFAULT 1,
    content_type   VARBINARY(256),
    traceparent    VARBINARY(1025),
    tracestate     VARBINARY(1025),
    -- The type JSON would reorder keys and round numbers.
    headers        MEDIUMTEXT CHARACTER SET utf8mb4,
    payload        LONGTEXT CHARACTER SET utf8mb4,
    payload_binary LONGBLOB,
    -- The rest belongs to the relay.
    destination    VARBINARY(256) AS (COALESCE(NULLIF(topic, ''), NULLIF(aggregate_type, ''), 'events')) STORED,
    size           INT AS (LENGTH(COALESCE(payload_binary, payload)) + COALESCE(LENGTH(headers), 0) + LENGTH(aggregate_id)) STORED,
    -- Set by the Go store, which has checked the JSON itself, at any depth.
    checked        TINYINT NOT NULL DEFAULT 0,
    attempts       INT NOT NULL DEFAULT 0,
    last_error     BLOB,
    dead_at        DATETIME(6),
    -- Set on a copy that sends history again: the original's sequence, and when.
    replay_of      BIGINT,
    replayed_at    DATETIME(6),
    UNIQUE KEY events_id (id),
    KEY events_topic (dead_at, destination, sequence),
    KEY events_key (aggregate_id, sequence),
    CONSTRAINT outbox_id_must_be_a_uuid CHECK (
        id LIKE '________-____-____-____-____________' AND LENGTH(REPLACE(id, '-', '')) = 32 AND UNHEX(REPLACE(id, '-', '')) IS NOT NULL),
    CONSTRAINT outbox_aggregate_id_1_to_1024_bytes CHECK (LENGTH(aggregate_id) BETWEEN 1 AND 1024),
    CONSTRAINT outbox_event_type_1_to_255_bytes CHECK (LENGTH(event_type) BETWEEN 1 AND 255),
    CONSTRAINT outbox_topic_and_types_to_255_bytes CHECK (
        LENGTH(topic) <= 255 AND LENGTH(aggregate_type) <= 255 AND LENGTH(content_type) <= 255),
    CONSTRAINT outbox_trace_to_1024_bytes CHECK (LENGTH(traceparent) <= 1024 AND LENGTH(tracestate) <= 1024),
    CONSTRAINT outbox_times_in_years_1_to_9999 CHECK (created_at >= '0001-01-01'),
    CONSTRAINT outbox_schema_version_1_or_more CHECK (schema_version >= 1),
    -- ORMs and JSON encoders write an unset JSON column as JSON's null, not SQL's.
    CONSTRAINT outbox_exactly_one_payload CHECK ((payload IS NULL) <> (payload_binary IS NULL) OR payload <=> 'null'),
    CONSTRAINT outbox_payload_to_16_mib CHECK (LENGTH(COALESCE(payload_binary, payload)) <= 16777216),
    CONSTRAINT outbox_payload_must_be_json CHECK (checked OR payload IS NULL OR JSON_VALID(payload)),
    CONSTRAINT outbox_headers_json_object_to_17_kib CHECK (checked OR headers IS NULL OR CASE WHEN JSON_VALID(headers)
        THEN JSON_TYPE(headers) IN ('OBJECT', 'NULL') AND JSON_LENGTH(headers) <= 128 AND LENGTH(headers) <= 17408 ELSE FALSE END),
    CONSTRAINT outbox_header_name_is_reserved CHECK (checked OR headers IS NULL OR CASE WHEN JSON_VALID(headers)
        THEN NOT JSON_CONTAINS_PATH(LOWER(headers), 'one', '$.id', '$.event_type', '$.aggregate_type', '$.aggregate_id',
            '$.occurred_at', '$.sequence', '$.schema_version', '$."content-type"', '$.traceparent', '$.tracestate',
            '$._watermill_message_uuid') END)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC;

-- Events that are not due yet. A relay moves each to outbox_events when it is. The checks are that
-- table's, since one row that it refused would fail all that came due with it.
CREATE TABLE IF NOT EXISTS outbox_scheduled (
    -- In a secondary index, replacing or cancelling by name would lock the neighbouring names too, and deadlock.
    name           VARBINARY(1025) NOT NULL DEFAULT (CONCAT(x'00', UUID())) PRIMARY KEY,
    deliver_at     DATETIME(6) NOT NULL,
    id             VARCHAR(37) CHARACTER SET ascii NOT NULL DEFAULT (UUID()),
    -- If it is null, the event gets the time at which it came due.
    created_at     DATETIME(6),
    aggregate_type VARBINARY(256),
    aggregate_id   VARBINARY(1025) NOT NULL,
    event_type     VARBINARY(256) NOT NULL,
    topic          VARBINARY(256),
    schema_version INT NOT NULL DEFAULT 1,
    content_type   VARBINARY(256),
    traceparent    VARBINARY(1025),
    tracestate     VARBINARY(1025),
    headers        MEDIUMTEXT CHARACTER SET utf8mb4,
    payload        LONGTEXT CHARACTER SET utf8mb4,
    payload_binary LONGBLOB,
    -- The rest belongs to the relay. The number orders events that are due at the same time.
    number         BIGINT NOT NULL AUTO_INCREMENT,
    scheduled_at   DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    destination    VARBINARY(256) AS (COALESCE(NULLIF(topic, ''), NULLIF(aggregate_type, ''), 'events')) STORED,
    size           INT AS (LENGTH(COALESCE(payload_binary, payload)) + COALESCE(LENGTH(headers), 0) + LENGTH(aggregate_id)) STORED,
    -- As in outbox_events, or 2 in a row that only locks its name, and is deleted before its transaction commits.
    checked        TINYINT NOT NULL DEFAULT 0,
    UNIQUE KEY scheduled_id (id),
    UNIQUE KEY scheduled_number (number),
    KEY scheduled_due (deliver_at, number),
    CONSTRAINT outbox_s_name_1_to_1024_bytes CHECK (LENGTH(name) BETWEEN 1 AND 1024),
    CONSTRAINT outbox_s_id_must_be_a_uuid CHECK (
        id LIKE '________-____-____-____-____________' AND LENGTH(REPLACE(id, '-', '')) = 32 AND UNHEX(REPLACE(id, '-', '')) IS NOT NULL),
    CONSTRAINT outbox_s_aggregate_id_1_to_1024_bytes CHECK (LENGTH(aggregate_id) BETWEEN 1 AND 1024),
    CONSTRAINT outbox_s_event_type_1_to_255_bytes CHECK (LENGTH(event_type) BETWEEN 1 AND 255),
    CONSTRAINT outbox_s_topic_and_types_to_255_bytes CHECK (
        LENGTH(topic) <= 255 AND LENGTH(aggregate_type) <= 255 AND LENGTH(content_type) <= 255),
    CONSTRAINT outbox_s_trace_to_1024_bytes CHECK (LENGTH(traceparent) <= 1024 AND LENGTH(tracestate) <= 1024),
    CONSTRAINT outbox_s_times_in_years_1_to_9999 CHECK (
        deliver_at >= '0001-01-01' AND created_at >= '0001-01-01' AND scheduled_at >= '0001-01-01'),
    CONSTRAINT outbox_s_schema_version_1_or_more CHECK (schema_version >= 1),
    CONSTRAINT outbox_s_exactly_one_payload CHECK ((payload IS NULL) <> (payload_binary IS NULL) OR payload <=> 'null'),
    CONSTRAINT outbox_s_payload_to_16_mib CHECK (LENGTH(COALESCE(payload_binary, payload)) <= 16777216),
    CONSTRAINT outbox_s_payload_must_be_json CHECK (checked OR payload IS NULL OR JSON_VALID(payload)),
    CONSTRAINT outbox_s_headers_json_object_to_17_kib CHECK (checked OR headers IS NULL OR CASE WHEN JSON_VALID(headers)
        THEN JSON_TYPE(headers) IN ('OBJECT', 'NULL') AND JSON_LENGTH(headers) <= 128 AND LENGTH(headers) <= 17408 ELSE FALSE END),
    CONSTRAINT outbox_s_header_name_is_reserved CHECK (checked OR headers IS NULL OR CASE WHEN JSON_VALID(headers)
        THEN NOT JSON_CONTAINS_PATH(LOWER(headers), 'one', '$.id', '$.event_type', '$.aggregate_type', '$.aggregate_id',
            '$.occurred_at', '$.sequence', '$.schema_version', '$."content-type"', '$.traceparent', '$.tracestate',
            '$._watermill_message_uuid') END)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC;

-- Events that are done with.
CREATE TABLE IF NOT EXISTS outbox_history (
    number         BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    sequence       BIGINT NOT NULL,
    id             VARCHAR(37) CHARACTER SET ascii NOT NULL,
    created_at     DATETIME(6) NOT NULL,
    finished_at    DATETIME(6) NOT NULL,
    schema_version INT NOT NULL,
    attempts       INT NOT NULL,
    was_retried    BOOLEAN NOT NULL,
    discarded      BOOLEAN NOT NULL,
    replay_of      BIGINT,
    aggregate_type VARBINARY(256),
    aggregate_id   VARBINARY(1025) NOT NULL,
    event_type     VARBINARY(256) NOT NULL,
    destination    VARBINARY(256) NOT NULL,
    content_type   VARBINARY(256),
    traceparent    VARBINARY(1025),
    tracestate     VARBINARY(1025),
    last_error     BLOB,
    headers        MEDIUMTEXT CHARACTER SET utf8mb4,
    payload        LONGTEXT CHARACTER SET utf8mb4,
    payload_binary LONGBLOB,
    KEY history_id (id),
    KEY history_key (aggregate_id),
    KEY history_finished (finished_at),
    KEY history_retried (was_retried, finished_at)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC;

-- Keys that the relay's main scan passes over. Once a hold is due, the relay reads
-- that key's own rows, oldest first, and removes the hold when it has caught up.
CREATE TABLE IF NOT EXISTS outbox_holds (
    aggregate_id VARBINARY(1025) NOT NULL,
    destination  VARBINARY(256) NOT NULL,
    -- The event that failed, or 0.
    sequence     BIGINT NOT NULL,
    -- The last second of the year 9999 behind a dead letter.
    due_at       DATETIME(6) NOT NULL,
    PRIMARY KEY (aggregate_id, destination),
    KEY holds_due (due_at, sequence)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC;

CREATE TABLE IF NOT EXISTS outbox_relays (
    token      VARBINARY(36) NOT NULL PRIMARY KEY,
    name       BLOB NOT NULL,
    started_at DATETIME(6) NOT NULL,
    expires_at DATETIME(6) NOT NULL,
    -- A bit for each of the 64 shards, in hexadecimal.
    shards     VARBINARY(16) NOT NULL DEFAULT '0',
    report     LONGBLOB
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC;

-- A row for each write of the GORM plugin, by which it later learns whether that committed.
CREATE TABLE IF NOT EXISTS outbox_receipts (
    id         VARBINARY(36) NOT NULL PRIMARY KEY,
    written_at DATETIME(6) NOT NULL
) ENGINE=InnoDB;

-- The messages that each consumer has taken in: handled, or parked.
CREATE TABLE IF NOT EXISTS outbox_inbox (
    consumer    VARBINARY(100) NOT NULL,
    id          VARBINARY(36) NOT NULL,
    received_at DATETIME(6) NOT NULL,
    PRIMARY KEY (consumer, id),
    KEY inbox_received (consumer, received_at)
) ENGINE=InnoDB;

-- Messages that a consumer has taken off the broker and not handled: those that
-- failed, and those behind them. One waits, is dead or has been discarded.
CREATE TABLE IF NOT EXISTS outbox_parked (
    sequence     BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    id           VARBINARY(36) NOT NULL,
    -- Stands for the aggregate id, which in a stranger's message may be anything.
    key_id       VARBINARY(36) NOT NULL,
    created_at   DATETIME(6) NOT NULL,
    due_at       DATETIME(6),
    dead_at      DATETIME(6),
    discarded_at DATETIME(6),
    attempts     INT NOT NULL,
    holds_key    BOOLEAN NOT NULL,
    consumer     VARBINARY(100) NOT NULL,
    destination  VARBINARY(1024) NOT NULL,
    aggregate_id BLOB NOT NULL,
    event_type   BLOB NOT NULL,
    last_error   BLOB,
    message_id   LONGBLOB NOT NULL,
    headers      LONGBLOB NOT NULL,
    payload      LONGBLOB NOT NULL,
    UNIQUE KEY parked_id (id, consumer),
    KEY parked_key (consumer, destination, holds_key, key_id, sequence),
    KEY parked_dead (dead_at),
    KEY parked_discarded (discarded_at)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC;

-- One row for each subscription of an inbox, which its process rewrites every second.
CREATE TABLE IF NOT EXISTS outbox_subscriptions (
    token       VARBINARY(36) NOT NULL PRIMARY KEY,
    seen_at     DATETIME(6) NOT NULL,
    expires_at  DATETIME(6) NOT NULL,
    -- An operator's request to park the message with this id.
    park_id     VARBINARY(36),
    consumer    VARBINARY(100) NOT NULL,
    destination BLOB NOT NULL,
    report      LONGBLOB NOT NULL
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC;

-- Messages that a handler is about to run on. A row that outlives its subscription shows
-- that a process died with the message in hand. Losing these rows loses no message.
CREATE TABLE IF NOT EXISTS outbox_in_hand (
    consumer     VARBINARY(100) NOT NULL,
    id           VARBINARY(36) NOT NULL,
    subscription VARBINARY(36),
    marked_at    DATETIME(6) NOT NULL,
    -- none, suspect, alone or culprit.
    suspicion    VARBINARY(8) NOT NULL,
    PRIMARY KEY (consumer, id)
) ENGINE=InnoDB;

-- Rows that exist to be locked: 0 to 1023 for aggregate ids, and 1024 for enqueueing due events. Locking a
-- row inserts it if it is missing. They are made here only because writers who race to do that can deadlock.
CREATE TABLE IF NOT EXISTS outbox_key_locks (slot SMALLINT NOT NULL PRIMARY KEY) ENGINE=InnoDB;
INSERT IGNORE INTO outbox_key_locks (slot)
WITH RECURSIVE digits (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM digits WHERE n < 32)
SELECT a.n * 33 + b.n FROM digits a, digits b WHERE a.n * 33 + b.n <= 1024;

-- One row for each twentieth of a second, in a cycle of twelve seconds. See the trigger below.
CREATE TABLE IF NOT EXISTS outbox_gates (slot SMALLINT NOT NULL PRIMARY KEY) ENGINE=InnoDB;
INSERT IGNORE INTO outbox_gates (slot)
WITH RECURSIVE slots (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM slots WHERE n < 239) SELECT n FROM slots;

-- The aggregate id stays binary, so that a search by it uses an index.
CREATE OR REPLACE SQL SECURITY INVOKER VIEW outbox_log AS
SELECT id, COALESCE(replay_of, sequence) AS sequence, CONVERT(destination USING utf8mb4) AS topic,
       CONVERT(aggregate_type USING utf8mb4) AS aggregate_type, aggregate_id, CONVERT(event_type USING utf8mb4) AS event_type,
       CASE WHEN dead_at IS NULL THEN 'pending' ELSE 'dead' END AS status,
       attempts, CONVERT(last_error USING utf8mb4) AS last_error, created_at, NULL AS published_at, dead_at AS finished_at,
       schema_version, CONVERT(content_type USING utf8mb4) AS content_type, headers,
       CONVERT(traceparent USING utf8mb4) AS traceparent, CONVERT(tracestate USING utf8mb4) AS tracestate, payload, payload_binary
FROM outbox_events
UNION ALL
SELECT id, COALESCE(replay_of, sequence), CONVERT(destination USING utf8mb4),
       CONVERT(aggregate_type USING utf8mb4), aggregate_id, CONVERT(event_type USING utf8mb4),
       CASE WHEN discarded THEN 'discarded' WHEN replay_of IS NULL THEN 'published' ELSE 'replayed' END,
       attempts, CONVERT(last_error USING utf8mb4), created_at, CASE WHEN NOT discarded THEN finished_at END, finished_at,
       schema_version, CONVERT(content_type USING utf8mb4), headers,
       CONVERT(traceparent USING utf8mb4), CONVERT(tracestate USING utf8mb4), payload, payload_binary
FROM outbox_history;

-- A view, so that the version survives a schema-only dump and a TRUNCATE of every table. Each
-- migration replaces it. Programs made for compatible_from or later still work on this version.
CREATE OR REPLACE SQL SECURITY INVOKER VIEW outbox_schema AS SELECT 2 AS outbox_version, 2 AS compatible_from;

-- Before a writer draws a sequence, this gives it a shared lock on the gate of the moment, which lasts until its transaction
-- ends. A relay that has seen every gate free knows that the writers of earlier sequences have ended.
--
-- Leave this statement out if the account may not create triggers. No event is lost or reordered
-- without it, but each of a relay's polls then starts at the head of the table.
CREATE TRIGGER outbox_gate BEFORE INSERT ON outbox_events FOR EACH ROW
INSERT IGNORE INTO outbox_gates (slot) VALUES ((SECOND(UTC_TIME()) * 20 + MICROSECOND(UTC_TIME(3)) DIV 50000) % 240);
