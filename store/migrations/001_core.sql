-- A view, so that the version survives a schema-only dump and a TRUNCATE of every table. Each
-- migration replaces it. Programs made for compatible_from or later still work on this version.
CREATE VIEW public.outbox_schema AS SELECT 1 AS outbox_version, 1 AS compatible_from;

-- A UUIDv7: the time in milliseconds, the version digit, then the tail of a random UUID.
CREATE FUNCTION public.outbox_new_id() RETURNS uuid LANGUAGE plpgsql AS $$
BEGIN
    RETURN (lpad(to_hex(floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint), 12, '0')
        || '7' || substr(gen_random_uuid()::text, 16))::uuid;
END $$;

-- What is still owed to the broker.
CREATE TABLE public.outbox_events (
    -- Order and the relay's scan both rely on CACHE 1.
    sequence       bigint GENERATED ALWAYS AS IDENTITY (SEQUENCE NAME public.outbox_sequence CACHE 1) PRIMARY KEY,
    id             uuid NOT NULL DEFAULT public.outbox_new_id() CONSTRAINT outbox_events_id UNIQUE,
    created_at     timestamptz NOT NULL DEFAULT clock_timestamp(),
    aggregate_type text COLLATE "C",
    aggregate_id   text COLLATE "C" NOT NULL,
    event_type     text COLLATE "C" NOT NULL,
    -- outbox_check fills it in. The default is null, in a form that tells an ORM that it may be left out.
    topic          text COLLATE "C" NOT NULL DEFAULT nullif('', ''),
    schema_version integer NOT NULL DEFAULT 1,
    content_type   text,
    headers        jsonb,
    traceparent    text,
    tracestate     text,
    payload        json,
    payload_binary bytea,

    -- The rest belongs to the relay.
    -- Lets a read be capped in bytes without fetching large payloads. It is set by whoever has
    -- checked the row: outbox_check, or the Go store. Generated columns cost writers 8%.
    checked_size   integer NOT NULL DEFAULT 0,
    attempts       integer NOT NULL DEFAULT 0,
    last_error     text,
    dead_at        timestamptz,
    -- Set on a copy that sends history again: the original's sequence, and when.
    replay_of      bigint,
    replayed_at    timestamptz,
    -- Set once the row differs from its insert in the WAL.
    edited         boolean
) WITH (
    -- Every row is soon deleted, so vacuum by the count of dead rows, and briskly. Giving
    -- space back would take a lock that makes writers wait, and it is soon needed again.
    autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_limit = 2000,
    vacuum_truncate = false, toast.vacuum_truncate = false
);
CREATE INDEX outbox_events_topic ON public.outbox_events (topic, sequence) WHERE dead_at IS NULL;
CREATE INDEX outbox_events_key ON public.outbox_events (hashtext(aggregate_id), sequence) WHERE dead_at IS NULL;
CREATE INDEX outbox_events_dead ON public.outbox_events (dead_at) WHERE dead_at IS NOT NULL;

-- Events that are done with.
CREATE TABLE public.outbox_history (
    sequence       bigint NOT NULL,
    id             uuid NOT NULL,
    created_at     timestamptz NOT NULL,
    finished_at    timestamptz NOT NULL DEFAULT now(),
    schema_version integer NOT NULL,
    attempts       integer NOT NULL,
    discarded      boolean NOT NULL DEFAULT false,
    replay_of      bigint,
    aggregate_type text COLLATE "C",
    aggregate_id   text COLLATE "C" NOT NULL,
    event_type     text COLLATE "C" NOT NULL,
    topic          text COLLATE "C" NOT NULL,
    content_type   text,
    headers        jsonb,
    traceparent    text,
    tracestate     text,
    last_error     text,
    payload        json,
    payload_binary bytea,
    -- Without a key, no row could be pruned under a publication FOR ALL TABLES.
    PRIMARY KEY (id, finished_at)
) WITH (
    autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_limit = 2000,
    vacuum_truncate = false, toast.vacuum_truncate = false
);
-- A payload that could be compressed arrives so. Trying the others again would halve the relay's rate.
ALTER TABLE public.outbox_history ALTER payload SET STORAGE EXTERNAL, ALTER payload_binary SET STORAGE EXTERNAL;
CREATE INDEX outbox_history_finished ON public.outbox_history (finished_at);
CREATE INDEX outbox_history_key ON public.outbox_history (hashtext(aggregate_id));
CREATE INDEX outbox_history_retried ON public.outbox_history (finished_at) WHERE attempts > 0;

