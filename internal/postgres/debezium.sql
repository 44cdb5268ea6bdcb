-- Before any snapshot is taken, so that the UPDATE below sees what open writers commit.
LOCK TABLE public.outbox_events;

-- Debezium's router reads each part of a message from one column, and applies no defaults.
ALTER TABLE public.outbox_events
    ADD COLUMN IF NOT EXISTS wire_content_type text, ADD COLUMN IF NOT EXISTS wire_sequence bigint, ADD COLUMN IF NOT EXISTS wire_body bytea;

CREATE OR REPLACE FUNCTION public.outbox_fill_wire() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.wire_content_type := coalesce(nullif(NEW.content_type, ''),
        CASE WHEN NEW.payload IS NULL THEN 'application/octet-stream' ELSE 'application/json' END);
    NEW.wire_sequence := coalesce(NEW.replay_of, NEW.sequence);
    NEW.wire_body := coalesce(convert_to(NEW.payload::text, 'UTF8'), NEW.payload_binary);
    RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER outbox_debezium BEFORE INSERT OR UPDATE ON public.outbox_events
    FOR EACH ROW EXECUTE FUNCTION public.outbox_fill_wire();
ALTER TABLE public.outbox_events ENABLE ALWAYS TRIGGER outbox_debezium;
UPDATE public.outbox_events SET wire_sequence = NULL WHERE wire_sequence IS NULL;

-- The events that were committed by some position in the log, as one reader of the slot
-- found them. It is unlogged, since a crash can hand their sequences out again. Aurora keeps
-- unlogged tables; there the mark goes because the slot's reader has changed.
CREATE UNLOGGED TABLE IF NOT EXISTS public.outbox_debezium_mark (
    reader    integer NOT NULL,
    lsn       pg_lsn NOT NULL,
    sequences bigint[] NOT NULL
);

CREATE OR REPLACE FUNCTION public.outbox_require_publication(publication text, events oid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_publication p JOIN pg_publication_rel r ON prpubid = p.oid
                   WHERE pubname = publication AND prrelid = events AND pubinsert AND to_jsonb(r) ->> 'prqual' IS NULL) THEN
        RAISE 'the publication % does not have all of the table''s inserts; mend that, and drop the slot so that the connector reads the table again', publication;
    END IF;
END $$;

-- The connector calls this at each heartbeat. Events move to history only once the slot has
-- passed them, which it does after Kafka has acknowledged them.
CREATE OR REPLACE FUNCTION public.outbox_debezium_heartbeat(slot text, publication text, retention interval) RETURNS void
LANGUAGE sql SET enable_seqscan = off SET jit = off
BEGIN ATOMIC
    SELECT public.outbox_require_publication(publication, typrelid) FROM pg_type WHERE oid = pg_typeof(NULL::public.outbox_events);

    -- A new reader may have a new slot, which starts past events that it has not sent.
    DELETE FROM public.outbox_debezium_mark
    WHERE reader IS DISTINCT FROM (SELECT active_pid FROM pg_replication_slots WHERE slot_name = slot);

    WITH passed AS (
        DELETE FROM public.outbox_debezium_mark m USING pg_replication_slots s
        WHERE s.slot_name = slot AND s.active_pid = m.reader AND s.confirmed_flush_lsn > m.lsn RETURNING m.sequences
    ), done AS (
        DELETE FROM public.outbox_events WHERE sequence = ANY (ARRAY(SELECT unnest(sequences) FROM passed))
        RETURNING {history}
    )
    INSERT INTO public.outbox_history ({history})
    SELECT * FROM done;

    INSERT INTO public.outbox_debezium_mark
    SELECT active_pid, pg_current_wal_insert_lsn(), ARRAY(SELECT sequence FROM public.outbox_events ORDER BY sequence LIMIT 5000000)
    FROM pg_replication_slots
    WHERE slot_name = slot AND database = current_database() AND active AND NOT EXISTS (SELECT FROM public.outbox_debezium_mark);

    -- Due scheduled events are enqueued after the mark is made, since they are not committed by its position.
    {enqueue due};

    DELETE FROM public.outbox_history WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM public.outbox_history WHERE finished_at < now() - retention ORDER BY finished_at LIMIT 200000));

    -- Something to decode, so that the slot moves on while the outbox is idle.
    SELECT pg_logical_emit_message(true, 'outbox', '');
END;
