-- What a new store is given, with its schema first on the search path.
--
-- This is part of the stored format. Processes of several releases may share a store, so a release
-- that needs another function adds one under another name.

CREATE TABLE kinstore (
    -- The commit that wrote the row: a random number that is not negative.
    stamp bigint NOT NULL,
    -- For an index entry, how many of its last bytes are its entity's key.
    key_length smallint,
    key bytea PRIMARY KEY,
    -- The whole key, if `key` is only its start and a hash.
    long_key bytea,
    entity bytea,
    -- A transaction that has reserved the entity, and until when it keeps other writers out.
    reserved_by bigint,
    reserved_until timestamptz
) WITH (autovacuum_vacuum_scale_factor = 0.02);

-- Tells a client that lost its connection what became of its commit.
CREATE TABLE receipts (
    stamp bigint PRIMARY KEY,
    written_at timestamptz NOT NULL DEFAULT now(),
    -- The writes that the commit refused. It is null if the commit was given up, and can never land.
    refused integer[]
);

-- Makes some writes, if what they rest on is still as the client read it.
--
-- A write is the rows of one entity, which have its number in `writes`. Each row has an action:
--
--   h  hold:   lock the entity's row, and refuse the write unless that has the stamp in `stamps`
--              and nobody else has reserved it
--   c  claim:  insert the entity's row, and refuse the write if there is one
--   d  delete, p  put (insert or update), i  insert
--
-- Locks are taken in one order, so two calls never deadlock: `locks`, then the rows to hold, then
-- those to claim, each ascending. The other rows belong to entities that are locked by then.
CREATE FUNCTION commit_1(
    new_stamp bigint,
    catalogue_stamp bigint,
    is_atomic boolean,
    reservation bigint,
    spent_receipts bigint[],
    locks integer[],
    are_exclusive boolean[],
    -- The ranges that were read, each with how many rows it had and the sum of their stamps.
    read_lows bytea[],
    read_highs bytea[],
    read_starts bytea[],
    read_ends bytea[],
    read_counts bigint[],
    read_sums bigint[],
    actions "char"[],
    writes integer[],
    stamps bigint[],
    key_lengths smallint[],
    keys bytea[],
    long_keys bytea[], entities bytea[],
    -- If some session holds one of these advisory locks, it is sent the notice.
    listening_locks integer[], notice text,
    -- 'catalogue' or 'read' if that has changed, and then nothing is written.
    OUT changed text,
    -- The number of the read that has changed, or else those of the writes that were refused.
    OUT refused integer[],
    -- What each refused write found at its key. An entity is left out unless it is small.
    OUT found_stamps bigint[],
    OUT found_entities bytea[]
)
LANGUAGE plpgsql
SET search_path FROM CURRENT
-- A plan that is made while the table is small must still use its index once it is large.
SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off
SET jit = off
AS $$
DECLARE
    row_count integer := cardinality(actions);
    claimed bigint;
    refused_rows integer[] := '{}';
