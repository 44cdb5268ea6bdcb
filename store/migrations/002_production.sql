CREATE OR REPLACE VIEW public.outbox_schema AS SELECT 2 AS outbox_version, 1 AS compatible_from;

-- A trigger, because a failed constraint would copy the payload into the error and the server's log.
CREATE OR REPLACE FUNCTION public.outbox_check_event() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    -- The trigger on outbox_scheduled passes an argument, and those on outbox_events pass none.
    is_scheduled boolean := TG_NARGS > 0;
    problem text;
BEGIN
    -- ORMs and JSON encoders write an unset JSON column as JSON's null, not SQL's.
    IF NEW.payload_binary IS NOT NULL AND json_typeof(NEW.payload) = 'null' THEN
        NEW.payload := NULL;
    END IF;
    -- A replay passes over an event whose payload has been erased, even one by a program that knows nothing of erasing.
    IF NOT is_scheduled AND TG_OP = 'INSERT' AND NEW.payload IS NULL AND NEW.payload_binary IS NULL THEN
        IF NEW.replay_of IS NOT NULL THEN
            RETURN NULL;
        END IF;
    END IF;
    problem := CASE
        WHEN coalesce(octet_length(NEW.aggregate_id), 0) NOT BETWEEN 1 AND 1024
            THEN 'aggregate_id must have 1 to 1024 bytes'
        WHEN coalesce(octet_length(NEW.event_type), 0) NOT BETWEEN 1 AND 255
            THEN 'event_type must have 1 to 255 bytes'
        WHEN greatest(octet_length(NEW.topic), octet_length(NEW.aggregate_type), octet_length(NEW.content_type)) > 255
            THEN 'topic, aggregate_type and content_type may have 255 bytes each'
        WHEN greatest(octet_length(NEW.traceparent), octet_length(NEW.tracestate)) > 1024
            THEN 'traceparent and tracestate may have 1024 bytes each'
        WHEN num_nulls(NEW.id, NEW.schema_version) > 0 OR NEW.created_at IS NULL AND NOT is_scheduled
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
    IF is_scheduled THEN
        NEW.name := nullif(NEW.name, '');
        problem := coalesce(problem, CASE
            WHEN NEW.deliver_at IS NULL
                THEN 'deliver_at is required, such as now() + interval ''15 minutes'''
            WHEN NEW.deliver_at NOT BETWEEN '0001-01-01 00:00Z' AND '9999-12-31 00:00Z'
                THEN 'deliver_at must be in the years 1 to 9999; was it given in milliseconds?'
            WHEN octet_length(NEW.name) > 1024
                THEN 'name may have 1024 bytes'
        END);
    ELSIF TG_OP = 'UPDATE' THEN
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

-- NOTIFY makes commits queue for one global lock, so of the transactions that commit together only one
-- notifies. Each holds a shared lock meanwhile, by which a relay can tell that none is still to appear.
-- A relay does that by taking the lock for an instant, and a writer that is refused it then notifies too.
CREATE OR REPLACE FUNCTION public.outbox_notify() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF (CASE WHEN lower(current_setting('outbox.notify', true)) IN ('off', 'false', 'no', '0') THEN false
             WHEN NOT pg_try_advisory_xact_lock_shared(1868724347, TG_RELID::integer) THEN true
             ELSE pg_try_advisory_xact_lock(1868724344, TG_RELID::integer) END) THEN
        PERFORM pg_notify(TG_TABLE_NAME, TG_RELID::text);
    END IF;
    RETURN NULL;
END $$;

-- Events that are not due yet. A relay moves each to outbox_events when it is.
CREATE TABLE public.outbox_scheduled (
    id             uuid PRIMARY KEY DEFAULT public.outbox_new_id(),
    name           text COLLATE "C" CONSTRAINT outbox_scheduled_name UNIQUE,
    deliver_at     timestamptz NOT NULL,
    -- If it is null, the event gets the time at which it came due.
    created_at     timestamptz,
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

    -- The rest belongs to the relay. The number orders events that are due at the same time.
    number         bigint GENERATED ALWAYS AS IDENTITY,
    scheduled_at   timestamptz NOT NULL DEFAULT statement_timestamp(),
    checked_size   integer NOT NULL DEFAULT 0
) WITH (
    autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_limit = 2000,
    vacuum_truncate = false, toast.vacuum_truncate = false
);
CREATE INDEX outbox_scheduled_due ON public.outbox_scheduled (deliver_at, number);

-- Every row is checked, since one that outbox_events refused would fail all that came due with it.
CREATE TRIGGER outbox_check BEFORE INSERT OR UPDATE ON public.outbox_scheduled
    FOR EACH ROW EXECUTE FUNCTION public.outbox_check_event('scheduled');