-- Keys that the relay's main scan passes over. Once a hold is due, the relay reads
-- that key's own rows, oldest first, and removes the hold when it has caught up.
CREATE TABLE public.outbox_holds (
    aggregate_id text COLLATE "C" NOT NULL,
    topic        text COLLATE "C" NOT NULL,
    -- The event that failed, if one did.
    sequence     bigint,
    -- 'infinity' behind a dead letter.
    due_at       timestamptz NOT NULL,
    PRIMARY KEY (aggregate_id, topic)
) WITH (autovacuum_vacuum_scale_factor = 0.01, vacuum_truncate = false);
CREATE INDEX outbox_holds_due ON public.outbox_holds (due_at) WHERE due_at < 'infinity';

-- Unlogged on purpose: a crash or a failover empties these two, which ends every
-- lease at the very moment when the sequence may have gone back.
CREATE UNLOGGED TABLE public.outbox_relays (
    token           uuid PRIMARY KEY,
    name            text NOT NULL,
    started_at      timestamptz NOT NULL DEFAULT now(),
    expires_at      timestamptz NOT NULL,
    wants_wal       boolean NOT NULL DEFAULT false,
    -- The rest is for status reports.
    streaming       boolean NOT NULL DEFAULT false,
    off_wal_because text NOT NULL DEFAULT '',
    report          json
);
CREATE UNLOGGED TABLE public.outbox_leases (
    shard integer PRIMARY KEY,
    relay uuid NOT NULL REFERENCES public.outbox_relays ON DELETE CASCADE
);

-- The messages that each consumer has taken in: handled, or parked.
CREATE TABLE public.outbox_inbox (
    consumer    text COLLATE "C" NOT NULL,
    id          uuid NOT NULL,
    received_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (consumer, id)
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);
CREATE INDEX outbox_inbox_received ON public.outbox_inbox (consumer, received_at);

-- Messages that a consumer has taken off the broker and not handled: those that
-- failed, and those behind them. One waits, is dead or has been discarded.
CREATE TABLE public.outbox_parked (
    sequence      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id            uuid NOT NULL,
    -- Stands for the aggregate id, which in a stranger's message may be anything.
    key           uuid NOT NULL,
    created_at    timestamptz NOT NULL DEFAULT clock_timestamp(),
    due_at        timestamptz,
    dead_at       timestamptz,
    discarded_at  timestamptz,
    attempts      integer NOT NULL,
    holds_key     boolean NOT NULL,
    consumer      text COLLATE "C" NOT NULL,
    topic         text COLLATE "C" NOT NULL,
    aggregate_id  text COLLATE "C" NOT NULL,
    event_type    text COLLATE "C" NOT NULL,
    last_error    text,
    message_id    bytea NOT NULL,
    header_names  bytea[] NOT NULL,
    header_values bytea[] NOT NULL,
    payload       bytea NOT NULL,
    CONSTRAINT outbox_parked_id UNIQUE (id, consumer)
) WITH (autovacuum_vacuum_scale_factor = 0.01, vacuum_truncate = false, toast.vacuum_truncate = false);
CREATE INDEX outbox_parked_key ON public.outbox_parked (consumer, topic, key, sequence) WHERE holds_key;
CREATE INDEX outbox_parked_dead ON public.outbox_parked (dead_at) WHERE dead_at IS NOT NULL;
CREATE INDEX outbox_parked_discarded ON public.outbox_parked (discarded_at) WHERE discarded_at IS NOT NULL;

CREATE VIEW public.outbox_log AS
SELECT id, coalesce(replay_of, sequence) AS sequence, topic, aggregate_type, aggregate_id, event_type,
       CASE WHEN dead_at IS NULL THEN 'pending' ELSE 'dead' END AS status,
       attempts, last_error, created_at, NULL::timestamptz AS published_at, dead_at AS finished_at,
       schema_version, content_type, headers, traceparent, tracestate, payload, payload_binary
FROM public.outbox_events
UNION ALL
SELECT id, coalesce(replay_of, sequence), topic, aggregate_type, aggregate_id, event_type,
       CASE WHEN discarded THEN 'discarded' WHEN replay_of IS NULL THEN 'published' ELSE 'replayed' END,
       attempts, last_error, created_at, CASE WHEN NOT discarded THEN finished_at END, finished_at,
       schema_version, content_type, headers, traceparent, tracestate, payload, payload_binary
FROM public.outbox_history;