BEGIN
    -- Each statement below has to see what was committed while it waited for a lock.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'kinstore needs default_transaction_isolation to be read committed'
            USING ERRCODE = 'feature_not_supported';
    END IF;
    refused := '{}';

    FOR i IN 1 .. cardinality(locks) LOOP
        -- An assignment costs less than PERFORM.
        IF are_exclusive[i] THEN
            changed := pg_advisory_xact_lock('kinstore'::regclass::integer, locks[i]);
        ELSE
            changed := pg_advisory_xact_lock_shared('kinstore'::regclass::integer, locks[i]);
        END IF;
    END LOOP;
    changed := NULL;

    PERFORM FROM kinstore WHERE key = decode('0000000065', 'hex') AND stamp = catalogue_stamp;
    IF NOT FOUND THEN
        changed := 'catalogue';
        RETURN;
    END IF;

    -- One statement checks every read, so they are all checked at one instant.
    IF cardinality(read_lows) > 0 THEN
        refused := ARRAY(
            SELECT i FROM generate_series(1, cardinality(read_lows)) i
            WHERE NOT (
                SELECT count(*) = read_counts[i]
                    AND coalesce(sum(stamp), 0) % 9223372036854775808 = read_sums[i]
                FROM (
                    SELECT stamp FROM kinstore
                    WHERE key >= read_lows[i] AND key < read_highs[i]
                        AND (long_key IS NULL OR long_key >= read_starts[i] AND long_key < read_ends[i])
                    ORDER BY key LIMIT read_counts[i] + 1
                ) range
            )
            LIMIT 1
        );
        IF cardinality(refused) > 0 THEN
            changed := 'read';
            RETURN;
        END IF;
    END IF;
    IF row_count = 0 THEN
        RETURN;
    END IF;

    IF cardinality(spent_receipts) > 0 THEN
        DELETE FROM receipts WHERE stamp = ANY (spent_receipts);
    END IF;

    IF 'h' = ANY (actions) THEN
        refused_rows := ARRAY(
            SELECT i FROM generate_series(1, row_count) i
            WHERE CASE WHEN actions[i] = 'h' THEN stamps[i] IS DISTINCT FROM (
                SELECT stamp FROM kinstore
                WHERE key = keys[i]
                    AND (reserved_by IS NULL OR reserved_by = reservation OR reserved_until < now())
                FOR UPDATE
            ) END
        );
    END IF;

    IF 'c' = ANY (actions) THEN
        INSERT INTO kinstore (stamp, key, long_key, entity)
        SELECT new_stamp, keys[i], long_keys[i], entities[i]
        FROM generate_series(1, row_count) i WHERE actions[i] = 'c'
        ON CONFLICT DO NOTHING;
        GET DIAGNOSTICS claimed = ROW_COUNT;
        IF claimed < cardinality(array_positions(actions, 'c')) THEN
            refused_rows := refused_rows || ARRAY(
                SELECT i FROM unnest(array_positions(actions, 'c')) i
                WHERE new_stamp IS DISTINCT FROM (SELECT stamp FROM kinstore WHERE key = keys[i])
            );
        END IF;
    END IF;

    IF cardinality(refused_rows) > 0 THEN
        -- The reply is sent before the commit, so it must be too small to wait for the client.
        SELECT array_agg(writes[i]), array_agg(stored.stamp), array_agg(
            CASE WHEN octet_length(stored.entity) <= 8192 / cardinality(refused_rows) THEN stored.entity END
        )
        INTO refused, found_stamps, found_entities
        FROM unnest(refused_rows) i
        LEFT JOIN LATERAL (SELECT stamp, entity FROM kinstore WHERE key = keys[i] LIMIT 1) stored ON true;
        IF is_atomic THEN
            DELETE FROM kinstore WHERE stamp = new_stamp AND key = ANY (ARRAY(
                SELECT keys[i] FROM unnest(array_positions(actions, 'c')) i
            ));
            RETURN;
        END IF;
        IF writes <@ refused THEN
            RETURN;
        END IF;
    END IF;

    IF 'd' = ANY (actions) THEN
        DELETE FROM kinstore WHERE key = ANY (ARRAY(
            SELECT keys[i] FROM generate_series(1, row_count) i
            WHERE actions[i] = 'd' AND writes[i] <> ALL (refused)
        ));
    END IF;
    IF 'p' = ANY (actions) THEN
        INSERT INTO kinstore (stamp, key_length, key, long_key, entity)
        SELECT new_stamp, key_lengths[i], keys[i], long_keys[i], entities[i]
        FROM generate_series(1, row_count) i WHERE actions[i] = 'p' AND writes[i] <> ALL (refused)
        ON CONFLICT (key) DO UPDATE
        SET stamp = excluded.stamp, entity = excluded.entity, reserved_by = NULL, reserved_until = NULL;
    END IF;
    IF 'i' = ANY (actions) THEN
        INSERT INTO kinstore (stamp, key_length, key, long_key, entity)
        SELECT new_stamp, key_lengths[i], keys[i], long_keys[i], entities[i]
        FROM generate_series(1, row_count) i WHERE actions[i] = 'i' AND writes[i] <> ALL (refused);
    END IF;

    FOR i IN 1 .. cardinality(listening_locks) LOOP
        -- The lock is given back at once, so that the next commit does not take this one for a listener.
        IF (CASE WHEN pg_try_advisory_lock('kinstore'::regclass::integer, listening_locks[i])
            THEN NOT pg_advisory_unlock('kinstore'::regclass::integer, listening_locks[i]) ELSE true END)
        THEN
            PERFORM pg_notify('kinstore ' || 'kinstore'::regclass::integer, notice);
            EXIT;
        END IF;
    END LOOP;

    -- This fails, and so undoes everything, if the client has given the commit up.
    INSERT INTO receipts (stamp, refused) VALUES (new_stamp, refused);
END
$$;
