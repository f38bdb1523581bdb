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
CREATE FUNCTION public.webhookd_analyze(wanted regclass) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$ BEGIN
            IF EXISTS (SELECT FROM pg_class WHERE oid = wanted AND starts_with(relname, 'webhookd_')
                    AND relkind = 'r' AND pg_has_role(relowner, 'USAGE')) THEN
                EXECUTE 'ANALYZE (SKIP_LOCKED) ' || wanted;
            END IF;
        END $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.webhookd_alerts (
    seq bigint NOT NULL,
    endpoint text NOT NULL,
    prompt text,
    timer double precision,
    outcome text,
    unanswered integer,
    replaces_uncertain boolean
);
CREATE TABLE public.webhookd_arrivals (
    seq bigint NOT NULL,
    endpoint text NOT NULL,
    tenant text,
    lane bigint,
    backlog bigint NOT NULL,
    uncharged bigint NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');
CREATE SEQUENCE public.webhookd_arrivals_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.webhookd_arrivals_seq_seq OWNED BY public.webhookd_arrivals.seq;
CREATE TABLE public.webhookd_attempts (
    delivery_seq bigint NOT NULL,
    number integer NOT NULL,
    started_at double precision NOT NULL,
    duration double precision,
    result text NOT NULL,
    status integer,
    detail text,
    response bytea,
    batch text,
    url bytea,
    delivered_at double precision
)
WITH (autovacuum_vacuum_scale_factor='0.05', autovacuum_vacuum_cost_delay='0');
CREATE TABLE public.webhookd_deliveries (
    seq bigint NOT NULL,
    id text NOT NULL,
    event_seq bigint NOT NULL,
    endpoint text NOT NULL,
    event text NOT NULL,
    session_id text NOT NULL,
    created_at double precision NOT NULL,
    tenant text,
    replay_of text
)
WITH (autovacuum_vacuum_scale_factor='0.05', autovacuum_vacuum_cost_delay='0');
CREATE SEQUENCE public.webhookd_deliveries_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.webhookd_deliveries_seq_seq OWNED BY public.webhookd_deliveries.seq;
CREATE TABLE public.webhookd_endpoints (
    name text NOT NULL,
    state text NOT NULL,
    tenant text,
    standing integer NOT NULL,
    due_at double precision,
    backlog bigint NOT NULL,
    leased boolean NOT NULL,
    gateway boolean NOT NULL,
    stopped boolean NOT NULL,
    paused text,
    paused_until double precision
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');
CREATE TABLE public.webhookd_events (
    seq bigint NOT NULL,
    occurred_at double precision NOT NULL,
    source text NOT NULL,
    woken boolean NOT NULL,
    hops integer NOT NULL,
    size integer NOT NULL,
    payload bytea NOT NULL,
    event_id text
)
WITH (autovacuum_vacuum_scale_factor='0.05', autovacuum_vacuum_cost_delay='0');
CREATE SEQUENCE public.webhookd_events_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.webhookd_events_seq_seq OWNED BY public.webhookd_events.seq;
CREATE TABLE public.webhookd_holds (
    seq bigint NOT NULL,
    endpoint text NOT NULL,
    key_id text NOT NULL,
    held_at double precision NOT NULL,
    reason text NOT NULL
);
CREATE TABLE public.webhookd_instance (
    id integer NOT NULL,
    name text NOT NULL,
    awake double precision NOT NULL,
    beat_at double precision NOT NULL,
    flushed_at double precision NOT NULL,
    skips_trimmed bigint,
    oldest_schema text
);
CREATE TABLE public.webhookd_memos (
    key text NOT NULL,
    value text NOT NULL,
    expires_at double precision NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.05', autovacuum_vacuum_cost_delay='0');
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
    directed boolean,
    batch text,
    retry_at double precision,
    past text
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');
CREATE VIEW public.webhookd_needs_this_table_see_include_name AS
 SELECT
   FROM public.webhookd_events,
    public.webhookd_deliveries,
    public.webhookd_queue,
    public.webhookd_attempts
  WHERE false;
CREATE TABLE public.webhookd_rule_states (
    key text NOT NULL,
    rule text NOT NULL,
    deadline double precision,
    saved_at double precision NOT NULL,
    state bytea NOT NULL,
    urgency integer
);
CREATE TABLE public.webhookd_skips (
    seq bigint NOT NULL,
    skipped_at double precision NOT NULL,
    event text NOT NULL,
    session_id text NOT NULL,
    endpoint text,
    reason text NOT NULL,
    tenant text,
    event_id text,
    sealed_id bytea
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
CREATE TABLE public.webhookd_spend (
    kind text NOT NULL,
    day integer NOT NULL,
    key text NOT NULL,
    name bytea NOT NULL,
    cost_usd double precision NOT NULL,
    calls bigint NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    unpriced bigint NOT NULL,
    gaps bigint NOT NULL
);
CREATE TABLE public.webhookd_tallies (
    hour integer NOT NULL,
    endpoint text NOT NULL,
    name text NOT NULL,
    value double precision NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');
CREATE TABLE public.webhookd_tenant_endpoints (
    id text NOT NULL,
    tenant text NOT NULL,
    created_at double precision NOT NULL,
    events text NOT NULL,
    sealed bytea NOT NULL,
    disabled text,
    fingerprint text NOT NULL
);
CREATE TABLE public.webhookd_tokens (
    name text NOT NULL,
    scope text NOT NULL,
    source text,
    digest text NOT NULL,
    session_key text NOT NULL,
    created_at double precision NOT NULL,
    revoked_at double precision
);
CREATE TABLE public.webhookd_unsent (
    seq bigint NOT NULL,
    endpoint text NOT NULL,
    tenant text,
    state text NOT NULL,
    detail text,
    finished_at double precision NOT NULL,
    counts boolean,
    overflow boolean,
    copied boolean
)
WITH (autovacuum_vacuum_scale_factor='0.05', autovacuum_vacuum_cost_delay='0');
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
    seen_at double precision NOT NULL,
    key_ids text
);
ALTER TABLE ONLY public.webhookd_arrivals ALTER COLUMN seq SET DEFAULT nextval('public.webhookd_arrivals_seq_seq'::regclass);
ALTER TABLE ONLY public.webhookd_deliveries ALTER COLUMN seq SET DEFAULT nextval('public.webhookd_deliveries_seq_seq'::regclass);
ALTER TABLE ONLY public.webhookd_events ALTER COLUMN seq SET DEFAULT nextval('public.webhookd_events_seq_seq'::regclass);
ALTER TABLE ONLY public.webhookd_skips ALTER COLUMN seq SET DEFAULT nextval('public.webhookd_skips_seq_seq'::regclass);
ALTER TABLE ONLY public.webhookd_usage ALTER COLUMN seq SET DEFAULT nextval('public.webhookd_usage_seq_seq'::regclass);
INSERT INTO public.webhookd_alerts VALUES (10, 'phone', 'bedc76f20bf9a8fee2eecdf246122b11', 1790000661.6526928, NULL, NULL, NULL);
INSERT INTO public.webhookd_arrivals VALUES (7, 'phone', NULL, NULL, 867, 0);
INSERT INTO public.webhookd_arrivals VALUES (8, 'ci', NULL, 2936185545620668, 878, 0);
INSERT INTO public.webhookd_arrivals VALUES (9, 'ep_00001a0c4506c08ec2099e75548f2a75', 'acme', NULL, 875, 0);
INSERT INTO public.webhookd_attempts VALUES (1, 1, 1790000000.5265613, 0.005569174000356725, 'delivered', 200, NULL, NULL, NULL, '\xff776864fe6763317297624b1fd913c0e971fbfb59701f72bd0a0eb7cd12b22fc0f88117d290a453b1fb496f462d2434e6e496bb779c2eedb6f9219c7c8ac00530e8d0', 1790000000.586282);
INSERT INTO public.webhookd_attempts VALUES (2, 1, 1790000060.8724868, 0.005199172000175167, 'error', 500, 'HTTP 500 Internal Server Error', NULL, 'f5e2467c04054278a41e79969944346f', NULL, NULL);
INSERT INTO public.webhookd_attempts VALUES (3, 1, 1790000060.8724868, 0.005199172000175167, 'error', 500, 'HTTP 500 Internal Server Error', NULL, 'f5e2467c04054278a41e79969944346f', NULL, NULL);
INSERT INTO public.webhookd_attempts VALUES (5, 1, 1790000061.274941, 0.0035847449998982484, 'delivered', 200, NULL, '\x7468616e6b73', NULL, NULL, 1790000061.291786);
INSERT INTO public.webhookd_attempts VALUES (6, 1, 1790000061.338728, 0.0007333309999921767, 'rejected', 400, 'HTTP 400 Bad Request', NULL, NULL, NULL, NULL);
INSERT INTO public.webhookd_attempts VALUES (7, 1, 1790000061.5036998, 0.00231494899981044, 'error', 500, 'HTTP 500 Internal Server Error', NULL, NULL, NULL, NULL);
INSERT INTO public.webhookd_attempts VALUES (9, 1, 1790000061.5735757, 0.0008708310001566133, 'unknown', NULL, 'the worker stopped before it recorded a result; the request may have arrived', NULL, NULL, NULL, NULL);
INSERT INTO public.webhookd_deliveries VALUES (1, 'b3efa73bbbe44f08a21a4d9945696c20', 1, 'ep_00001a0c4506c08ec2099e75548f2a75', 'order.paid', '', 1790000000.192227, 'acme', NULL);
INSERT INTO public.webhookd_deliveries VALUES (2, '7e4f6d3a881d484fa10067fb84acde97', 2, 'digest', 'line', 's', 1790000000.7008119, NULL, NULL);
INSERT INTO public.webhookd_deliveries VALUES (3, 'd4bd9f1471d24f4ea4db0cdfe05e416d', 3, 'digest', 'line', 's', 1790000000.7008119, NULL, NULL);
INSERT INTO public.webhookd_deliveries VALUES (4, '9bf92f410d4b4b5babf4f22790e3d6d3', 4, 'digest', 'line', 's', 1790000061.04197, NULL, NULL);
INSERT INTO public.webhookd_deliveries VALUES (5, 'de1b8979bc6748d3a600396674cb8b38', 5, 'ci', 'ping', 'finished', 1790000061.0471919, NULL, NULL);
INSERT INTO public.webhookd_deliveries VALUES (6, 'e59191e742cc444ca2f5734789d4b6e7', 6, 'ci', 'ping', 'finished', 1790000061.0471919, NULL, NULL);
INSERT INTO public.webhookd_deliveries VALUES (7, '508231ce57a64152a9d2514e0ecc7b33', 7, 'ci', 'ping', 'retrying', 1790000061.4751089, NULL, NULL);
INSERT INTO public.webhookd_deliveries VALUES (8, '3b267597fbb1458ba518ab43953ed34b', 8, 'ci', 'ping', 'retrying', 1790000061.4751089, NULL, NULL);
INSERT INTO public.webhookd_deliveries VALUES (9, '0c5c74f62e114bedac3d10868aec03d7', 9, 'ci', 'ping', 'leased', 1790000061.556491, NULL, NULL);
INSERT INTO public.webhookd_deliveries VALUES (10, '035b719894e44fa2a0644bf3d567ad28', 10, 'phone', 'on_human_input_request', 's', 1790000061.6526928, NULL, NULL);
INSERT INTO public.webhookd_deliveries VALUES (11, '2d736baec18e428da1cf65ae0d03aec7', 11, 'ci', 'ping', 'encrypted', 1790000061.699962, NULL, NULL);
INSERT INTO public.webhookd_deliveries VALUES (12, 'aebcef3117854928a3b46a5f7e0c3a8a', 12, 'ep_00001a0c4506c08ec2099e75548f2a75', 'order.paid', '', 1790000061.735889, 'acme', NULL);
INSERT INTO public.webhookd_deliveries VALUES (13, '1a6c826a5a26429daab10f4ac116b48f', 13, 'ep_00001a0c4515d324719788b1de0da093', 'order.paid', '', 1790000061.7554018, 'other', NULL);
INSERT INTO public.webhookd_endpoints VALUES ('ci', '{"name":"ci","due_at":1790000061.605738,"backlog":2569,"fingerprint":"d5e20c023286f1c","versions":[["d5e20c023286f1c",1798680897.9836612,1790000000.0237782],["d5e20c023286f1c",1798680898.6673608,1790000060.70464]],"followers":[2041957713488868710],"ordering":"session","pace":0.003275,"last_success_at":1790000061.291786,"last_error":"HTTP 500 Internal Server Error","health":{"failures":1,"suspects":[7],"failing_since":1790000061.509753,"down_awake":null,"probes":0,"probe_at":0.0,"untried":false}}', NULL, 2, 1790000061.605738, 2569, false, false, false, NULL, NULL);
INSERT INTO public.webhookd_endpoints VALUES ('phone', '{"name":"phone","fingerprint":"8c016a8f7ef90c4","versions":[["8c016a8f7ef90c4",1798680897.9836612,1790000000.0237782],["8c016a8f7ef90c4",1798680898.6673608,1790000060.70464]],"followers":[2041957713488868710],"ordering":"session"}', NULL, 1, NULL, 0, false, false, false, NULL, NULL);
INSERT INTO public.webhookd_endpoints VALUES ('turns', '{"name":"turns","fingerprint":"eee16f9b19aca5b","versions":[["eee16f9b19aca5b",1798680897.9836612,1790000000.0237782],["eee16f9b19aca5b",1798680898.6673608,1790000060.70464]],"followers":[2041957713488868710],"ordering":"session"}', NULL, 1, NULL, 0, false, false, false, NULL, NULL);
INSERT INTO public.webhookd_endpoints VALUES ('digest', '{"name":"digest","due_at":1790002987.958816,"backlog":2490,"fingerprint":"a5f9ca394767272","versions":[["a5f9ca394767272",1798680897.9836612,1790000000.0237782],["a5f9ca394767272",1798680898.6673608,1790000060.70464]],"followers":[2041957713488868710],"ordering":"endpoint, batches of 3","pace":0.005199,"last_error":"HTTP 500 Internal Server Error","health":{"failures":1,"suspects":[2],"failing_since":1790000060.894706,"down_awake":null,"probes":0,"probe_at":0.0,"untried":false}}', NULL, 2, 1790002987.958816, 2490, false, false, false, NULL, NULL);
INSERT INTO public.webhookd_endpoints VALUES ('ep_00001a0c4506c08ec2099e75548f2a75', '{"name":"ep_00001a0c4506c08ec2099e75548f2a75","tenant":"acme","fingerprint":"bbc4b8cef1ff648b","ordering":"session","rest_until":0.0,"next_start":0.0,"last_success_at":1790000000.586282,"health":{"failures":0,"suspects":[],"failing_since":null,"down_awake":null,"probes":0,"probe_at":0.0,"untried":false}}', 'acme', 1, NULL, 0, false, false, false, NULL, NULL);
INSERT INTO public.webhookd_endpoints VALUES ('ep_00001a0c4515d324719788b1de0da093', '{"name":"ep_00001a0c4515d324719788b1de0da093","tenant":"other","fingerprint":"dc48c19fb20a9343","ordering":"session"}', 'other', 1, NULL, 0, false, false, false, NULL, NULL);
INSERT INTO public.webhookd_events VALUES (1, 1790000000.192227, 'example-host', false, 0, 175, '\xff776864fe6763317297624b4c2064dc58643c7d756bbbb6a680b61ec811a030460884abec767186d765725259da85435a50105b9f4ab202b8402aa767acc9bdef3a2a9f0d9cea31743b67e565292e3b62f7c4c4a40ee12285c6584c37d83c91f5fbc8d0dc273a4049a72c03e77f8ad7d609531dba87132b8ad1b5906ad5883537675bc7f453b1e1d2b12fc658232863a93ec23e78420ed64ead25dd5517d5896f4e129839a12eb8872d302810e579', NULL);
INSERT INTO public.webhookd_events VALUES (2, 1790000000.7008119, 'example-host', false, 0, 130, '\x7b22686f6f6b5f6576656e745f6e616d65223a20226c696e65222c2022746f6f6c5f6e616d65223a206e756c6c2c2022746f6f6c5f696e707574223a206e756c6c2c202273657373696f6e5f6964223a202273222c2022637764223a2022222c202270726f66696c65223a2022222c20226578747261223a207b226e223a20307d7d', NULL);
INSERT INTO public.webhookd_events VALUES (3, 1790000000.7008119, 'example-host', false, 0, 130, '\x7b22686f6f6b5f6576656e745f6e616d65223a20226c696e65222c2022746f6f6c5f6e616d65223a206e756c6c2c2022746f6f6c5f696e707574223a206e756c6c2c202273657373696f6e5f6964223a202273222c2022637764223a2022222c202270726f66696c65223a2022222c20226578747261223a207b226e223a20317d7d', NULL);
INSERT INTO public.webhookd_events VALUES (4, 1790000061.04197, 'example-host', false, 0, 130, '\x7b22686f6f6b5f6576656e745f6e616d65223a20226c696e65222c2022746f6f6c5f6e616d65223a206e756c6c2c2022746f6f6c5f696e707574223a206e756c6c2c202273657373696f6e5f6964223a202273222c2022637764223a2022222c202270726f66696c65223a2022222c20226578747261223a207b226e223a20327d7d', NULL);
INSERT INTO public.webhookd_events VALUES (5, 1790000061.0471919, 'example-host', false, 0, 137, '\x7b22686f6f6b5f6576656e745f6e616d65223a202270696e67222c2022746f6f6c5f6e616d65223a206e756c6c2c2022746f6f6c5f696e707574223a206e756c6c2c202273657373696f6e5f6964223a202266696e6973686564222c2022637764223a2022222c202270726f66696c65223a2022222c20226578747261223a207b226e223a20307d7d', NULL);
INSERT INTO public.webhookd_events VALUES (6, 1790000061.0471919, 'example-host', false, 0, 137, '\x7b22686f6f6b5f6576656e745f6e616d65223a202270696e67222c2022746f6f6c5f6e616d65223a206e756c6c2c2022746f6f6c5f696e707574223a206e756c6c2c202273657373696f6e5f6964223a202266696e6973686564222c2022637764223a2022222c202270726f66696c65223a2022222c20226578747261223a207b226e223a20317d7d', NULL);
INSERT INTO public.webhookd_events VALUES (7, 1790000061.4751089, 'example-host', false, 0, 167, '\x7b22686f6f6b5f6576656e745f6e616d65223a202270696e67222c2022746f6f6c5f6e616d65223a206e756c6c2c2022746f6f6c5f696e707574223a206e756c6c2c202273657373696f6e5f6964223a20227265747279696e67222c2022637764223a2022222c202270726f66696c65223a2022222c20226578747261223a207b226e223a20322c202274657874223a20226e61c3af766520f09f9982205c7530303030227d7d', NULL);
INSERT INTO public.webhookd_events VALUES (8, 1790000061.4751089, 'example-host', false, 0, 167, '\x7b22686f6f6b5f6576656e745f6e616d65223a202270696e67222c2022746f6f6c5f6e616d65223a206e756c6c2c2022746f6f6c5f696e707574223a206e756c6c2c202273657373696f6e5f6964223a20227265747279696e67222c2022637764223a2022222c202270726f66696c65223a2022222c20226578747261223a207b226e223a20332c202274657874223a20226e61c3af766520f09f9982205c7530303030227d7d', NULL);
INSERT INTO public.webhookd_events VALUES (9, 1790000061.556491, 'example-host', false, 0, 135, '\x7b22686f6f6b5f6576656e745f6e616d65223a202270696e67222c2022746f6f6c5f6e616d65223a206e756c6c2c2022746f6f6c5f696e707574223a206e756c6c2c202273657373696f6e5f6964223a20226c6561736564222c2022637764223a2022222c202270726f66696c65223a2022222c20226578747261223a207b226e223a20347d7d', 'remembered');
INSERT INTO public.webhookd_events VALUES (10, 1790000061.6526928, 'example-host', false, 0, 167, '\x7b22686f6f6b5f6576656e745f6e616d65223a20226f6e5f68756d616e5f696e7075745f72657175657374222c2022746f6f6c5f6e616d65223a206e756c6c2c2022746f6f6c5f696e707574223a206e756c6c2c202273657373696f6e5f6964223a202273222c2022637764223a2022222c202270726f66696c65223a2022222c20226578747261223a207b226e223a20352c2022726571756573745f6964223a202272227d7d', NULL);
INSERT INTO public.webhookd_events VALUES (11, 1790000061.699962, 'example-host', false, 0, 178, '\xff776864fe6763317297624be8ce43cb14a809785549b5ed4db2394b4dafc17ab166633b51d8166184596bf8e92e43a69f8463b3b1468ff55aa55e60f18f9a656959f12f67f21e7b31df6297e9028f014f30c47ed2691f85f20e96b84063a5eac413b872bb8a989969f55645cd6100f8ec5629f1f67213f49da8d5b62282baa67d3d84ddd7588750b3c8507552035dc495e07c468fea60aa7d2f0f035f194e9da834b31d0a0444a7e3aa5da7d1d71c6b65ed', NULL);
INSERT INTO public.webhookd_events VALUES (12, 1790000061.735889, 'example-host', false, 0, 175, '\xff776864fe6763317297624b82bf4a08d6ecd9947dff12bc5d7249724e89c931addf58c023e0406cf2b6ea1b8b40471b1a59b5358003421371cff285049d086772885ff44837b32bcd87f1807092e706cf1da3f6a6dbbbb42df2b80c204923a5b6ab4ce4ede4e1ca5dd2c18aabcf7b5f8b3d244eb49b20d9d5e28b1fdf1d83caf9a86ca3e314a8584a9cd81d8fbfbc64abb9373c8c92e92f66da659236dafe1851a345f54e894c2f4d916f008aa4a0', NULL);
INSERT INTO public.webhookd_events VALUES (13, 1790000061.7554018, 'example-host', false, 0, 175, '\xff776864fe6763317297624b52756ac55cf25eba42cb25a6a0ab31e0d24b797b0e471cd368b573f4950232d79fe54d46f1d96626c84bf07aed67f0c718224278e9a5dd4f3efee5c0d9ea6bd2bd94b4eb0bbe0cc78576d6d692c21592654f4208adf4dddc7a70f9bf8aea76d9276ea96efcf711ba22b35d203fb474466965e303f9fcf5a114a5dbe78bcedf99cbae2410a1a84f0edbfa6dac9b7903db74c3b051e2b83e768c9a2ed9f671004a39cd0f', NULL);
INSERT INTO public.webhookd_instance VALUES (1, 'stored', 30.39894390106201, 1790000061.1571958, 0, NULL, '0007');
INSERT INTO public.webhookd_memos VALUES ('154fcef195b12545104e003ac96cb823', '7725275625369663713/00000001', 4943600000.181646);
INSERT INTO public.webhookd_memos VALUES ('80a5147fe7872305db2a98f3017ca348', '', 1790000600.192227);
INSERT INTO public.webhookd_memos VALUES ('e8c1ba0385171bdf0c88574a9dc040bb', '{"in_force":"abc2dbe6889f4f5","versions":[["abc2dbe6889f4f5",1798680897.9836612,1790000000.0237782]],"workers":{"2392450820927842750":["abc2dbe6889f4f5",1798680897.9836612,1790000000.0237782]}}', 4943600000.457593);
INSERT INTO public.webhookd_memos VALUES ('24f11b5ddb3c12cdf08381c28ee5f6a5', '', 1790000600.7008119);
INSERT INTO public.webhookd_memos VALUES ('7aa8ca3b84572c1937c048b5c9fe7a84', '', 1790000661.04197);
INSERT INTO public.webhookd_memos VALUES ('090474e6b1f95502a9bd6b4175786186', '', 1790000661.0471919);
INSERT INTO public.webhookd_memos VALUES ('66657786a3794dfda1cb5a7168174226', '', 1790000661.4751089);
INSERT INTO public.webhookd_memos VALUES ('82d10bba82e6aefd1901580300e90527', '', 1790000661.556491);
INSERT INTO public.webhookd_memos VALUES ('142949210865be2d0c3e0da5ac0f7a4f', 'e95a301464a565820fc4dd37efb0b831', 1790604861.556491);
INSERT INTO public.webhookd_memos VALUES ('6bb319955ee06876991c07bad363c692', '', 1790000661.6526928);
INSERT INTO public.webhookd_memos VALUES ('2343366e9139c951d58d98a247eae1ed', '', 1790000661.674587);
INSERT INTO public.webhookd_memos VALUES ('a29021f897826b1331fed98914e0d06f', '', 1790000661.699962);
INSERT INTO public.webhookd_memos VALUES ('cfe58270324a532d43f7a481f23e279e', '', 1790000661.705103);
INSERT INTO public.webhookd_memos VALUES ('20499af6a833d3ef656c45ff224c21b4', '', 1790000661.7166839);
INSERT INTO public.webhookd_memos VALUES ('2f5d99bf0aab23b76be5294d595a094f', '', 1790000661.735889);
INSERT INTO public.webhookd_memos VALUES ('e0ceebf86393a4ff9a27ddee3d80b5dd', '', 1790000661.7554018);
INSERT INTO public.webhookd_memos VALUES ('64703e49beb27dc9c0d8abf656d9363b94e14a4e1f02a56d5e139404b055546c', 'acme', 1790086461.759259);
INSERT INTO public.webhookd_queue VALUES (2, 'digest', 1, 1790002987.958816, 0, 34057631738564387, 130, 1790000000.7008119, 15.277967929840088, NULL, 'f5e2467c04054278a41e79969944346f', 1790002987.958816, '{"attempts":1,"last_answer":500,"trouble":{"tries":1,"failed_at":1790000060.894706,"failing_awake":30.136454105377197,"blocking_since":1790000060.894706}}');
INSERT INTO public.webhookd_queue VALUES (3, 'digest', 2, NULL, 0, 34057631738564387, 130, 1790000000.7008119, 15.277967929840088, NULL, 'f5e2467c04054278a41e79969944346f', NULL, '{"attempts":1,"last_answer":500,"trouble":{"tries":1,"failed_at":1790000060.894706,"failing_awake":30.136454105377197,"blocking_since":1790000060.894706}}');
INSERT INTO public.webhookd_queue VALUES (4, 'digest', 2, NULL, 0, 34057631738564387, 130, 1790000061.04197, 30.28371810913086, NULL, NULL, NULL, NULL);
INSERT INTO public.webhookd_queue VALUES (8, 'ci', 2, NULL, 24183878656063381, 24183878656063381, 167, 1790000061.4751089, 30.716856956481934, NULL, NULL, NULL, NULL);
INSERT INTO public.webhookd_queue VALUES (7, 'ci', 1, 1790000361.509753, 24183878656063381, 24183878656063381, 167, 1790000061.4751089, 30.716856956481934, NULL, NULL, 1790000361.509753, '{"attempts":1,"last_answer":500,"trouble":{"tries":1,"failed_at":1790000061.509753,"failing_awake":30.751501083374023,"blocking_since":1790000061.509753}}');
INSERT INTO public.webhookd_queue VALUES (9, 'ci', 1, 1, 40219730416014779, 40219730416014779, 135, 1790000061.556491, 30.79823899269104, NULL, NULL, NULL, '{"attempts":1,"uncertain":true}');
INSERT INTO public.webhookd_queue VALUES (10, 'phone', 4, NULL, NULL, NULL, 167, 1790000061.6526928, 30.89444088935852, NULL, NULL, NULL, NULL);
INSERT INTO public.webhookd_queue VALUES (11, 'ci', 2, NULL, 2936185545620668, 2936185545620668, 178, 1790000061.699962, 30.941709995269775, NULL, NULL, NULL, NULL);
INSERT INTO public.webhookd_queue VALUES (12, 'ep_00001a0c4506c08ec2099e75548f2a75', 1, 1, NULL, 0, 175, 1790000061.735889, 30.97763705253601, NULL, NULL, NULL, NULL);
INSERT INTO public.webhookd_rule_states VALUES ('9ae801b0ba37f13922887f7301cf8db5', 'sessions', 1790086461.6526928, 1790000061.6526928, '\xde0010a36b6579c4084e1c133bcd7a18eba26964a173a6736f75726365ac6578616d706c652d686f7374a868656172645f6174cb41daac4eef69c5b8a3637764c0a770726f66696c65c0a8706c6174666f726dc0a36a6f62c0a5776f6b656ec2a4686f707300a6706172656e74c0a57475726e7390a562696c6c7380a6706572696f64c0a7636c6f73696e67c2a47365656ec400', NULL);
INSERT INTO public.webhookd_rule_states VALUES ('bedc76f20bf9a8fee2eecdf246122b11', 'prompt', 1790604861.6526928, 1790000061.6526928, '\x88a9666f726765745f6174cb41daae9d8f69c5b8a76f7574636f6d65c0a6616c6572747380a861736b65645f6174cb0000000000000000a4626f6479c400a6736f75726365c0a5776f6b656ec2a4686f707300', NULL);
INSERT INTO public.webhookd_rule_states VALUES ('ad583d61682f171ba7f81b038ee92698', 'sessions', 1790000661.7166839, 1790000061.7166839, '\xff776864fe6763317297624b910951cf8192a61d3307cb9bf0494809277c291096649bd8088c53c4952df457f13bf41a0c7c1f92e4807825c0ece7650e1cfeab2d92d751c605d1a3d410db72eaa4b46034ca9b2661ed4b863d17ab08b8f2e2419d56570c1b49576bec3c648dc5df3c042c454b4f8b2ee0ca89998f36c445ebfea74355243b2c4beaa11d23a9ec126aef1c8bb76ceff69799ae88e7bb63dfb90a25b74f915909d01b81641c8a4d8984217acd761d92898d9cfb41ea854fcd99b64c4c1434d69044f8e4840a947e686a05d52277907bddaec78c07c6f50a12b7af3835361d7aabafa5d0e888f454bc028f8ae1423ecc0db07f30d05c72d00eab134550397ae056cfe5de5be1413e7bbc0910ed2ab2d8df8ad6c4e86c6bfd5584880236dd323c53ac7edff8dfee83622c6afa752b6079347b7f482cd2a079ff1365381c5644506bcb152d0d408b345fcd567efd4e896a5bda2954b190043692c7b8089290cee591d7f132289785b63cbbb78a2ee2f849843d10e00a558a36a357a43272b066741ed5728fa4b295bf9db244e9249cc4b28994660d9f7408976807b6cf5441cd8f9e7b1baae81f4af4d130d8fcc51288dc8e8eb5252172bcb66972fafa4a3f5677600d0289781d18da7152040994a7e9e1a931dad4bc2b4201ac9bca97675f0081269a6da57e9e5de0a0215fa518867b0aacebf10bdb69b71a0062698ad5a63430601ce4171215e423033631fbe5d9e6f070a3269aab8ab03a92dc9b727c45cab08d0802d599731fd5e8385cf5dc7d1fb9280165b042ce2aa96d39f5241cf5dadc7f86c25f1ed13ee382c8ea4a27d472f69e4b6393eb808e2e9811da1904a371c2b6d5f998b07ad933445608b975b92be5f7827eec3909efeb57c1dd36c4f071184d618c2583c4f88b2194a2ac9496a8353ea590b3e4c25e17c3757f8425a64c3c1575c96166b71cc2a13f60802408f27c4ac788d1e5710f3556a86619e5b3c805b8c4be939dddf265ebc02bb156d1a5a8886af1975ce19b26328bde6f73c528a084cd856ea9c09d7015e16e16b848d589aa7d3d1e1ec20164d554f9404cc7f4eb1797b61949907145762b8ac090a96e0883e26c09f2944d9d22ba926eb944cb5ab42e51c89afd1bef12acf38c9d1d6ad83d04', 2);
INSERT INTO public.webhookd_skips VALUES (1, 1790000061.674587, 'unwanted', 's', NULL, 'no endpoint subscribes to this event', NULL, NULL, NULL);
INSERT INTO public.webhookd_sources VALUES ('api', 1790000061.04197);
INSERT INTO public.webhookd_spend VALUES ('model', 20717, '3d044cb869c2217a532e0d880abe722d', '\xff776864fe6763317297624b64e2c32ba0e9591a89705c0f3705ee16d8b8524ed6ed3242d4617dbaf8a8c5f5a4c9c46d045d5817', 0, 1, 1000, 20, 1, 0);
INSERT INTO public.webhookd_spend VALUES ('job', 20717, 'f1c38deb72c852a8f6f671d412d5193d', '\xff776864fe6763317297624b3bf4e61682bb2a3e37ef4a7480bc3ac6d2c7b53ebb4f0814b73a8ab3', 0, 1, 1000, 20, 1, 0);
INSERT INTO public.webhookd_spend VALUES ('machine', 20717, '75e4f1a7382f4cc4901195f9414281c0', '\xff776864fe6763317297624be2a3c0c8a71c5740c80d1757e8df640d0de0aac29d52816e63c6d68326e1c218af19c46a69f9d342', 0, 1, 1000, 20, 1, 0);
INSERT INTO public.webhookd_spend VALUES ('day', 20717, '1c597474f30d71e0246db2a744462f7c', '\xff776864fe6763317297624b4ea0abcbd8e52b9a338aab86ab9917dcd69ee585aa590f3a1d1043f4', 0, 1, 1000, 20, 1, 0);
INSERT INTO public.webhookd_tallies VALUES (497222, 'ep_00001a0c4506c08ec2099e75548f2a75', 'ended:delivered', 1);
INSERT INTO public.webhookd_tallies VALUES (497222, 'ep_00001a0c4506c08ec2099e75548f2a75', 'attempt:delivered', 1);
INSERT INTO public.webhookd_tallies VALUES (0, 'digest', 'attempt:error', 2);
INSERT INTO public.webhookd_tallies VALUES (0, 'digest', 'duration:1', 1);
INSERT INTO public.webhookd_tallies VALUES (0, 'digest', 'duration:sum', 0.005199172000175167);
INSERT INTO public.webhookd_tallies VALUES (497222, 'digest', 'attempt:error', 2);
INSERT INTO public.webhookd_tallies VALUES (0, 'ci', 'ended:delivered', 1);
INSERT INTO public.webhookd_tallies VALUES (0, 'ci', 'attempt:delivered', 1);
INSERT INTO public.webhookd_tallies VALUES (0, 'ci', 'latency:3', 1);
INSERT INTO public.webhookd_tallies VALUES (0, 'ci', 'latency:sum', 0.23133397102355957);
INSERT INTO public.webhookd_tallies VALUES (497222, 'ci', 'ended:delivered', 1);
INSERT INTO public.webhookd_tallies VALUES (497222, 'ci', 'attempt:delivered', 1);
INSERT INTO public.webhookd_tallies VALUES (0, 'ci', 'ended:failed', 1);
INSERT INTO public.webhookd_tallies VALUES (0, 'ci', 'attempt:rejected', 1);
INSERT INTO public.webhookd_tallies VALUES (497222, 'ci', 'ended:failed', 1);
INSERT INTO public.webhookd_tallies VALUES (497222, 'ci', 'attempt:rejected', 1);
INSERT INTO public.webhookd_tallies VALUES (0, 'ci', 'attempt:error', 1);
INSERT INTO public.webhookd_tallies VALUES (497222, 'ci', 'attempt:error', 1);
INSERT INTO public.webhookd_tallies VALUES (0, 'ci', 'attempt:unknown', 1);
INSERT INTO public.webhookd_tallies VALUES (0, 'ci', 'duration:0', 4);
INSERT INTO public.webhookd_tallies VALUES (0, 'ci', 'duration:sum', 0.007503855999857478);
INSERT INTO public.webhookd_tallies VALUES (497222, 'ci', 'attempt:unknown', 1);
INSERT INTO public.webhookd_tenant_endpoints VALUES ('ep_00001a0c4506c08ec2099e75548f2a75', 'acme', 1790000000.0088267, '["order.*"]', '\xff776864fe6763317297624b39ddc14aa96de2d5632e83852daa362885f92b5a7fe47428fc572cae282edaf61a4f6919e2ae2df107ed6238f98694d385b8a854e04ad8b65bd00989a1fc705bf44f1878378c1ff031b4237ce7854ebb6fc6d89b2bce37d4589f2bdc49930b823e78cec747069f7a2e6ed5c64dda937316d1f39adf49da2fcd45bffee0490e644b425214b796d148d65941c0f1339aacf869f84417f7b74bbe266b271aa44e40d9c8bb940aa8c3fc9d51cfb50851a265cb4f0d755c239a39d223529e50e8c90c54242016fc47e08d003653620d635abb226be34e67ed81def3b71db6c01750d729e8865836a1ebe18ee8cc3b569452cef9257aad085bf70da5b6756c54d97f6a2b636ec44906c4e107ac34a9d10d57e501dd3bf5283689506d902656bd43b6c28de50c49c5d0ecb68c97ae31adf5d00c0b2da2a7b107a8cd1318e81dc4b658836983c6d75097083a1a981da64993bb3b98eee06c9bcec72bd6f750bf2e9ee02a28ae0bf4611eeb8c45a9ab5e84c6cd2f9e35d5886ea2f3b532e0c4', NULL, 'bbc4b8cef1ff648b');
INSERT INTO public.webhookd_tenant_endpoints VALUES ('ep_00001a0c4515d324719788b1de0da093', 'other', 1790000061.7464144, '["*"]', '\xff776864fe6763317297624be846d710f2ab42df073deb0f80b2c0fd6cc2dafa9ebf42aa6846be616c8a8953b2c9a666f8f155f769bc11666d081d09bb7d9366ea09876bd2a61c8719f6dd83b6c40fd4446b0f693df435b15021ac89cedce026e78a5134bd0f3c4d69f1b46eff4ee7cd120fefebc497dd9e30ed0958788aa00ce132c37dc26738', 'disabled by hand', 'dc48c19fb20a9343');
INSERT INTO public.webhookd_tokens VALUES ('lost', 'admin', NULL, '836cfaf9ccbeac922f45e45f95b50775ac17e0a8d4e8e25c19b4d96e68892b70', '18de7560600aa12a9675e5d3111224ba35c98a9aa34b2353966e2f9ae4164656', 1790000061.7601793, 1790000061.7663817);
INSERT INTO public.webhookd_tokens VALUES ('laptop', 'ingest', 'laptop', '006f90061b7e6d2f1ecbeb471f945710e6115bb45bdbcb070f9c80559bec3024', '91c61ed5b4d8db8a741574dd6f096922db4a4dd7c4e0fe7846ca6f5ecde825c2', 1790000061.7682996, NULL);
INSERT INTO public.webhookd_unsent VALUES (6, 'ci', NULL, 'failed', 'HTTP 400 Bad Request', 1790000061.392412, true, NULL, NULL);
INSERT INTO public.webhookd_unsent VALUES (13, 'ep_00001a0c4515d324719788b1de0da093', 'other', 'failed', 'the endpoint was disabled by hand', 1790000061.7554018, true, false, NULL);
INSERT INTO public.webhookd_usage VALUES (1, 875);
INSERT INTO public.webhookd_usage VALUES (2, 67);
INSERT INTO public.webhookd_usage VALUES (3, 1660);
INSERT INTO public.webhookd_usage VALUES (4, 60);
INSERT INTO public.webhookd_usage VALUES (5, 830);
INSERT INTO public.webhookd_usage VALUES (6, 1674);
INSERT INTO public.webhookd_usage VALUES (7, 6);
INSERT INTO public.webhookd_usage VALUES (8, 20);
INSERT INTO public.webhookd_usage VALUES (9, 1734);
INSERT INTO public.webhookd_usage VALUES (10, 30);
INSERT INTO public.webhookd_usage VALUES (11, 835);
INSERT INTO public.webhookd_usage VALUES (12, 76);
INSERT INTO public.webhookd_usage VALUES (13, 867);
INSERT INTO public.webhookd_usage VALUES (14, 878);
INSERT INTO public.webhookd_usage VALUES (15, 875);
INSERT INTO public.webhookd_usage VALUES (16, 875);
INSERT INTO public.webhookd_version VALUES ('0007');
SELECT pg_catalog.setval('public.webhookd_arrivals_seq_seq', 9, true);
SELECT pg_catalog.setval('public.webhookd_deliveries_seq_seq', 13, true);
SELECT pg_catalog.setval('public.webhookd_events_seq_seq', 13, true);
SELECT pg_catalog.setval('public.webhookd_skips_seq_seq', 1, true);
SELECT pg_catalog.setval('public.webhookd_usage_seq_seq', 16, true);
ALTER TABLE ONLY public.webhookd_alerts
    ADD CONSTRAINT webhookd_alerts_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.webhookd_arrivals
    ADD CONSTRAINT webhookd_arrivals_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.webhookd_attempts
    ADD CONSTRAINT webhookd_attempts_pkey PRIMARY KEY (delivery_seq, number);
ALTER TABLE ONLY public.webhookd_deliveries
    ADD CONSTRAINT webhookd_deliveries_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.webhookd_endpoints
    ADD CONSTRAINT webhookd_endpoints_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.webhookd_events
    ADD CONSTRAINT webhookd_events_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.webhookd_holds
    ADD CONSTRAINT webhookd_holds_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.webhookd_instance
    ADD CONSTRAINT webhookd_instance_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.webhookd_memos
    ADD CONSTRAINT webhookd_memos_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.webhookd_queue
    ADD CONSTRAINT webhookd_queue_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.webhookd_rule_states
    ADD CONSTRAINT webhookd_rule_states_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.webhookd_skips
    ADD CONSTRAINT webhookd_skips_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.webhookd_sources
    ADD CONSTRAINT webhookd_sources_pkey PRIMARY KEY (via);
ALTER TABLE ONLY public.webhookd_spend
    ADD CONSTRAINT webhookd_spend_pkey PRIMARY KEY (kind, day, key);
ALTER TABLE ONLY public.webhookd_tallies
    ADD CONSTRAINT webhookd_tallies_pkey PRIMARY KEY (hour, endpoint, name);
ALTER TABLE ONLY public.webhookd_tenant_endpoints
    ADD CONSTRAINT webhookd_tenant_endpoints_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.webhookd_tokens
    ADD CONSTRAINT webhookd_tokens_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.webhookd_unsent
    ADD CONSTRAINT webhookd_unsent_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.webhookd_usage
    ADD CONSTRAINT webhookd_usage_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.webhookd_version
    ADD CONSTRAINT webhookd_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.webhookd_workers
    ADD CONSTRAINT webhookd_workers_pkey PRIMARY KEY (id);
CREATE INDEX webhookd_alerts_prompt ON public.webhookd_alerts USING btree (prompt);
CREATE INDEX webhookd_alerts_timer ON public.webhookd_alerts USING btree (timer) WHERE (timer IS NOT NULL);
CREATE INDEX webhookd_attempts_delivered ON public.webhookd_attempts USING btree (delivered_at) WHERE (delivered_at IS NOT NULL);
CREATE INDEX webhookd_deliveries_created ON public.webhookd_deliveries USING btree (created_at);
CREATE INDEX webhookd_deliveries_endpoint ON public.webhookd_deliveries USING btree (endpoint, seq);
CREATE INDEX webhookd_deliveries_event ON public.webhookd_deliveries USING btree (event, seq, endpoint);
CREATE INDEX webhookd_deliveries_event_seq ON public.webhookd_deliveries USING btree (event_seq);
CREATE UNIQUE INDEX webhookd_deliveries_id ON public.webhookd_deliveries USING btree (id);
CREATE INDEX webhookd_deliveries_session ON public.webhookd_deliveries USING btree (session_id, seq);
CREATE INDEX webhookd_deliveries_tenant ON public.webhookd_deliveries USING btree (tenant, seq, event, session_id) WHERE (tenant IS NOT NULL);
CREATE INDEX webhookd_endpoints_due ON public.webhookd_endpoints USING btree (standing, due_at) WHERE (due_at IS NOT NULL);
CREATE INDEX webhookd_endpoints_paused ON public.webhookd_endpoints USING btree (paused_until) WHERE (paused IS NOT NULL);
CREATE INDEX webhookd_endpoints_tenant ON public.webhookd_endpoints USING btree (tenant, name);
CREATE INDEX webhookd_events_event_id ON public.webhookd_events USING btree (event_id) WHERE (event_id IS NOT NULL);
CREATE INDEX webhookd_holds_endpoint ON public.webhookd_holds USING btree (endpoint, held_at);
CREATE INDEX webhookd_holds_key ON public.webhookd_holds USING btree (key_id, endpoint, seq);
CREATE INDEX webhookd_memos_expiry ON public.webhookd_memos USING btree (expires_at);
CREATE INDEX webhookd_queue_batch ON public.webhookd_queue USING btree (batch) WHERE (batch IS NOT NULL);
CREATE INDEX webhookd_queue_due ON public.webhookd_queue USING btree (endpoint, due_at, seq) WHERE (due_at IS NOT NULL);
CREATE INDEX webhookd_queue_endpoint ON public.webhookd_queue USING btree (endpoint, seq);
CREATE INDEX webhookd_queue_lane ON public.webhookd_queue USING btree (endpoint, lane, phase, seq) WHERE (lane IS NOT NULL);
CREATE INDEX webhookd_rule_states_deadline ON public.webhookd_rule_states USING btree (deadline);
CREATE INDEX webhookd_rule_states_saved ON public.webhookd_rule_states USING btree (rule, saved_at);
CREATE INDEX webhookd_rule_states_urgent ON public.webhookd_rule_states USING btree (urgency, saved_at) WHERE (urgency IS NOT NULL);
CREATE INDEX webhookd_tenant_endpoints_disabled ON public.webhookd_tenant_endpoints USING btree (id) WHERE (disabled IS NOT NULL);
CREATE INDEX webhookd_tenant_endpoints_tenant ON public.webhookd_tenant_endpoints USING btree (tenant, id);
CREATE UNIQUE INDEX webhookd_tokens_digest ON public.webhookd_tokens USING btree (digest);
CREATE INDEX webhookd_unsent_counts ON public.webhookd_unsent USING btree (endpoint, state, finished_at) WHERE (counts IS NOT NULL);
CREATE INDEX webhookd_unsent_endpoint ON public.webhookd_unsent USING btree (endpoint, state, seq);
CREATE INDEX webhookd_unsent_finished ON public.webhookd_unsent USING btree (state, finished_at);
CREATE INDEX webhookd_unsent_overflow ON public.webhookd_unsent USING btree (seq) WHERE (overflow IS NOT NULL);
CREATE INDEX webhookd_unsent_state ON public.webhookd_unsent USING btree (state, seq);
CREATE INDEX webhookd_unsent_tenant ON public.webhookd_unsent USING btree (tenant, state, seq) WHERE (tenant IS NOT NULL);