-- A trigger, because a failed constraint would copy the payload into the error and the server's log.
CREATE FUNCTION public.outbox_check_event() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    problem text := CASE
        WHEN coalesce(octet_length(NEW.aggregate_id), 0) NOT BETWEEN 1 AND 1024
            THEN 'aggregate_id must have 1 to 1024 bytes'
        WHEN coalesce(octet_length(NEW.event_type), 0) NOT BETWEEN 1 AND 255
            THEN 'event_type must have 1 to 255 bytes'
        WHEN greatest(octet_length(NEW.topic), octet_length(NEW.aggregate_type), octet_length(NEW.content_type)) > 255
            THEN 'topic, aggregate_type and content_type may have 255 bytes each'
        WHEN greatest(octet_length(NEW.traceparent), octet_length(NEW.tracestate)) > 1024
            THEN 'traceparent and tracestate may have 1024 bytes each'
        WHEN num_nulls(NEW.id, NEW.created_at, NEW.schema_version) > 0
            THEN 'id, created_at and schema_version cannot be null; leave them out to get the defaults'
        WHEN NEW.created_at NOT BETWEEN '0001-01-01 00:00Z' AND '9999-12-31 00:00Z'
            THEN 'created_at must be in the years 1 to 9999; was it given in milliseconds?'
        WHEN NEW.schema_version < 1
            THEN 'schema_version must be 1 or more'
        WHEN num_nulls(NEW.payload, NEW.payload_binary) <> 1
            THEN 'set exactly one of payload and payload_binary'
        WHEN coalesce(octet_length(NEW.payload::text), octet_length(NEW.payload_binary)) > 16777216
            THEN 'the payload is over 16 MiB; store the data elsewhere and send a reference'
        WHEN jsonb_typeof(NEW.headers) NOT IN ('object', 'null')
            THEN 'headers must be a JSON object of strings'
    END;
