--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: outbox_check_event(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.outbox_check_event() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: outbox_create_publication(regclass); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.outbox_create_publication(events regclass) RETURNS void
    LANGUAGE plpgsql
    AS $_$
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
END $_$;


--
-- Name: outbox_free_key(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.outbox_free_key() RETURNS trigger
    LANGUAGE plpgsql
    AS $_$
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
END $_$;


--
-- Name: outbox_lock_keys(text[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.outbox_lock_keys(VARIADIC aggregate_ids text[]) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    slot integer;
BEGIN
    FOR slot IN SELECT DISTINCT hashtext(id) & 1023 FROM unnest(aggregate_ids) AS id ORDER BY 1 LOOP
        PERFORM pg_advisory_xact_lock(1868724345, slot);
    END LOOP;
    RETURN true;
END $$;


--
-- Name: outbox_new_id(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.outbox_new_id() RETURNS uuid
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN (lpad(to_hex(floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint), 12, '0')
        || '7' || substr(gen_random_uuid()::text, 16))::uuid;
END $$;


--
-- Name: outbox_notify(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.outbox_notify() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF (CASE WHEN lower(current_setting('outbox.notify', true)) IN ('off', 'false', 'no', '0') THEN false
             ELSE pg_try_advisory_xact_lock(1868724344, TG_RELID::integer) END) THEN
        PERFORM pg_notify(TG_TABLE_NAME, TG_RELID::text);
    END IF;
    RETURN NULL;
END $$;


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: outbox_events; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.outbox_events (
    sequence bigint NOT NULL,
    id uuid DEFAULT public.outbox_new_id() NOT NULL,
    created_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    aggregate_type text COLLATE pg_catalog."C",
    aggregate_id text NOT NULL COLLATE pg_catalog."C",
    event_type text NOT NULL COLLATE pg_catalog."C",
    topic text DEFAULT NULLIF(''::text, ''::text) NOT NULL COLLATE pg_catalog."C",
    schema_version integer DEFAULT 1 NOT NULL,
    content_type text,
    headers jsonb,
    traceparent text,
    tracestate text,
    payload json,
    payload_binary bytea,
    checked_size integer DEFAULT 0 NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    last_error text,
    dead_at timestamp with time zone,
    replay_of bigint,
    replayed_at timestamp with time zone,
    edited boolean
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='10000', autovacuum_vacuum_cost_limit='2000', vacuum_truncate='false', toast.vacuum_truncate='false');


--
-- Name: outbox_history; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.outbox_history (
    sequence bigint NOT NULL,
    id uuid NOT NULL,
    created_at timestamp with time zone NOT NULL,
    finished_at timestamp with time zone DEFAULT now() NOT NULL,
    schema_version integer NOT NULL,
    attempts integer NOT NULL,
    discarded boolean DEFAULT false NOT NULL,
    replay_of bigint,
    aggregate_type text COLLATE pg_catalog."C",
    aggregate_id text NOT NULL COLLATE pg_catalog."C",
    event_type text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL COLLATE pg_catalog."C",
    content_type text,
    headers jsonb,
    traceparent text,
    tracestate text,
    last_error text,
    payload json,
    payload_binary bytea
)
WITH (autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_cost_limit='2000', vacuum_truncate='false', toast.vacuum_truncate='false');
ALTER TABLE ONLY public.outbox_history ALTER COLUMN payload SET STORAGE EXTERNAL;
ALTER TABLE ONLY public.outbox_history ALTER COLUMN payload_binary SET STORAGE EXTERNAL;


--
-- Name: outbox_holds; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.outbox_holds (
    aggregate_id text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL COLLATE pg_catalog."C",
    sequence bigint,
    due_at timestamp with time zone NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.01', vacuum_truncate='false');


--
-- Name: outbox_inbox; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.outbox_inbox (
    consumer text NOT NULL COLLATE pg_catalog."C",
    id uuid NOT NULL,
    received_at timestamp with time zone DEFAULT now() NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02', vacuum_truncate='false');


--
-- Name: outbox_leases; Type: TABLE; Schema: public; Owner: -
--

CREATE UNLOGGED TABLE public.outbox_leases (
    shard integer NOT NULL,
    relay uuid NOT NULL
);


--
-- Name: outbox_log; Type: VIEW; Schema: public; Owner: -
--

CREATE VIEW public.outbox_log AS
 SELECT outbox_events.id,
    COALESCE(outbox_events.replay_of, outbox_events.sequence) AS sequence,
    outbox_events.topic,
    outbox_events.aggregate_type,
    outbox_events.aggregate_id,
    outbox_events.event_type,
        CASE
            WHEN (outbox_events.dead_at IS NULL) THEN 'pending'::text
            ELSE 'dead'::text
        END AS status,
    outbox_events.attempts,
    outbox_events.last_error,
    outbox_events.created_at,
    NULL::timestamp with time zone AS published_at,
    outbox_events.dead_at AS finished_at,
    outbox_events.schema_version,
    outbox_events.content_type,
    outbox_events.headers,
    outbox_events.traceparent,
    outbox_events.tracestate,
    outbox_events.payload,
    outbox_events.payload_binary
   FROM public.outbox_events
UNION ALL
 SELECT outbox_history.id,
    COALESCE(outbox_history.replay_of, outbox_history.sequence) AS sequence,
    outbox_history.topic,
    outbox_history.aggregate_type,
    outbox_history.aggregate_id,
    outbox_history.event_type,
        CASE
            WHEN outbox_history.discarded THEN 'discarded'::text
            WHEN (outbox_history.replay_of IS NULL) THEN 'published'::text
            ELSE 'replayed'::text
        END AS status,
    outbox_history.attempts,
    outbox_history.last_error,
    outbox_history.created_at,
        CASE
            WHEN (NOT outbox_history.discarded) THEN outbox_history.finished_at
            ELSE NULL::timestamp with time zone
        END AS published_at,
    outbox_history.finished_at,
    outbox_history.schema_version,
    outbox_history.content_type,
    outbox_history.headers,
    outbox_history.traceparent,
    outbox_history.tracestate,
    outbox_history.payload,
    outbox_history.payload_binary
   FROM public.outbox_history;


--
-- Name: outbox_parked; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.outbox_parked (
    sequence bigint NOT NULL,
    id uuid NOT NULL,
    key uuid NOT NULL,
    created_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    due_at timestamp with time zone,
    dead_at timestamp with time zone,
    discarded_at timestamp with time zone,
    attempts integer NOT NULL,
    holds_key boolean NOT NULL,
    consumer text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL COLLATE pg_catalog."C",
    aggregate_id text NOT NULL COLLATE pg_catalog."C",
    event_type text NOT NULL COLLATE pg_catalog."C",
    last_error text,
    message_id bytea NOT NULL,
    header_names bytea[] NOT NULL,
    header_values bytea[] NOT NULL,
    payload bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.01', vacuum_truncate='false', toast.vacuum_truncate='false');


--
-- Name: outbox_parked_sequence_seq; Type: SEQUENCE; Schema: public; Owner: -
--

ALTER TABLE public.outbox_parked ALTER COLUMN sequence ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.outbox_parked_sequence_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: outbox_relays; Type: TABLE; Schema: public; Owner: -
--

CREATE UNLOGGED TABLE public.outbox_relays (
    token uuid NOT NULL,
    name text NOT NULL,
    started_at timestamp with time zone DEFAULT now() NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    wants_wal boolean DEFAULT false NOT NULL,
    streaming boolean DEFAULT false NOT NULL,
    off_wal_because text DEFAULT ''::text NOT NULL,
    report json
);


--
-- Name: outbox_schema; Type: VIEW; Schema: public; Owner: -
--

CREATE VIEW public.outbox_schema AS
 SELECT 1 AS outbox_version,
    1 AS compatible_from;


--
-- Name: outbox_sequence; Type: SEQUENCE; Schema: public; Owner: -
--

ALTER TABLE public.outbox_events ALTER COLUMN sequence ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.outbox_sequence
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Data for Name: outbox_events; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.outbox_events (sequence, id, created_at, aggregate_type, aggregate_id, event_type, topic, schema_version, content_type, headers, traceparent, tracestate, payload, payload_binary, checked_size, attempts, last_error, dead_at, replay_of, replayed_at, edited) OVERRIDING SYSTEM VALUE VALUES (5, '01a2b33b-308d-7281-af53-a3aeae8291ba', '2026-12-26 16:42:10.446994+00', 'order', 'held', 'order.shipped', 'order', 1, NULL, NULL, NULL, NULL, '3', NULL, 5, 0, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.outbox_events (sequence, id, created_at, aggregate_type, aggregate_id, event_type, topic, schema_version, content_type, headers, traceparent, tracestate, payload, payload_binary, checked_size, attempts, last_error, dead_at, replay_of, replayed_at, edited) OVERRIDING SYSTEM VALUE VALUES (8, '01a2b33b-308d-72a4-ac61-1aa321d19aed', '2026-12-26 16:42:10.447011+00', 'order', 'retrying', 'order.shipped', 'order', 1, NULL, NULL, NULL, NULL, '6', NULL, 9, 0, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.outbox_events (sequence, id, created_at, aggregate_type, aggregate_id, event_type, topic, schema_version, content_type, headers, traceparent, tracestate, payload, payload_binary, checked_size, attempts, last_error, dead_at, replay_of, replayed_at, edited) OVERRIDING SYSTEM VALUE VALUES (4, '01a2b33b-308d-7274-b795-ea2e82f3950e', '2026-12-26 16:42:10.446988+00', 'order', 'held', 'order.refused', 'order', 1, NULL, NULL, NULL, NULL, '2', NULL, 5, 1, 'message rejected: too large', '2026-12-26 16:42:10.500792+00', NULL, NULL, NULL);
INSERT INTO public.outbox_events (sequence, id, created_at, aggregate_type, aggregate_id, event_type, topic, schema_version, content_type, headers, traceparent, tracestate, payload, payload_binary, checked_size, attempts, last_error, dead_at, replay_of, replayed_at, edited) OVERRIDING SYSTEM VALUE VALUES (7, '01a2b33b-308d-7299-82b7-1a45b1d19ab9', '2026-12-26 16:42:10.447005+00', 'order', 'retrying', 'order.flaky', 'order', 1, NULL, NULL, NULL, NULL, '5', NULL, 9, 1, 'try later', NULL, NULL, NULL, NULL);
INSERT INTO public.outbox_events (sequence, id, created_at, aggregate_type, aggregate_id, event_type, topic, schema_version, content_type, headers, traceparent, tracestate, payload, payload_binary, checked_size, attempts, last_error, dead_at, replay_of, replayed_at, edited) OVERRIDING SYSTEM VALUE VALUES (9, '01a2b33b-308d-7262-8906-494613c2d568', '2026-12-26 16:42:10.446981+00', 'order', 'replaying', 'order.created', 'order', 1, NULL, NULL, NULL, NULL, '1', NULL, 10, 0, NULL, NULL, 3, '2026-12-26 16:42:10.610049+00', NULL);
INSERT INTO public.outbox_events (sequence, id, created_at, aggregate_type, aggregate_id, event_type, topic, schema_version, content_type, headers, traceparent, tracestate, payload, payload_binary, checked_size, attempts, last_error, dead_at, replay_of, replayed_at, edited) OVERRIDING SYSTEM VALUE VALUES (10, '01a2b33b-3135-7172-b0ff-19ac0b5edb90', '2026-12-26 16:42:10.613579+00', NULL, 'pending', 'image.taken', 'image', 1, 'image/png', NULL, NULL, NULL, NULL, '\x00ff78', 10, 0, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.outbox_events (sequence, id, created_at, aggregate_type, aggregate_id, event_type, topic, schema_version, content_type, headers, traceparent, tracestate, payload, payload_binary, checked_size, attempts, last_error, dead_at, replay_of, replayed_at, edited) OVERRIDING SYSTEM VALUE VALUES (11, '01a2b33b-3136-7da3-a685-4d7b7845b827', '2026-12-26 16:42:10.614987+00', NULL, 'pending', 'plain.sql', 'events', 1, NULL, NULL, '00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01', 'a=b', '[1,  2]', NULL, 14, 0, NULL, NULL, NULL, NULL, NULL);


--
-- Data for Name: outbox_history; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.outbox_history (sequence, id, created_at, finished_at, schema_version, attempts, discarded, replay_of, aggregate_type, aggregate_id, event_type, topic, content_type, headers, traceparent, tracestate, last_error, payload, payload_binary) VALUES (1, '01a2b33b-308d-7111-ae6a-e939db85e679', '2026-12-26 16:42:10.446413+00', '2026-12-26 16:42:10.501431+00', 1, 0, false, NULL, 'order', 'published', 'order.created', 'order', NULL, NULL, NULL, NULL, NULL, '{}', NULL);
INSERT INTO public.outbox_history (sequence, id, created_at, finished_at, schema_version, attempts, discarded, replay_of, aggregate_type, aggregate_id, event_type, topic, content_type, headers, traceparent, tracestate, last_error, payload, payload_binary) VALUES (2, '01a2b33b-308d-712f-b6f9-198712a8d9cb', '2026-12-26 16:42:10.446968+00', '2026-12-26 16:42:10.501431+00', 2, 0, false, NULL, 'order', 'published', 'order.paid', 'order', NULL, '{"tenant": "acme"}', NULL, NULL, NULL, '{"b": 1,  "a": "주문\u0000", "n": 12345678901234567890}', NULL);
INSERT INTO public.outbox_history (sequence, id, created_at, finished_at, schema_version, attempts, discarded, replay_of, aggregate_type, aggregate_id, event_type, topic, content_type, headers, traceparent, tracestate, last_error, payload, payload_binary) VALUES (3, '01a2b33b-308d-7262-8906-494613c2d568', '2026-12-26 16:42:10.446981+00', '2026-12-26 16:42:10.501431+00', 1, 0, false, NULL, 'order', 'replaying', 'order.created', 'order', NULL, NULL, NULL, NULL, NULL, '1', NULL);
INSERT INTO public.outbox_history (sequence, id, created_at, finished_at, schema_version, attempts, discarded, replay_of, aggregate_type, aggregate_id, event_type, topic, content_type, headers, traceparent, tracestate, last_error, payload, payload_binary) VALUES (6, '01a2b33b-308d-728d-9bdf-c128067cf7d2', '2026-12-26 16:42:10.446999+00', '2026-12-26 16:42:10.600823+00', 1, 1, true, NULL, 'order', 'discarded', 'order.refused', 'order', NULL, NULL, NULL, NULL, 'message rejected: too large', '4', NULL);


--
-- Data for Name: outbox_holds; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.outbox_holds (aggregate_id, topic, sequence, due_at) VALUES ('held', 'order', 4, 'infinity');
INSERT INTO public.outbox_holds (aggregate_id, topic, sequence, due_at) VALUES ('retrying', 'order', 7, '2026-12-26 16:42:35.243966+00');
INSERT INTO public.outbox_holds (aggregate_id, topic, sequence, due_at) VALUES ('discarded', 'order', 6, '2026-12-26 16:42:10.603203+00');


--
-- Data for Name: outbox_inbox; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.outbox_inbox (consumer, id, received_at) VALUES ('billing', '00000000-0000-4000-8000-000000000001', '2026-12-26 16:42:10.615757+00');
INSERT INTO public.outbox_inbox (consumer, id, received_at) VALUES ('billing', '50407094-8cd8-531c-b2e5-6bfaa34f643d', '2026-12-26 16:42:10.617624+00');
INSERT INTO public.outbox_inbox (consumer, id, received_at) VALUES ('billing', 'd6585709-20ea-5122-b4e3-a5d839502b5f', '2026-12-26 16:42:10.623468+00');
INSERT INTO public.outbox_inbox (consumer, id, received_at) VALUES ('billing', 'dc2ba57e-ec67-5992-b093-661aa91ba58e', '2026-12-26 16:42:10.630697+00');


--
-- Data for Name: outbox_leases; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Data for Name: outbox_parked; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.outbox_parked (sequence, id, key, created_at, due_at, dead_at, discarded_at, attempts, holds_key, consumer, topic, aggregate_id, event_type, last_error, message_id, header_names, header_values, payload) OVERRIDING SYSTEM VALUE VALUES (1, 'd6585709-20ea-5122-b4e3-a5d839502b5f', '3d7a11e0-8311-5cf9-b130-a0ffe8e2f28d', '2026-12-26 16:42:10.624057+00', NULL, '2026-12-26 16:42:10.624035+00', NULL, 1, true, 'billing', 'invoice', '42', '', 'no such account', '\x64656164', '{"\\x6167677265676174655f6964"}', '{"\\x3432"}', '\x31');
INSERT INTO public.outbox_parked (sequence, id, key, created_at, due_at, dead_at, discarded_at, attempts, holds_key, consumer, topic, aggregate_id, event_type, last_error, message_id, header_names, header_values, payload) OVERRIDING SYSTEM VALUE VALUES (2, 'dc2ba57e-ec67-5992-b093-661aa91ba58e', '3d7a11e0-8311-5cf9-b130-a0ffe8e2f28d', '2026-12-26 16:42:10.631356+00', '2026-12-26 16:42:10.631324+00', NULL, NULL, 0, true, 'billing', 'invoice', '42', '', NULL, '\x77616974696e67', '{"\\x6167677265676174655f6964"}', '{"\\x3432"}', '\x32');


--
-- Data for Name: outbox_relays; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Name: outbox_parked_sequence_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.outbox_parked_sequence_seq', 2, true);


--
-- Name: outbox_sequence; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.outbox_sequence', 11, true);


--
-- Name: outbox_events outbox_events_id; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.outbox_events
    ADD CONSTRAINT outbox_events_id UNIQUE (id);


--
-- Name: outbox_events outbox_events_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.outbox_events
    ADD CONSTRAINT outbox_events_pkey PRIMARY KEY (sequence);


--
-- Name: outbox_history outbox_history_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.outbox_history
    ADD CONSTRAINT outbox_history_pkey PRIMARY KEY (id, finished_at);


--
-- Name: outbox_holds outbox_holds_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.outbox_holds
    ADD CONSTRAINT outbox_holds_pkey PRIMARY KEY (aggregate_id, topic);


--
-- Name: outbox_inbox outbox_inbox_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.outbox_inbox
    ADD CONSTRAINT outbox_inbox_pkey PRIMARY KEY (consumer, id);


--
-- Name: outbox_leases outbox_leases_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.outbox_leases
    ADD CONSTRAINT outbox_leases_pkey PRIMARY KEY (shard);


--
-- Name: outbox_parked outbox_parked_id; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.outbox_parked
    ADD CONSTRAINT outbox_parked_id UNIQUE (id, consumer);


--
-- Name: outbox_parked outbox_parked_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.outbox_parked
    ADD CONSTRAINT outbox_parked_pkey PRIMARY KEY (sequence);


--
-- Name: outbox_relays outbox_relays_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.outbox_relays
    ADD CONSTRAINT outbox_relays_pkey PRIMARY KEY (token);


--
-- Name: outbox_events_dead; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX outbox_events_dead ON public.outbox_events USING btree (dead_at) WHERE (dead_at IS NOT NULL);


--
-- Name: outbox_events_key; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX outbox_events_key ON public.outbox_events USING btree (hashtext(aggregate_id), sequence) WHERE (dead_at IS NULL);


--
-- Name: outbox_events_topic; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX outbox_events_topic ON public.outbox_events USING btree (topic, sequence) WHERE (dead_at IS NULL);


--
-- Name: outbox_history_finished; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX outbox_history_finished ON public.outbox_history USING btree (finished_at);


--
-- Name: outbox_history_key; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX outbox_history_key ON public.outbox_history USING btree (hashtext(aggregate_id));


--
-- Name: outbox_history_retried; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX outbox_history_retried ON public.outbox_history USING btree (finished_at) WHERE (attempts > 0);


--
-- Name: outbox_holds_due; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX outbox_holds_due ON public.outbox_holds USING btree (due_at) WHERE (due_at < 'infinity'::timestamp with time zone);


--
-- Name: outbox_inbox_received; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX outbox_inbox_received ON public.outbox_inbox USING btree (consumer, received_at);


--
-- Name: outbox_parked_dead; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX outbox_parked_dead ON public.outbox_parked USING btree (dead_at) WHERE (dead_at IS NOT NULL);


--
-- Name: outbox_parked_discarded; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX outbox_parked_discarded ON public.outbox_parked USING btree (discarded_at) WHERE (discarded_at IS NOT NULL);


--
-- Name: outbox_parked_key; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX outbox_parked_key ON public.outbox_parked USING btree (consumer, topic, key, sequence) WHERE holds_key;


--
-- Name: outbox_events outbox_check; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER outbox_check BEFORE INSERT ON public.outbox_events FOR EACH ROW WHEN (((new.checked_size > 0) IS NOT TRUE)) EXECUTE FUNCTION public.outbox_check_event();

ALTER TABLE public.outbox_events ENABLE ALWAYS TRIGGER outbox_check;


--
-- Name: outbox_events outbox_check_edit; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER outbox_check_edit BEFORE UPDATE OF created_at, aggregate_type, aggregate_id, event_type, topic, schema_version, content_type, headers, traceparent, tracestate, payload, payload_binary ON public.outbox_events FOR EACH ROW EXECUTE FUNCTION public.outbox_check_event();

ALTER TABLE public.outbox_events ENABLE ALWAYS TRIGGER outbox_check_edit;


--
-- Name: outbox_events outbox_free_key; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER outbox_free_key AFTER DELETE ON public.outbox_events FOR EACH ROW WHEN ((old.dead_at IS NOT NULL)) EXECUTE FUNCTION public.outbox_free_key();

ALTER TABLE public.outbox_events ENABLE ALWAYS TRIGGER outbox_free_key;


--
-- Name: outbox_events outbox_free_keys; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER outbox_free_keys AFTER TRUNCATE ON public.outbox_events FOR EACH STATEMENT EXECUTE FUNCTION public.outbox_free_key();

ALTER TABLE public.outbox_events ENABLE ALWAYS TRIGGER outbox_free_keys;


--
-- Name: outbox_events outbox_notify; Type: TRIGGER; Schema: public; Owner: -
--

CREATE CONSTRAINT TRIGGER outbox_notify AFTER INSERT ON public.outbox_events DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION public.outbox_notify();


--
-- Name: outbox_events outbox_retry_key; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER outbox_retry_key AFTER UPDATE OF dead_at ON public.outbox_events FOR EACH ROW WHEN (((old.dead_at IS NOT NULL) AND (new.dead_at IS NULL))) EXECUTE FUNCTION public.outbox_free_key();


--
-- Name: outbox_leases outbox_leases_relay_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.outbox_leases
    ADD CONSTRAINT outbox_leases_relay_fkey FOREIGN KEY (relay) REFERENCES public.outbox_relays(token) ON DELETE CASCADE;


--
-- Name: public_outbox_events; Type: PUBLICATION; Schema: -; Owner: -
--

CREATE PUBLICATION public_outbox_events WITH (publish = 'insert');


--
-- Name: public_outbox_events outbox_events; Type: PUBLICATION TABLE; Schema: public; Owner: -
--

ALTER PUBLICATION public_outbox_events ADD TABLE ONLY public.outbox_events;


--
-- PostgreSQL database dump complete
--


