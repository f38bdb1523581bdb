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
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.webhookd_attempts (
    delivery_seq bigint NOT NULL,
    number integer NOT NULL,
    started_at double precision NOT NULL,
    duration double precision,
    result text NOT NULL,
    status integer,
    detail text,
    response bytea
);
CREATE TABLE public.webhookd_deliveries (
    seq bigint NOT NULL,
    id text NOT NULL,
    event_seq bigint NOT NULL,
    endpoint text NOT NULL,
    event text NOT NULL,
    session_id text NOT NULL,
    created_at double precision NOT NULL,
    state text NOT NULL,
    attempts integer NOT NULL,
    last_status integer,
    detail text,
    finished_at double precision
);
CREATE SEQUENCE public.webhookd_deliveries_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.webhookd_deliveries_seq_seq OWNED BY public.webhookd_deliveries.seq;
CREATE TABLE public.webhookd_endpoints (
    name text NOT NULL,
    fingerprint text,
    ordering text,
    paused text,
    gateway boolean NOT NULL,
    rest_until double precision NOT NULL,
    next_start double precision NOT NULL,
    last_success_at double precision,
    last_error text,
    health text NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');
CREATE TABLE public.webhookd_events (
    seq bigint NOT NULL,
    occurred_at double precision NOT NULL,
    source text NOT NULL,
    woken boolean NOT NULL,
    hops integer NOT NULL,
    size integer NOT NULL,
    payload bytea NOT NULL
);
CREATE SEQUENCE public.webhookd_events_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.webhookd_events_seq_seq OWNED BY public.webhookd_events.seq;
CREATE TABLE public.webhookd_instance (
    id integer NOT NULL,
    name text NOT NULL,
    awake double precision NOT NULL,
    beat_at double precision NOT NULL,
    flushed_at double precision NOT NULL
);
CREATE TABLE public.webhookd_memos (
    key text NOT NULL,
    value text NOT NULL,
    expires_at double precision NOT NULL
);
CREATE TABLE public.webhookd_queue (
    seq bigint NOT NULL,
    endpoint text NOT NULL,
    phase integer NOT NULL,
    due_at double precision,
    lane bigint,
    session bigint,
    size integer NOT NULL,
    queued_at double precision NOT NULL,
    queued_awake double precision NOT NULL,
    token bigint,
    worker bigint,
    timer double precision,
    prompt text,
    outcome text,
    doomed text,
    directed boolean,
    uncertain boolean,
    tries integer,
    failed_at double precision,
    failing_awake double precision,
    blocking_since double precision,
    retry_at double precision
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');
CREATE TABLE public.webhookd_skips (
    seq bigint NOT NULL,
    skipped_at double precision NOT NULL,
    event text NOT NULL,
    session_id text NOT NULL,
    endpoint text,
    reason text NOT NULL
);
CREATE SEQUENCE public.webhookd_skips_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.webhookd_skips_seq_seq OWNED BY public.webhookd_skips.seq;
CREATE TABLE public.webhookd_sources (
    via text NOT NULL,
    captured_at double precision NOT NULL
);
CREATE TABLE public.webhookd_tallies (
    hour integer NOT NULL,
    endpoint text NOT NULL,
    name text NOT NULL,
    value double precision NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');
CREATE TABLE public.webhookd_usage (
    seq bigint NOT NULL,
    bytes bigint NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');
CREATE SEQUENCE public.webhookd_usage_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.webhookd_usage_seq_seq OWNED BY public.webhookd_usage.seq;
CREATE TABLE public.webhookd_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.webhookd_workers (
    id bigint NOT NULL,
    host text NOT NULL,
    pid integer NOT NULL,
    started_at double precision NOT NULL,
    seen_at double precision NOT NULL
);
ALTER TABLE ONLY public.webhookd_deliveries ALTER COLUMN seq SET DEFAULT nextval('public.webhookd_deliveries_seq_seq'::regclass);
ALTER TABLE ONLY public.webhookd_events ALTER COLUMN seq SET DEFAULT nextval('public.webhookd_events_seq_seq'::regclass);
ALTER TABLE ONLY public.webhookd_skips ALTER COLUMN seq SET DEFAULT nextval('public.webhookd_skips_seq_seq'::regclass);
ALTER TABLE ONLY public.webhookd_usage ALTER COLUMN seq SET DEFAULT nextval('public.webhookd_usage_seq_seq'::regclass);
INSERT INTO public.webhookd_attempts VALUES (1, 1, 1790000000.4507353, 0.004626122999979998, 'delivered', 200, NULL, '\x7468616e6b73');
INSERT INTO public.webhookd_attempts VALUES (2, 1, 1790000000.4706924, 0.0007512579995818669, 'rejected', 400, 'HTTP 400 Bad Request', NULL);
INSERT INTO public.webhookd_attempts VALUES (3, 1, 1790000000.6666563, 0.009708178999972006, 'error', 500, 'HTTP 500 Internal Server Error', NULL);
INSERT INTO public.webhookd_deliveries VALUES (1, '7648ca8cf8454674a6260a5189981a1f', 1, 'ci', 'ping', 'finished', 1790000000.133963, 'delivered', 1, 200, NULL, 1790000000.458815);
INSERT INTO public.webhookd_deliveries VALUES (2, '02a125ed351f4085a7d8f0fd53fc803a', 2, 'ci', 'ping', 'finished', 1790000000.133963, 'failed', 1, 400, 'HTTP 400 Bad Request', 1790000000.4726312);
INSERT INTO public.webhookd_deliveries VALUES (4, 'bbc8ef9e84f343fbab7455c531077528', 4, 'ci', 'ping', 'retrying', 1790000000.550708, 'pending', 0, NULL, NULL, NULL);
INSERT INTO public.webhookd_deliveries VALUES (3, 'd94b7bb25f9f4b56af79bb1431cf7b45', 3, 'ci', 'ping', 'retrying', 1790000000.550708, 'pending', 1, 500, 'HTTP 500 Internal Server Error', NULL);
INSERT INTO public.webhookd_deliveries VALUES (5, 'c4985b1de19446b2a258f055e3d95237', 5, 'ci', 'ping', 'leased', 1790000000.7886372, 'pending', 0, NULL, NULL, NULL);
INSERT INTO public.webhookd_deliveries VALUES (6, '27d2e6f86efd4144a2d439be1bf7ca6f', 6, 'phone', 'on_human_input_request', 's', 1790000000.847346, 'pending', 0, NULL, NULL, NULL);
INSERT INTO public.webhookd_deliveries VALUES (7, '2d55689dba6b4f80a613945c639a90f0', 7, 'ci', 'ping', 'encrypted', 1790000000.8829281, 'pending', 0, NULL, NULL, NULL);
INSERT INTO public.webhookd_endpoints VALUES ('phone', '8c016a8f7ef9980', 'session', NULL, false, 0, 0, NULL, NULL, '{"failures":0,"suspects":[],"failing_since":null,"down_awake":null,"probes":0,"probe_at":0.0}');
INSERT INTO public.webhookd_endpoints VALUES ('ci', 'd5e20c023286c58', 'session', NULL, false, 0, 0, 1790000000.458815, 'HTTP 500 Internal Server Error', '{"failures":1,"suspects":[3],"failing_since":1790000000.6875432,"down_awake":null,"probes":0,"probe_at":0.0}');
INSERT INTO public.webhookd_events VALUES (1, 1790000000.133963, 'example-host', false, 0, 137, '\x7b22686f6f6b5f6576656e745f6e616d65223a202270696e67222c2022746f6f6c5f6e616d65223a206e756c6c2c2022746f6f6c5f696e707574223a206e756c6c2c202273657373696f6e5f6964223a202266696e6973686564222c2022637764223a2022222c202270726f66696c65223a2022222c20226578747261223a207b226e223a20307d7d');
INSERT INTO public.webhookd_events VALUES (2, 1790000000.133963, 'example-host', false, 0, 137, '\x7b22686f6f6b5f6576656e745f6e616d65223a202270696e67222c2022746f6f6c5f6e616d65223a206e756c6c2c2022746f6f6c5f696e707574223a206e756c6c2c202273657373696f6e5f6964223a202266696e6973686564222c2022637764223a2022222c202270726f66696c65223a2022222c20226578747261223a207b226e223a20317d7d');
INSERT INTO public.webhookd_events VALUES (3, 1790000000.550708, 'example-host', false, 0, 167, '\x7b22686f6f6b5f6576656e745f6e616d65223a202270696e67222c2022746f6f6c5f6e616d65223a206e756c6c2c2022746f6f6c5f696e707574223a206e756c6c2c202273657373696f6e5f6964223a20227265747279696e67222c2022637764223a2022222c202270726f66696c65223a2022222c20226578747261223a207b226e223a20322c202274657874223a20226e61c3af766520f09f9982205c7530303030227d7d');
INSERT INTO public.webhookd_events VALUES (4, 1790000000.550708, 'example-host', false, 0, 167, '\x7b22686f6f6b5f6576656e745f6e616d65223a202270696e67222c2022746f6f6c5f6e616d65223a206e756c6c2c2022746f6f6c5f696e707574223a206e756c6c2c202273657373696f6e5f6964223a20227265747279696e67222c2022637764223a2022222c202270726f66696c65223a2022222c20226578747261223a207b226e223a20332c202274657874223a20226e61c3af766520f09f9982205c7530303030227d7d');
INSERT INTO public.webhookd_events VALUES (5, 1790000000.7886372, 'example-host', false, 0, 135, '\x7b22686f6f6b5f6576656e745f6e616d65223a202270696e67222c2022746f6f6c5f6e616d65223a206e756c6c2c2022746f6f6c5f696e707574223a206e756c6c2c202273657373696f6e5f6964223a20226c6561736564222c2022637764223a2022222c202270726f66696c65223a2022222c20226578747261223a207b226e223a20347d7d');
INSERT INTO public.webhookd_events VALUES (6, 1790000000.847346, 'example-host', false, 0, 167, '\x7b22686f6f6b5f6576656e745f6e616d65223a20226f6e5f68756d616e5f696e7075745f72657175657374222c2022746f6f6c5f6e616d65223a206e756c6c2c2022746f6f6c5f696e707574223a206e756c6c2c202273657373696f6e5f6964223a202273222c2022637764223a2022222c202270726f66696c65223a2022222c20226578747261223a207b226e223a20352c2022726571756573745f6964223a202272227d7d');
INSERT INTO public.webhookd_events VALUES (7, 1790000000.8829281, 'example-host', false, 0, 178, '\xff776864fe6763317297624b1ba3e0fa3bd5d3fde1a2098229fb144d08c7265b8340ebeaac058c4176b696abd2c3c8ff7a34de858faa8819d33499570ab06c0d44cd205283d1af150778fd6d4d7921ca7232dfc4d99357233971d65c3e4637777039e626ea9b52521dd84f12e16b59c1bb6cf8ee77875d77bc7fc9b8e4fae59fb235f74120516a69945037be54afa06a0e5897e1374ce845dc546320b1f9a20b58f4d1f72c9f62b58b19bf8c8f4aa831adf0');
INSERT INTO public.webhookd_instance VALUES (1, 'stored', 15.402007102966309, 1790000000.5857942, 0);
INSERT INTO public.webhookd_memos VALUES ('142949210865be2d0c3e0da5ac0f7a4f', 'd274e7d93fe1c85be3da2162c67493b3', 1790604800.7886372);
INSERT INTO public.webhookd_queue VALUES (4, 'ci', 2, NULL, 24183878656063381, 24183878656063381, 167, 1790000000.550708, 15.366920948028564, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.webhookd_queue VALUES (3, 'ci', 1, 1790000300.6875432, 24183878656063381, 24183878656063381, 167, 1790000000.550708, 15.366920948028564, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 1790000000.6875432, 15.503756046295166, 1790000000.6875432, 1790000300.6875432);
INSERT INTO public.webhookd_queue VALUES (5, 'ci', 3, 0, 40219730416014779, 40219730416014779, 135, 1790000000.7886372, 15.604850053787231, 2475372363822105051, 3992407827241147565, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.webhookd_queue VALUES (6, 'phone', 4, NULL, NULL, NULL, 167, 1790000000.847346, 15.663558959960938, NULL, NULL, 1790000600.847346, 'bedc76f20bf9a8fee2eecdf246122b11', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.webhookd_queue VALUES (7, 'ci', 0, 0, 2936185545620668, 2936185545620668, 178, 1790000000.8829281, 15.699141025543213, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.webhookd_skips VALUES (1, 1790000000.866975, 'unwanted', 's', NULL, 'no endpoint subscribes to this event');
INSERT INTO public.webhookd_sources VALUES ('api', 1790000000.133963);
INSERT INTO public.webhookd_tallies VALUES (0, 'ci', 'attempt:delivered', 1);
INSERT INTO public.webhookd_tallies VALUES (0, 'ci', 'ended:delivered', 1);
INSERT INTO public.webhookd_tallies VALUES (497222, 'ci', 'attempt:delivered', 1);
INSERT INTO public.webhookd_tallies VALUES (497222, 'ci', 'ended:delivered', 1);
INSERT INTO public.webhookd_tallies VALUES (0, 'ci', 'latency:4', 1);
INSERT INTO public.webhookd_tallies VALUES (0, 'ci', 'latency:sum', 0.3213982582092285);
INSERT INTO public.webhookd_tallies VALUES (0, 'ci', 'attempt:rejected', 1);
INSERT INTO public.webhookd_tallies VALUES (0, 'ci', 'ended:failed', 1);
INSERT INTO public.webhookd_tallies VALUES (497222, 'ci', 'attempt:rejected', 1);
INSERT INTO public.webhookd_tallies VALUES (497222, 'ci', 'ended:failed', 1);
INSERT INTO public.webhookd_tallies VALUES (0, 'ci', 'duration:0', 2);
INSERT INTO public.webhookd_tallies VALUES (0, 'ci', 'attempt:error', 1);
INSERT INTO public.webhookd_tallies VALUES (497222, 'ci', 'attempt:error', 1);
INSERT INTO public.webhookd_tallies VALUES (0, 'ci', 'duration:1', 1);
INSERT INTO public.webhookd_tallies VALUES (0, 'ci', 'duration:sum', 0.01508555999953387);
INSERT INTO public.webhookd_usage VALUES (1, 1674);
INSERT INTO public.webhookd_usage VALUES (2, 6);
INSERT INTO public.webhookd_usage VALUES (3, 20);
INSERT INTO public.webhookd_usage VALUES (4, 1734);
INSERT INTO public.webhookd_usage VALUES (5, 30);
INSERT INTO public.webhookd_usage VALUES (6, 835);
INSERT INTO public.webhookd_usage VALUES (7, 867);
INSERT INTO public.webhookd_usage VALUES (8, 878);
INSERT INTO public.webhookd_version VALUES ('0001');
SELECT pg_catalog.setval('public.webhookd_deliveries_seq_seq', 7, true);
SELECT pg_catalog.setval('public.webhookd_events_seq_seq', 7, true);
SELECT pg_catalog.setval('public.webhookd_skips_seq_seq', 1, true);
SELECT pg_catalog.setval('public.webhookd_usage_seq_seq', 8, true);
ALTER TABLE ONLY public.webhookd_attempts
    ADD CONSTRAINT webhookd_attempts_pkey PRIMARY KEY (delivery_seq, number);
ALTER TABLE ONLY public.webhookd_deliveries
    ADD CONSTRAINT webhookd_deliveries_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.webhookd_endpoints
    ADD CONSTRAINT webhookd_endpoints_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.webhookd_events
    ADD CONSTRAINT webhookd_events_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.webhookd_instance
    ADD CONSTRAINT webhookd_instance_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.webhookd_memos
    ADD CONSTRAINT webhookd_memos_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.webhookd_queue
    ADD CONSTRAINT webhookd_queue_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.webhookd_skips
    ADD CONSTRAINT webhookd_skips_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.webhookd_sources
    ADD CONSTRAINT webhookd_sources_pkey PRIMARY KEY (via);
ALTER TABLE ONLY public.webhookd_tallies
    ADD CONSTRAINT webhookd_tallies_pkey PRIMARY KEY (hour, endpoint, name);
ALTER TABLE ONLY public.webhookd_usage
    ADD CONSTRAINT webhookd_usage_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.webhookd_version
    ADD CONSTRAINT webhookd_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.webhookd_workers
    ADD CONSTRAINT webhookd_workers_pkey PRIMARY KEY (id);
CREATE INDEX webhookd_deliveries_created ON public.webhookd_deliveries USING btree (created_at);
CREATE INDEX webhookd_deliveries_endpoint ON public.webhookd_deliveries USING btree (endpoint, state, seq);
CREATE INDEX webhookd_deliveries_event ON public.webhookd_deliveries USING btree (event, endpoint, state, seq);
CREATE INDEX webhookd_deliveries_event_seq ON public.webhookd_deliveries USING btree (event_seq);
CREATE INDEX webhookd_deliveries_finished ON public.webhookd_deliveries USING btree (state, finished_at, endpoint) WHERE (finished_at IS NOT NULL);
CREATE UNIQUE INDEX webhookd_deliveries_id ON public.webhookd_deliveries USING btree (id);
CREATE INDEX webhookd_deliveries_session ON public.webhookd_deliveries USING btree (session_id, seq);
CREATE INDEX webhookd_deliveries_state ON public.webhookd_deliveries USING btree (state, seq);
CREATE INDEX webhookd_memos_expiry ON public.webhookd_memos USING btree (expires_at);
CREATE INDEX webhookd_queue_due ON public.webhookd_queue USING btree (endpoint, due_at, seq) WHERE (due_at IS NOT NULL);
CREATE INDEX webhookd_queue_lane ON public.webhookd_queue USING btree (endpoint, lane, phase, seq) WHERE (lane IS NOT NULL);
CREATE INDEX webhookd_queue_prompt ON public.webhookd_queue USING btree (prompt) WHERE (prompt IS NOT NULL);
CREATE INDEX webhookd_queue_retry ON public.webhookd_queue USING btree (endpoint, retry_at) WHERE (retry_at IS NOT NULL);
CREATE INDEX webhookd_queue_timer ON public.webhookd_queue USING btree (phase, timer) WHERE (timer IS NOT NULL);
CREATE INDEX webhookd_queue_token ON public.webhookd_queue USING btree (endpoint, token) WHERE (token IS NOT NULL);