ALTER TABLE public.outbox_scheduled ENABLE ALWAYS TRIGGER outbox_check;

-- Relays look at the table often enough to find an event that is due in ten seconds or more: driver.ScheduleHorizon.
CREATE FUNCTION public.outbox_notify_due() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.deliver_at < clock_timestamp() + interval '10 seconds'
       AND (lower(current_setting('outbox.notify', true)) IN ('off', 'false', 'no', '0')) IS NOT TRUE THEN
        PERFORM pg_notify('outbox_events', TG_RELID::text);
    END IF;
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER outbox_notify AFTER INSERT OR UPDATE ON public.outbox_scheduled
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION public.outbox_notify_due();

-- Relays of many tenants, which join outbox_relays only while this outbox has work. It is for status reports.
CREATE UNLOGGED TABLE public.outbox_watchers (
    token      uuid PRIMARY KEY,
    name       text NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL,
    report     json NOT NULL
) WITH (vacuum_truncate = false);

-- One row for each subscription of an inbox, which its process rewrites every second.
CREATE TABLE public.outbox_subscriptions (
    token      uuid PRIMARY KEY,
    seen_at    timestamptz NOT NULL,
    expires_at timestamptz NOT NULL,
    -- An operator's request to park the message with this id.
    park_id    uuid,
    consumer   text COLLATE "C" NOT NULL,
    topic      text COLLATE "C" NOT NULL,
    report     json NOT NULL
) WITH (fillfactor = 20, vacuum_truncate = false);

-- Messages that a handler is about to run on. A row that outlives its subscription shows
-- that a process died with the message in hand. Losing these rows loses no message.
CREATE UNLOGGED TABLE public.outbox_in_hand (
    id           uuid NOT NULL,
    subscription uuid,
    marked_at    timestamptz NOT NULL,
    suspicion    text NOT NULL CHECK (suspicion IN ('none', 'suspect', 'alone', 'culprit')),
    consumer     text COLLATE "C" NOT NULL,
    PRIMARY KEY (consumer, id)
) WITH (vacuum_truncate = false);

-- So that an upgrade needs no grants, a role that has some privilege gets those that its duty now needs too.
DO $grants$
DECLARE
    events        regtype := pg_typeof(NULL::public.outbox_events);
    history       regtype := pg_typeof(NULL::public.outbox_history);
    relays        regtype := pg_typeof(NULL::public.outbox_relays);
    parked        regtype := pg_typeof(NULL::public.outbox_parked);
    scheduled     regtype := pg_typeof(NULL::public.outbox_scheduled);
    watchers      regtype := pg_typeof(NULL::public.outbox_watchers);
    subscriptions regtype := pg_typeof(NULL::public.outbox_subscriptions);
    in_hand       regtype := pg_typeof(NULL::public.outbox_in_hand);
    granted       record;
BEGIN
    FOR granted IN
        -- A role that had a privilege on one table gets some on another.
        WITH rule(had, had_on, gets, gets_on) AS (
            SELECT privilege, had_on, privilege, gets_on
            FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) AS privilege,
                 (VALUES (parked, subscriptions), (parked, in_hand), (relays, watchers)) AS alike(had_on, gets_on)
            UNION ALL VALUES
                ('SELECT', events, 'SELECT', scheduled),
                -- Writers schedule, replace and cancel.
                ('INSERT', events, 'SELECT, INSERT, UPDATE, DELETE', scheduled),
                -- Those who publish events enqueue the due ones.
                ('INSERT', history, 'SELECT, UPDATE, DELETE', scheduled), ('INSERT', history, 'INSERT', events),
                -- Operators erase parked messages.
                ('UPDATE', parked, 'DELETE', parked))
        SELECT gets, gets_on, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
        FROM rule JOIN pg_class ON reltype = had_on, aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE privilege_type = had AND grantee <> (SELECT relowner FROM pg_class WHERE reltype = gets_on)
          -- A role that a policy confines would escape it through the new table.
          AND NOT (relrowsecurity AND had_on = events)
          -- That anyone may enqueue does not mean that anyone may read and cancel.
          AND NOT (grantee = 0 AND had = 'INSERT' AND had_on = events)
    LOOP
        EXECUTE format('GRANT %s ON %s TO %s', granted.gets, granted.gets_on, granted.role);
    END LOOP;
END $grants$;

-- An alias is a second record of a message whose id is no UUID, in the form that version 1 looks for.
-- Adding the column rewrites nothing, but consumers would queue behind its wait for a handler that hangs.
SET LOCAL lock_timeout = '5s';
ALTER TABLE public.outbox_inbox ADD COLUMN is_alias boolean NOT NULL DEFAULT false;
SET LOCAL lock_timeout TO DEFAULT;
