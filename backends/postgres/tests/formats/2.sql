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
-- Name: format_2; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA format_2;


--
-- Name: commit_1(bigint, bigint, boolean, bigint, bigint[], integer[], boolean[], bytea[], bytea[], bytea[], bytea[], bigint[], bigint[], "char"[], integer[], bigint[], smallint[], bytea[], bytea[], bytea[]); Type: FUNCTION; Schema: format_2; Owner: -
--

CREATE FUNCTION format_2.commit_1(new_stamp bigint, catalogue_stamp bigint, is_atomic boolean, reservation bigint, spent_receipts bigint[], locks integer[], are_exclusive boolean[], read_lows bytea[], read_highs bytea[], read_starts bytea[], read_ends bytea[], read_counts bigint[], read_sums bigint[], actions "char"[], writes integer[], stamps bigint[], key_lengths smallint[], keys bytea[], long_keys bytea[], entities bytea[], OUT changed text, OUT refused integer[], OUT found_stamps bigint[], OUT found_entities bytea[]) RETURNS record
    LANGUAGE plpgsql
    SET search_path TO 'format_2', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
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

    -- This fails, and so undoes everything, if the client has given the commit up.
    INSERT INTO receipts (stamp, refused) VALUES (new_stamp, refused);
END
$$;


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: kinstore; Type: TABLE; Schema: format_2; Owner: -
--

CREATE TABLE format_2.kinstore (
    stamp bigint NOT NULL,
    key_length smallint,
    key bytea NOT NULL,
    long_key bytea,
    entity bytea,
    reserved_by bigint,
    reserved_until timestamp with time zone
)
WITH (autovacuum_vacuum_scale_factor='0.02');


--
-- Name: receipts; Type: TABLE; Schema: format_2; Owner: -
--

CREATE TABLE format_2.receipts (
    stamp bigint NOT NULL,
    written_at timestamp with time zone DEFAULT now() NOT NULL,
    refused integer[]
);


--
-- Data for Name: kinstore; Type: TABLE DATA; Schema: format_2; Owner: -
--

COPY format_2.kinstore (stamp, key_length, key, long_key, entity, reserved_by, reserved_until) FROM stdin;
0	\N	\\x0000000066	\N	\\x6b696e73746f7265206c61796f75742031	\N	\N
4006347994293968568	\N	\\x0000000063	\N	\\x7b227265717569726573223a5b22646f6d61696e73222c22656e6465642d657870697279222c227072756e696e67222c227265706c616365642d6d6f64656c73225d2c22636174616c6f677565223a7b2265706f6368223a382c226c6173745f6964223a31322c226b696e6473223a7b2246696e65223a7b226964223a312c2267656e65726174696f6e223a382c2270726f70657274696573223a7b2264617973223a7b2274797065223a22696e7465676572222c22666f726d223a227265717569726564222c22726561645f6173223a227538222c22646f6d61696e223a7b2272616e6765223a5b302c3235355d7d2c22696e6465786564223a747275657d2c226e6f7465223a7b2274797065223a22737472696e67222c22666f726d223a226f7074696f6e616c222c22726561645f6173223a22537472696e67222c22696e6465786564223a747275652c2264656661756c74223a7b2274797065223a226e756c6c222c227061796c6f6164223a5b5d7d2c226d61795f62655f6d697373696e67223a747275657d2c22726561736f6e223a7b2274797065223a22737472696e67222c22666f726d223a226f7074696f6e616c222c22726561645f6173223a22537472696e67222c22696e6465786564223a747275652c2264656661756c74223a7b2274797065223a226e756c6c222c227061796c6f6164223a5b5d7d7d2c22756e74696c223a7b2274797065223a2274696d657374616d70222c22666f726d223a226f7074696f6e616c222c22726561645f6173223a2254696d657374616d70222c22696e6465786564223a747275652c2264656661756c74223a7b2274797065223a226e756c6c222c227061796c6f6164223a5b5d7d7d7d2c2266616d696c79223a7b22706172656e74223a6e756c6c2c2269735f74726565223a66616c73657d2c22696e6465786573223a5b7b226964223a322c22636c617373223a226275696c745f696e222c22636f6c756d6e73223a5b5b7b226e616d65223a2264617973222c22646972656374696f6e223a22617363227d2c7b226465636c61726564223a6e756c6c7d5d5d2c227374617465223a227265616479227d2c7b226964223a332c22636c617373223a226275696c745f696e222c22636f6c756d6e73223a5b5b7b226e616d65223a226e6f7465222c22646972656374696f6e223a22617363227d2c7b226465636c61726564223a7b2274797065223a226e756c6c222c227061796c6f6164223a5b5d7d7d5d5d2c227374617465223a227265616479227d2c7b226964223a342c22636c617373223a226275696c745f696e222c22636f6c756d6e73223a5b5b7b226e616d65223a22756e74696c222c22646972656374696f6e223a22617363227d2c7b226465636c61726564223a7b2274797065223a226e756c6c222c227061796c6f6164223a5b5d7d7d5d5d2c227374617465223a227265616479227d2c7b226964223a372c22636c617373223a226275696c745f696e222c22636f6c756d6e73223a5b5b7b226e616d65223a22726561736f6e222c22646972656374696f6e223a22617363227d2c7b226465636c61726564223a7b2274797065223a226e756c6c222c227061796c6f6164223a5b5d7d7d5d5d2c227374617465223a227265616479227d5d2c226e6172726f776564223a382c226d6f64656c73223a5b383733353534343438303233363136383834312c313233343334313730333135393339373130305d2c227265706c616365645f6d6f64656c73223a5b383733353534343438303233363136383834315d7d7d2c227072756e6564223a31322c226275696c6473223a5b315d7d7d	\N	\N
4006347994293968568	\N	\\x0000000065	\N	\N	\N	\N
6277397840877338787	8	\\x0000000200208000000000000003000046696e65000201	\N	\N	\N	\N
6277397840877338787	8	\\x0000000300406c61746500000046696e65000201	\N	\N	\N	\N
6277397840877338787	8	\\x0000000400100046696e65000201	\N	\N	\N	\N
5820817245028016219	\N	\\x000000010046696e65000201	\N	\\x5f94394f3897de8b046461797302010606726561736f6e05046c61746505756e74696c0000046e6f746505046c617465	\N	\N
8732910496665801904	8	\\x0000000700406c61746500000046696e65000201	\N	\N	\N	\N
\.


--
-- Data for Name: receipts; Type: TABLE DATA; Schema: format_2; Owner: -
--

COPY format_2.receipts (stamp, written_at, refused) FROM stdin;
5480791385585056821	2027-01-02 18:24:15.352139+00	{}
624382939130487099	2027-01-02 18:24:15.357468+00	{}
6277397840877338787	2027-01-02 18:24:15.359061+00	{}
\.


--
-- Name: kinstore kinstore_pkey; Type: CONSTRAINT; Schema: format_2; Owner: -
--

ALTER TABLE ONLY format_2.kinstore
    ADD CONSTRAINT kinstore_pkey PRIMARY KEY (key);


--
-- Name: receipts receipts_pkey; Type: CONSTRAINT; Schema: format_2; Owner: -
--

ALTER TABLE ONLY format_2.receipts
    ADD CONSTRAINT receipts_pkey PRIMARY KEY (stamp);


--
-- PostgreSQL database dump complete
--