BEGIN
    IF problem IS NULL AND jsonb_typeof(NEW.headers) = 'object' THEN
        SELECT CASE
            WHEN bool_or(jsonb_typeof(value) <> 'string')
                THEN 'headers must be a JSON object of strings'
            WHEN bool_or(octet_length(key) NOT BETWEEN 1 AND 255)
                THEN 'headers must have names of 1 to 255 bytes'
            WHEN bool_or(lower(key COLLATE "C") IN ('id', 'event_type', 'aggregate_type', 'aggregate_id', 'occurred_at',
                    'sequence', 'schema_version', 'content-type', 'traceparent', 'tracestate', '_watermill_message_uuid'))
                THEN 'headers has a name that the outbox sets itself; choose another'
            WHEN count(*) > 128 OR sum(octet_length(key) + octet_length(value #>> '{}')) > 16384
                THEN 'headers may have 128 entries and 16384 bytes; move data to the payload'
        END INTO problem FROM jsonb_each(NEW.headers);
    END IF;
    IF TG_OP = 'UPDATE' THEN
        NEW.edited := true;
        -- The relay may have passed the row as part of its old key, and would not find it again.
        IF (NEW.topic, NEW.aggregate_type, NEW.aggregate_id) IS DISTINCT FROM (OLD.topic, OLD.aggregate_type, OLD.aggregate_id) THEN
            problem := 'topic, aggregate_type and aggregate_id cannot change; delete the row and insert a new one';
        END IF;
    END IF;
    IF problem IS NOT NULL THEN
        RAISE check_violation USING MESSAGE = 'invalid outbox event: ' || problem;
    END IF;
    NEW.topic := coalesce(nullif(NEW.topic, ''), nullif(NEW.aggregate_type, ''), 'events');
    NEW.checked_size := coalesce(octet_length(NEW.payload::text), octet_length(NEW.payload_binary))
        + coalesce(octet_length(NEW.headers::text), 0) + octet_length(NEW.aggregate_id);
    RETURN NEW;
END $$;
CREATE TRIGGER outbox_check BEFORE INSERT ON public.outbox_events
    FOR EACH ROW WHEN ((NEW.checked_size > 0) IS NOT TRUE) EXECUTE FUNCTION public.outbox_check_event();
CREATE TRIGGER outbox_check_edit BEFORE UPDATE OF created_at, aggregate_type, aggregate_id, event_type, topic,
    schema_version, content_type, headers, traceparent, tracestate, payload, payload_binary
    ON public.outbox_events FOR EACH ROW EXECUTE FUNCTION public.outbox_check_event();

-- NOTIFY makes commits queue for one global lock, so of the transactions that commit
-- together only one notifies. It is deferred so that an open one silences nobody.
CREATE FUNCTION public.outbox_notify() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF (CASE WHEN lower(current_setting('outbox.notify', true)) IN ('off', 'false', 'no', '0') THEN false
             ELSE pg_try_advisory_xact_lock(1868724344, TG_RELID::integer) END) THEN
        PERFORM pg_notify(TG_TABLE_NAME, TG_RELID::text);
    END IF;
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER outbox_notify AFTER INSERT ON public.outbox_events
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION public.outbox_notify();

-- However a dead letter stops being one, its key must move again.
CREATE FUNCTION public.outbox_free_key() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    make_due text := format('UPDATE %I.outbox_holds SET due_at = clock_timestamp()', TG_TABLE_SCHEMA);
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        EXECUTE make_due;
    ELSIF TG_OP = 'DELETE' THEN
        EXECUTE make_due || ' WHERE aggregate_id = $1 AND topic = $2 AND sequence = $3'
            USING OLD.aggregate_id, OLD.topic, OLD.sequence;
    ELSE
        -- A retried event lies below the scan floor, so it needs a hold even if it had
        -- none. A key that is held behind some other dead letter stays so.
        EXECUTE format($sql$
            INSERT INTO %I.outbox_holds AS h (aggregate_id, topic, due_at) VALUES ($1, $2, clock_timestamp())
            ON CONFLICT (aggregate_id, topic) DO UPDATE SET due_at = clock_timestamp()
            WHERE h.due_at < 'infinity' OR h.sequence = $3 $sql$, TG_TABLE_SCHEMA)
            USING OLD.aggregate_id, OLD.topic, OLD.sequence;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER outbox_free_key AFTER DELETE ON public.outbox_events
    FOR EACH ROW WHEN (OLD.dead_at IS NOT NULL) EXECUTE FUNCTION public.outbox_free_key();
CREATE TRIGGER outbox_retry_key AFTER UPDATE OF dead_at ON public.outbox_events
    FOR EACH ROW WHEN (OLD.dead_at IS NOT NULL AND NEW.dead_at IS NULL) EXECUTE FUNCTION public.outbox_free_key();
CREATE TRIGGER outbox_free_keys AFTER TRUNCATE ON public.outbox_events
    EXECUTE FUNCTION public.outbox_free_key();

-- Also for sessions that switch triggers off, as fixture loaders do. On a logical replica, the
-- hold that outbox_retry_key inserts would collide with the primary's, so that one is left out.
ALTER TABLE public.outbox_events ENABLE ALWAYS TRIGGER outbox_check, ENABLE ALWAYS TRIGGER outbox_check_edit,
    ENABLE ALWAYS TRIGGER outbox_free_key, ENABLE ALWAYS TRIGGER outbox_free_keys;

-- For writers that share no row lock: call it before inserting. The locks last until
-- the transaction ends. There are 1024 in all, so that they cannot fill the lock table.
CREATE FUNCTION public.outbox_lock_keys(VARIADIC aggregate_ids text[]) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    slot integer;
BEGIN
    FOR slot IN SELECT DISTINCT hashtext(id) & 1023 FROM unnest(aggregate_ids) AS id ORDER BY 1 LOOP
        PERFORM pg_advisory_xact_lock(1868724345, slot);
    END LOOP;
    RETURN true;
END $$;

-- A publication costs nothing until a slot reads it. It is left out if the role may not
-- create one, and added by a later migration that may.
CREATE FUNCTION public.outbox_create_publication(events regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    publication text;
BEGIN
    SELECT nspname || '_' || relname INTO publication FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid = events AND pg_has_role(relowner, 'USAGE') AND has_database_privilege(current_database(), 'CREATE')
      AND NOT current_setting('transaction_read_only')::boolean
      AND NOT EXISTS (SELECT FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid WHERE prrelid = events AND pubinsert);
    IF NOT FOUND THEN
        RETURN;
    ELSIF publication !~ '^[a-z0-9_]{1,63}$' THEN
        publication := 'outbox_' || left(md5(publication), 16);
    END IF;
    -- One outlives its table.
    IF EXISTS (SELECT FROM pg_publication p WHERE pubname = publication AND NOT puballtables
               AND NOT EXISTS (SELECT FROM pg_publication_tables t WHERE t.pubname = p.pubname)) THEN
        EXECUTE format('DROP PUBLICATION %I', publication);
    END IF;
    EXECUTE format('CREATE PUBLICATION %I FOR TABLE %s WITH (publish = ''insert'')', publication, events);
EXCEPTION WHEN insufficient_privilege OR duplicate_object OR unique_violation OR undefined_object THEN
    RAISE NOTICE 'the publication % was not created: %', publication, SQLERRM;
END $$;
SELECT public.outbox_create_publication(typrelid) FROM pg_type WHERE oid = pg_typeof(NULL::public.outbox_events);
