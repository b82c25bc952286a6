-- The tables as the migrations leave them. Functions, views and triggers are in sql/. This is for
-- reading: to change a table, add a migration, and run scripts/prepare-sql, which writes this file.

CREATE SCHEMA towline;

CREATE TYPE towline.definition_row AS (
	place text,
	relation text,
	fields jsonb,
	implied jsonb
);

CREATE DOMAIN towline.env_name AS text COLLATE pg_catalog."C";

CREATE DOMAIN towline.id AS text COLLATE pg_catalog."C"
	CONSTRAINT id_is_1_to_63_letters_digits_dashes_underscores CHECK ((VALUE ~ '^[A-Za-z0-9]([A-Za-z0-9_-]{0,61}[A-Za-z0-9])?$'::text));

CREATE DOMAIN towline.image AS text
	CONSTRAINT image_has_no_spaces CHECK (((VALUE ~ '^[!-~]+$'::text) AND (length(VALUE) <= 512)));

CREATE DOMAIN towline.label_key AS text
	CONSTRAINT key_is_a_label_key CHECK ((VALUE ~ '^([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?$'::text));

CREATE DOMAIN towline.label_value AS text
	CONSTRAINT value_is_a_label_value CHECK ((VALUE ~ '^([A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?)?$'::text));

CREATE DOMAIN towline.mebibytes AS integer
	CONSTRAINT memory_is_1_to_16777216 CHECK (((VALUE >= 1) AND (VALUE <= 16777216)));

CREATE TYPE towline.milestone AS ENUM (
    'queued',
    'arrived',
    'checked',
    'migrating',
    'migrated',
    'replacing',
    'tried',
    'serving',
    'released'
);

CREATE DOMAIN towline.millicores AS integer
	CONSTRAINT cpu_is_1_to_1000000 CHECK (((VALUE >= 1) AND (VALUE <= 1000000)));

CREATE DOMAIN towline.mount_path AS text COLLATE pg_catalog."C"
	CONSTRAINT path_is_absolute_and_plain CHECK (((VALUE ~ '^(/[^/:[:cntrl:]]+)+$'::text) AND (VALUE !~ '/\.\.?(/|$)'::text) AND (octet_length(VALUE) <= 1024)));

CREATE DOMAIN towline.object_name AS text
	CONSTRAINT name_is_a_kubernetes_name CHECK ((VALUE ~ '^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$'::text));

CREATE DOMAIN towline.port AS integer
	CONSTRAINT port_is_1_to_65535 CHECK (((VALUE >= 1) AND (VALUE <= 65535)));

CREATE DOMAIN towline.seconds AS integer
	CONSTRAINT seconds_are_0_to_86400 CHECK (((VALUE >= 0) AND (VALUE <= 86400)));

CREATE DOMAIN towline.secret_key AS jsonb
	CONSTRAINT from_secret_has_a_name_and_a_key CHECK (((VALUE IS NULL) OR (((jsonb_typeof((VALUE -> 'name'::text)) = 'string'::text) AND (jsonb_typeof((VALUE -> 'key'::text)) = 'string'::text)) IS TRUE)));

CREATE DOMAIN towline.text_map AS jsonb
	CONSTRAINT map_is_an_object_of_strings CHECK (((jsonb_typeof(VALUE) = 'object'::text) AND (NOT (VALUE @? 'strict $.*?(@.type() != "string")'::jsonpath))));

CREATE DOMAIN towline.user_name AS text;

CREATE DOMAIN towline.words AS text[]
	CONSTRAINT words_are_a_list_without_nulls CHECK (((COALESCE(array_ndims(VALUE), 1) = 1) AND (array_position(VALUE, NULL::text) IS NULL)));

CREATE TABLE towline.tasks (
    id text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    type text NOT NULL,
    scope text NOT NULL,
    service_id text COLLATE pg_catalog."C",
    tenant_id text COLLATE pg_catalog."C",
    group_id text COLLATE pg_catalog."C",
    retry_of text,
    event_id text,
    username text,
    body jsonb NOT NULL,
    password text,
    digest text NOT NULL,
    reply_to text,
    correlation_id text,
    traceparent text,
    state text DEFAULT 'queued'::text NOT NULL,
    code text,
    message text,
    release integer,
    rolled_back_to integer,
    runnable_at timestamp with time zone,
    cancel_requested boolean DEFAULT false NOT NULL,
    worker_id text,
    lease integer DEFAULT 0 NOT NULL,
    lease_until timestamp with time zone,
    errors integer DEFAULT 0 NOT NULL,
    lapses integer[] DEFAULT '{}'::integer[] NOT NULL,
    decision jsonb,
    waited_ms bigint DEFAULT 0 NOT NULL,
    created_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    started_at timestamp with time zone,
    finished_at timestamp with time zone,
    precedence text,
    yields boolean,
    parked_at_ms bigint,
    is_aside boolean DEFAULT false NOT NULL,
    gives_up_at timestamp with time zone,
    token integer,
    postponed_for text,
    is_cancelled_by_restore boolean DEFAULT false NOT NULL,
    notes text[] DEFAULT '{}'::text[] NOT NULL,
    queued_for jsonb,
    keeps_definition boolean DEFAULT false NOT NULL,
    lets_dependants_go boolean DEFAULT false NOT NULL,
    phase text,
    cohort_id text COLLATE pg_catalog."C",
    cluster_number integer DEFAULT 1,
    runs_in integer DEFAULT 1 NOT NULL,
    CONSTRAINT finished_means_an_outcome CHECK (((finished_at IS NULL) = (state = ANY (ARRAY['queued'::text, 'running'::text])))),
    CONSTRAINT tasks_scope_check CHECK ((scope = ANY (ARRAY['service'::text, 'tenant'::text, 'group'::text]))),
    CONSTRAINT tasks_state_check CHECK ((state = ANY (ARRAY['queued'::text, 'running'::text, 'succeeded'::text, 'skipped'::text, 'failed'::text, 'timed_out'::text, 'superseded'::text, 'cancelled'::text, 'rejected'::text])))
)
WITH (fillfactor='85', autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='20000');
ALTER TABLE ONLY towline.tasks ALTER COLUMN body SET STORAGE EXTERNAL;

COMMENT ON TABLE towline.tasks IS 'Every task and its outcome. Read it freely; write it only through towline.enqueue().';

COMMENT ON COLUMN towline.tasks.seq IS 'The order in which intake received the tasks.';

COMMENT ON COLUMN towline.tasks.password IS 'A registry password, until the task ends.';

COMMENT ON COLUMN towline.tasks.message IS 'The outcome, or before that the latest progress.';

COMMENT ON COLUMN towline.tasks.runnable_at IS 'Null while the task is behind another; in the future during a backoff.';

COMMENT ON COLUMN towline.tasks.lease IS 'Counts claims. Only the holder of the latest may write.';

COMMENT ON COLUMN towline.tasks.errors IS 'Attempts that ended in a passing error.';

COMMENT ON COLUMN towline.tasks.lapses IS 'Leases that ran out, and whose holder has not come back.';

COMMENT ON COLUMN towline.tasks.decision IS 'The task''s program, or between two programs what it carries over, so that a later attempt goes on from there.';

COMMENT ON COLUMN towline.tasks.precedence IS 'When it ends the waiting of the tasks before it: always, if_unused, if_valid, if_different, or null for never.';

COMMENT ON COLUMN towline.tasks.yields IS 'Whether a task behind it can end its waiting.';

COMMENT ON COLUMN towline.tasks.parked_at_ms IS 'While it waits without a slot: its worker''s clock when waited_ms was saved.';

COMMENT ON COLUMN towline.tasks.is_aside IS 'It has left its line, so no task waits for it.';

COMMENT ON COLUMN towline.tasks.gives_up_at IS 'The deadline of the wait that its latest progress was about.';

COMMENT ON COLUMN towline.tasks.is_cancelled_by_restore IS 'A restore has brought it back. The comparison with its cluster ends it.';

COMMENT ON COLUMN towline.tasks.notes IS 'Remarks beside the message, such as the keys of its body that were ignored.';

COMMENT ON COLUMN towline.tasks.queued_for IS 'The mark of its service''s definition when it was queued.';

COMMENT ON COLUMN towline.tasks.lets_dependants_go IS 'The members that come after it need not wait for its success, unless it has failed.';

COMMENT ON COLUMN towline.tasks.cluster_number IS 'Null if its tenant is unknown, or its members are in several.';

COMMENT ON COLUMN towline.tasks.runs_in IS 'The number of the cluster whose workers may claim it.';

CREATE TABLE towline.service_states (
    service_id text NOT NULL COLLATE pg_catalog."C",
    tenant_id text COLLATE pg_catalog."C",
    namespace text,
    open boolean NOT NULL,
    release integer,
    last_release integer DEFAULT 0 NOT NULL,
    collected boolean DEFAULT false NOT NULL,
    writes jsonb DEFAULT '[]'::jsonb NOT NULL,
    cleared_at timestamp with time zone DEFAULT now() NOT NULL,
    stable integer,
    doubted_after text,
    prepared_template text,
    last_run_failed boolean DEFAULT false NOT NULL,
    candidate text,
    withdrawn jsonb DEFAULT '[]'::jsonb NOT NULL,
    sound_paths jsonb DEFAULT '[]'::jsonb NOT NULL,
    resumes boolean DEFAULT false NOT NULL,
    cluster_number integer,
    CONSTRAINT candidate_has_a_purpose CHECK ((candidate = ANY (ARRAY['upgrade'::text, 'canary_step'::text, 'promotion'::text, 'way_back'::text]))),
    CONSTRAINT candidate_has_a_stable_release CHECK (((candidate IS NULL) = (stable IS NULL))),
    CONSTRAINT doubted_after_names_a_disaster CHECK ((doubted_after = ANY (ARRAY['restore'::text, 'replacement'::text])))
);

COMMENT ON TABLE towline.service_states IS 'Whether a service is open, and which release it has.';

COMMENT ON COLUMN towline.service_states.namespace IS 'Where its objects are. Null once a clean-up task has removed them all.';

COMMENT ON COLUMN towline.service_states.collected IS 'Removed by service_gc or delete_tenant, and not started since.';

COMMENT ON COLUMN towline.service_states.writes IS 'The uid, version and fingerprint that each object had when last written.';

COMMENT ON COLUMN towline.service_states.cleared_at IS 'While the namespace is null: since when it has had no object.';

COMMENT ON COLUMN towline.service_states.stable IS 'While `release` is a candidate, the release that it is to replace. Otherwise null.';

COMMENT ON COLUMN towline.service_states.doubted_after IS 'Set until the cluster is seen to have what this row says. Without a release, the row stands for objects that SQL did not know.';

COMMENT ON COLUMN towline.service_states.prepared_template IS 'The digest of the pod for which its last release command ran, if that succeeded.';

COMMENT ON COLUMN towline.service_states.candidate IS 'Why `release` is a candidate: upgrade, canary_step, promotion or way_back. Null once it has proven itself.';

COMMENT ON COLUMN towline.service_states.withdrawn IS 'The pods that were rolled back, and have not been shipped again.';

COMMENT ON COLUMN towline.service_states.sound_paths IS 'While there is a candidate, the paths at which the stable pods gave no 5xx before it came.';

COMMENT ON COLUMN towline.service_states.resumes IS 'A suspension has closed it, and no task has stopped it since.';

COMMENT ON COLUMN towline.service_states.cluster_number IS 'Where its objects are, or were last.';

CREATE TABLE towline.definition_marks (
    service_id text NOT NULL COLLATE pg_catalog."C",
    tenant_id text NOT NULL COLLATE pg_catalog."C",
    image text,
    version text,
    written_by text NOT NULL
)
WITH (fillfactor='70');

COMMENT ON TABLE towline.definition_marks IS 'What a task records of a definition as it is queued. Only a committing transaction locks a row.';

COMMENT ON COLUMN towline.definition_marks.written_by IS 'The last transaction that wrote any of its rows.';

CREATE TABLE towline.continuity (
    only_row boolean DEFAULT true NOT NULL,
    stamp text DEFAULT towline.database_stamp() NOT NULL,
    timeline text DEFAULT towline.timeline(),
    beats bigint DEFAULT 0 NOT NULL,
    beat_at timestamp with time zone DEFAULT now() NOT NULL,
    is_restore_declared boolean DEFAULT false NOT NULL,
    restored_at timestamp with time zone,
    beat_transaction xid8,
    CONSTRAINT continuity_only_row_check CHECK (only_row)
);

COMMENT ON TABLE towline.continuity IS 'By which workers tell that the database was restored.';

COMMENT ON COLUMN towline.continuity.beats IS 'Every worker counts it up, and so notices when it has gone back.';

CREATE TABLE towline.cohorts (
    id text NOT NULL COLLATE pg_catalog."C",
    group_id text NOT NULL COLLATE pg_catalog."C",
    tenant_id text NOT NULL COLLATE pg_catalog."C",
    app text NOT NULL COLLATE pg_catalog."C",
    number integer,
    phases text[] DEFAULT '{}'::text[] NOT NULL,
    verdict text,
    culprit text,
    reason text,
    lets_dependants_go boolean DEFAULT false NOT NULL,
    CONSTRAINT verdict_is_known CHECK ((verdict = ANY (ARRAY['kept'::text, 'failed'::text, 'superseded'::text, 'cancelled'::text])))
);

COMMENT ON TABLE towline.cohorts IS 'The members of one app in one group, which pass their phases together.';

COMMENT ON COLUMN towline.cohorts.number IS 'Of the app''s release, once all are checked and there is anything to record.';

COMMENT ON COLUMN towline.cohorts.phases IS 'Those that it has entered, in words.';

COMMENT ON COLUMN towline.cohorts.verdict IS 'The first that is given stays.';

COMMENT ON COLUMN towline.cohorts.culprit IS 'The service for whose sake it was given up.';

CREATE TABLE towline.app_releases (
    tenant_id text NOT NULL COLLATE pg_catalog."C",
    app text NOT NULL COLLATE pg_catalog."C",
    number integer NOT NULL,
    task_id text NOT NULL,
    cause text NOT NULL,
    restores integer,
    good boolean DEFAULT false NOT NULL,
    releases jsonb NOT NULL,
    builds text[] DEFAULT '{}'::text[] NOT NULL,
    created_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    ended_at timestamp with time zone
);

COMMENT ON TABLE towline.app_releases IS 'Each time that an app''s members were released as one. Read it freely.';

COMMENT ON COLUMN towline.app_releases.number IS 'Release 0 is what the members ran before the app''s first release.';

COMMENT ON COLUMN towline.app_releases.task_id IS 'The group.';

COMMENT ON COLUMN towline.app_releases.restores IS 'The release of the app that it has brought back.';

COMMENT ON COLUMN towline.app_releases.releases IS 'By service, the number of that member''s own release.';

COMMENT ON COLUMN towline.app_releases.builds IS 'What it was to ship, in words.';

COMMENT ON COLUMN towline.app_releases.ended_at IS 'When it was kept or given up.';

CREATE TABLE towline.runs (
    id text NOT NULL COLLATE pg_catalog."C",
    service_id text NOT NULL COLLATE pg_catalog."C",
    tenant_id text COLLATE pg_catalog."C",
    task_id text COLLATE pg_catalog."C",
    cause text NOT NULL,
    name text NOT NULL,
    state text DEFAULT 'running'::text NOT NULL,
    exit_code integer,
    message text,
    output text DEFAULT ''::text NOT NULL,
    started_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    finished_at timestamp with time zone,
    template text,
    is_jobs_own boolean NOT NULL,
    shown_until text,
    digests jsonb,
    CONSTRAINT finished_means_an_end CHECK (((finished_at IS NULL) = (state = 'running'::text)))
);

COMMENT ON TABLE towline.runs IS 'Every release command, `run` and run of a job, until the retention has passed. Read it freely.';

COMMENT ON COLUMN towline.runs.id IS 'The uid of its Job.';

COMMENT ON COLUMN towline.runs.task_id IS 'Null for a scheduled run.';

COMMENT ON COLUMN towline.runs.name IS 'Of its Job.';

COMMENT ON COLUMN towline.runs.state IS 'running, succeeded, failed, timed_out, cancelled or superseded.';

COMMENT ON COLUMN towline.runs.output IS 'Its last lines, with secrets masked.';

COMMENT ON COLUMN towline.runs.template IS 'The digest of the pod that it was run for.';

COMMENT ON COLUMN towline.runs.is_jobs_own IS 'It ran the command of a service of the kind job, and so decides that service''s status.';

COMMENT ON COLUMN towline.runs.shown_until IS 'The time of the last line that was passed on, to the nanosecond.';

COMMENT ON COLUMN towline.runs.digests IS 'The builds that its pod ran, of the images that it named only by a tag.';

CREATE TABLE towline.env (
    service_id towline.id NOT NULL,
    name towline.env_name NOT NULL,
    value text DEFAULT ''::text NOT NULL,
    scope text DEFAULT 'inner'::text NOT NULL,
    secret boolean DEFAULT false NOT NULL,
    expand boolean,
    sealed boolean DEFAULT false NOT NULL,
    from_secret towline.secret_key,
    CONSTRAINT env_scope_check CHECK ((scope = ANY (ARRAY['inner'::text, 'outer'::text, 'both'::text]))),
    CONSTRAINT from_secret_takes_no_value CHECK (((from_secret IS NULL) OR ((value = ''::text) AND (NOT sealed))))
);

COMMENT ON TABLE towline.env IS 'Environment variables.';

COMMENT ON COLUMN towline.env.scope IS 'inner: the service itself. outer: its dependants. both: all of them.';

COMMENT ON COLUMN towline.env.secret IS 'Kept in a Secret, and never shown.';

COMMENT ON COLUMN towline.env.expand IS 'In place of the service''s.';

COMMENT ON COLUMN towline.env.sealed IS 'The value is an armoured age file for the pool''s key, and so a secret.';

COMMENT ON COLUMN towline.env.from_secret IS 'Such as {"name": "db", "key": "password"}: a Secret in the tenant''s namespace.';

CREATE TABLE towline.tenants (
    id towline.id NOT NULL,
    namespace text NOT NULL,
    max_tasks integer,
    pod_security text,
    quota jsonb,
    isolated boolean,
    labels towline.text_map,
    cluster text,
    cluster_number integer DEFAULT 1 NOT NULL,
    CONSTRAINT max_tasks_is_1_to_10000 CHECK (((max_tasks >= 1) AND (max_tasks <= 10000))),
    CONSTRAINT namespace_is_a_dns_label CHECK ((namespace ~ '^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$'::text)),
    CONSTRAINT namespace_is_not_a_system_one CHECK ((namespace !~~ 'kube-%'::text)),
    CONSTRAINT pod_security_is_baseline_or_restricted CHECK ((pod_security = ANY (ARRAY['baseline'::text, 'restricted'::text]))),
    CONSTRAINT quota_has_known_keys CHECK (
CASE
    WHEN (jsonb_typeof(quota) = 'object'::text) THEN (NOT ((quota - '{cpu,memory,pods,storage,node_ports,load_balancers}'::text[]) @? '$.keyvalue()?(!(@."key" like_regex "/"))'::jsonpath))
    ELSE (quota IS NULL)
END)
);

COMMENT ON TABLE towline.tenants IS 'Owners of services. Each has one namespace of one cluster to itself.';

COMMENT ON COLUMN towline.tenants.namespace IS 'Left out: the id, or a legal name derived from it.';

COMMENT ON COLUMN towline.tenants.max_tasks IS 'The most slots that the tenant''s tasks may take, in the whole pool. Null for no cap.';

COMMENT ON COLUMN towline.tenants.pod_security IS 'The Pod Security level of its namespace. The pool''s holds if that is stricter.';

COMMENT ON COLUMN towline.tenants.quota IS 'Such as {"cpu": 4000, "memory": 8192, "pods": 20, "storage": "50Gi"}, in millicores and MiB.';

COMMENT ON COLUMN towline.tenants.isolated IS 'Null keeps other tenants out. True admits only its own and the trusted namespaces. False makes no policy.';

COMMENT ON COLUMN towline.tenants.labels IS 'For its namespace, if Towline made that.';

COMMENT ON COLUMN towline.tenants.cluster IS 'The id of its cluster. Null: the pool''s first.';

COMMENT ON COLUMN towline.tenants.cluster_number IS 'Towline sets it.';

CREATE TABLE towline.cluster_records (
    number integer NOT NULL,
    id text,
    uid text,
    version bigint DEFAULT 0 NOT NULL,
    epoch bigint DEFAULT 0 NOT NULL,
    replaced_at timestamp with time zone,
    is_compared boolean DEFAULT true NOT NULL,
    compared_in_term bigint,
    seen_at timestamp with time zone,
    heard_at timestamp with time zone DEFAULT now() NOT NULL,
    heard_since timestamp with time zone DEFAULT now() NOT NULL,
    settings jsonb DEFAULT '{}'::jsonb NOT NULL,
    removed_at timestamp with time zone
);

COMMENT ON TABLE towline.cluster_records IS 'Every cluster that the pool has had. Read the view towline.clusters.';

COMMENT ON COLUMN towline.cluster_records.id IS 'Null until the pool''s first worker has named it.';

COMMENT ON COLUMN towline.cluster_records.uid IS 'Of the namespace kube-system.';

COMMENT ON COLUMN towline.cluster_records.version IS 'The highest resource version that a list of namespaces has had.';

COMMENT ON COLUMN towline.cluster_records.epoch IS 'Changes whenever the cluster is found to be replaced.';

COMMENT ON COLUMN towline.cluster_records.is_compared IS 'False from a restore until what the cluster has beyond it is on record.';

COMMENT ON COLUMN towline.cluster_records.compared_in_term IS 'The last term in which the mirror''s leader made that comparison.';

COMMENT ON COLUMN towline.cluster_records.seen_at IS 'When one of its workers last reached it.';

COMMENT ON COLUMN towline.cluster_records.heard_at IS 'When one of its workers last reached the database.';

COMMENT ON COLUMN towline.cluster_records.heard_since IS 'The end of the last spell in which none did.';

COMMENT ON COLUMN towline.cluster_records.settings IS 'Those that describe it, as its newest worker has them.';

CREATE TABLE towline.pool (
    only_row boolean DEFAULT true NOT NULL,
    name text,
    salt text DEFAULT gen_random_uuid() NOT NULL,
    oldest_schema bigint NOT NULL,
    version text,
    earlier_versions text[] DEFAULT '{}'::text[] NOT NULL,
    internal_functions text[] DEFAULT '{}'::text[] NOT NULL,
    public_key text,
    allows_plain_secrets boolean DEFAULT false NOT NULL,
    CONSTRAINT pool_only_row_check CHECK (only_row)
);

COMMENT ON TABLE towline.pool IS 'The pool that this database belongs to.';

COMMENT ON COLUMN towline.pool.salt IS 'Mixed into the hashes in object names, so that a name reveals nothing of a secret.';

COMMENT ON COLUMN towline.pool.oldest_schema IS 'A worker must know at least this migration to serve the database.';

COMMENT ON COLUMN towline.pool.public_key IS 'The age key that seals, from the moment when every live worker had it.';

COMMENT ON COLUMN towline.pool.allows_plain_secrets IS 'Its workers have TOWLINE_PLAIN_SECRETS.';

CREATE TABLE towline.workers (
    id text NOT NULL,
    version text NOT NULL,
    capacity integer NOT NULL,
    running integer NOT NULL,
    missing text[] NOT NULL,
    started_at timestamp with time zone DEFAULT now() NOT NULL,
    seen_at timestamp with time zone DEFAULT now() NOT NULL,
    stalls text[] DEFAULT '{}'::text[] NOT NULL,
    clock_ms bigint DEFAULT 0 NOT NULL,
    build text,
    public_key text,
    stalled_tasks jsonb DEFAULT '{}'::jsonb NOT NULL,
    cluster_id text,
    can_work boolean DEFAULT false NOT NULL,
    has_broker boolean DEFAULT false NOT NULL,
    round_trip_ms integer,
    settings jsonb DEFAULT '{}'::jsonb NOT NULL
);

COMMENT ON TABLE towline.workers IS 'Workers that were seen lately, and what each lacks to be ready.';

COMMENT ON COLUMN towline.workers.stalls IS 'What the worker has found to be stuck: a kind, a colon, and the cause.';

COMMENT ON COLUMN towline.workers.clock_ms IS 'For how long it has seen the cluster. Deadlines are measured by this clock.';

COMMENT ON COLUMN towline.workers.public_key IS 'The public half of its first key.';

COMMENT ON COLUMN towline.workers.stalled_tasks IS 'By cause, the ids of the tasks that it has found to be stuck.';

COMMENT ON COLUMN towline.workers.cluster_id IS 'Its TOWLINE_CLUSTER_ID, which the pool may not know.';

COMMENT ON COLUMN towline.workers.can_work IS 'It can run tasks, for which it needs no broker.';

COMMENT ON COLUMN towline.workers.round_trip_ms IS 'To the database or the broker, whichever is farther. Null while it can''t record tasks.';

COMMENT ON COLUMN towline.workers.settings IS 'Those that describe its cluster.';

CREATE TABLE towline.resources (
    cluster_id text NOT NULL,
    kind text NOT NULL,
    namespace text NOT NULL,
    name text NOT NULL,
    data jsonb NOT NULL,
    digest bigint DEFAULT 0 NOT NULL,
    service_id text GENERATED ALWAYS AS ((data #>> '{metadata,labels,towline/service-id}'::text[])) STORED COLLATE pg_catalog."C",
    updated_at timestamp with time zone DEFAULT now() NOT NULL
)
WITH (fillfactor='70', toast_tuple_target='8160');

COMMENT ON TABLE towline.resources IS 'The pool''s objects as the cluster has them. The namespace is empty where there is none.';

COMMENT ON COLUMN towline.resources.digest IS 'Lets a new leader find what differs without reading the data.';

COMMENT ON COLUMN towline.resources.updated_at IS 'When the object was last reported, changed or not.';

CREATE TABLE towline.strays (
    cluster_number integer NOT NULL,
    service_id text NOT NULL COLLATE pg_catalog."C",
    tenant_id text NOT NULL COLLATE pg_catalog."C",
    namespace text NOT NULL
);

COMMENT ON TABLE towline.strays IS 'Services whose objects a restored database has found in a cluster, while it has their tenant in another.';

CREATE TABLE towline.inherited_secrets (
    digest bytea NOT NULL
);

COMMENT ON TABLE towline.inherited_secrets IS 'The secrets that were plain text before a key was required. They stay usable, and this is emptied, with a key.';

CREATE TABLE towline.suspensions (
    id bigint NOT NULL,
    tenant_id text NOT NULL COLLATE pg_catalog."C",
    task_id text NOT NULL,
    repeated_by text[] DEFAULT '{}'::text[] NOT NULL,
    began_at timestamp with time zone DEFAULT now() NOT NULL,
    ended_at timestamp with time zone,
    first_seq bigint NOT NULL,
    end_seq bigint,
    marked_namespace text,
    marked_in bigint,
    has_lost_its_row boolean DEFAULT false NOT NULL,
    CONSTRAINT suspension_ends_once CHECK (((ended_at IS NULL) = (end_seq IS NULL)))
);

COMMENT ON TABLE towline.suspensions IS 'A tenant is suspended while it has a row without `ended_at`.';

COMMENT ON COLUMN towline.suspensions.repeated_by IS 'Later tasks that have asked for it too, and may not have ended.';

COMMENT ON COLUMN towline.suspensions.first_seq IS 'It holds for the tasks from this place in line up to `end_seq`.';

COMMENT ON COLUMN towline.suspensions.marked_namespace IS 'Where the cluster has a mark of it, for after a restore.';

COMMENT ON COLUMN towline.suspensions.marked_in IS 'The epoch of the cluster in which that was last seen to.';

CREATE TABLE towline.observed_status (
    service_id text NOT NULL COLLATE pg_catalog."C",
    status text NOT NULL,
    replicas integer NOT NULL,
    ready_replicas integer NOT NULL,
    updated_at timestamp with time zone DEFAULT now() NOT NULL
);

CREATE TABLE towline.app_env (
    tenant_id towline.id NOT NULL,
    app towline.id NOT NULL,
    name towline.env_name NOT NULL,
    value text DEFAULT ''::text NOT NULL,
    secret boolean DEFAULT false NOT NULL,
    expand boolean,
    sealed boolean DEFAULT false NOT NULL,
    from_secret towline.secret_key,
    CONSTRAINT from_secret_takes_no_value CHECK (((from_secret IS NULL) OR ((value = ''::text) AND (NOT sealed))))
);

COMMENT ON TABLE towline.app_env IS 'Variables for all of an app''s services. A service''s own win.';

CREATE TABLE towline.applied_policies (
    namespace text NOT NULL,
    tenant_id text NOT NULL COLLATE pg_catalog."C",
    cluster_epoch bigint,
    isolation text,
    is_default boolean DEFAULT false NOT NULL,
    policy jsonb,
    pod_security text,
    cluster_number integer NOT NULL,
    CONSTRAINT applied_policies_isolation_check CHECK ((isolation = ANY (ARRAY['from_tenants'::text, 'strict'::text])))
);

COMMENT ON TABLE towline.applied_policies IS 'The namespaces that may have labels or objects of a tenant''s policy.';

COMMENT ON COLUMN towline.applied_policies.cluster_epoch IS 'Of the cluster in which all of it was written. Null until then.';

COMMENT ON COLUMN towline.applied_policies.isolation IS 'Null while the namespace has no NetworkPolicy of the pool''s.';

COMMENT ON COLUMN towline.applied_policies.is_default IS 'Neither the tenant nor the pool had set anything.';

COMMENT ON COLUMN towline.applied_policies.policy IS 'As the tenant''s row had it. Null if 0.2.0 has applied it.';

COMMENT ON COLUMN towline.applied_policies.pod_security IS 'The level in force, which may be the pool''s.';

CREATE TABLE towline.apps (
    tenant_id towline.id NOT NULL,
    id towline.id NOT NULL
);

COMMENT ON TABLE towline.apps IS 'Sets of one tenant''s services that are released together.';

CREATE TABLE towline.autoscaling (
    service_id towline.id NOT NULL,
    min integer DEFAULT 1 NOT NULL,
    max integer NOT NULL,
    cpu_percent integer,
    memory_percent integer,
    CONSTRAINT autoscaling_cpu_percent_check CHECK (((cpu_percent >= 1) AND (cpu_percent <= 10000))),
    CONSTRAINT autoscaling_max_check CHECK ((max <= 10000)),
    CONSTRAINT autoscaling_memory_percent_check CHECK (((memory_percent >= 1) AND (memory_percent <= 10000))),
    CONSTRAINT autoscaling_min_check CHECK ((min >= 1)),
    CONSTRAINT autoscaling_needs_a_target CHECK ((num_nonnulls(cpu_percent, memory_percent) > 0)),
    CONSTRAINT min_is_at_most_max CHECK ((min <= max))
);

COMMENT ON TABLE towline.autoscaling IS 'Autoscaling rules. Targets are percentages of the main container''s request.';

CREATE TABLE towline.releases (
    service_id text NOT NULL COLLATE pg_catalog."C",
    number integer NOT NULL,
    task_id text NOT NULL,
    cause text NOT NULL,
    restores integer,
    revision text,
    good boolean DEFAULT false NOT NULL,
    spec jsonb NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    changes text,
    pod_key text,
    canary_release integer,
    canary_end text,
    CONSTRAINT canary_end_is_known CHECK ((canary_end = ANY (ARRAY['promoted'::text, 'aborted'::text, 'failed'::text, 'replaced'::text])))
)
WITH (toast_tuple_target='8160');

COMMENT ON TABLE towline.releases IS 'Every change to a service, whole. The spec holds secret values, sealed if the pool has a key.';

COMMENT ON COLUMN towline.releases.restores IS 'For a rollback, the release that it brought back.';

COMMENT ON COLUMN towline.releases.good IS 'Its pod template was seen ready.';

COMMENT ON COLUMN towline.releases.changes IS 'How it differs from the release before, in words.';

COMMENT ON COLUMN towline.releases.pod_key IS 'Releases whose pods differ by no more than a restart have the same.';

COMMENT ON COLUMN towline.releases.canary_release IS 'If it has a canary, the release that brought that.';

CREATE TABLE towline.cancellations (
    id bigint NOT NULL,
    task_id text NOT NULL,
    CONSTRAINT cancelling_needs_the_right_to_queue_or_update_tasks CHECK ((has_table_privilege('towline.tasks'::text, 'update'::text) OR has_table_privilege('towline.inbox'::text, 'insert'::text)))
);

COMMENT ON TABLE towline.cancellations IS 'What towline.cancel() has asked for, until its transaction commits.';

ALTER TABLE towline.cancellations ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME towline.cancellations_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE towline.certificates (
    id towline.id NOT NULL,
    tenant_id towline.id NOT NULL,
    certificate text NOT NULL,
    private_key text NOT NULL,
    sealed boolean DEFAULT false NOT NULL
);

COMMENT ON TABLE towline.certificates IS 'TLS certificate chains and their keys, as PEM text.';

COMMENT ON COLUMN towline.certificates.sealed IS 'The private key is an armoured age file for the pool''s key.';

ALTER TABLE towline.cluster_records ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME towline.cluster_records_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE towline.cluster_witnesses (
    worker_id text NOT NULL,
    seen_at timestamp with time zone NOT NULL,
    cluster_number integer NOT NULL,
    cluster_uid text
);

COMMENT ON TABLE towline.cluster_witnesses IS 'Workers that found the recorded cluster when they last reached one. No other cluster can take its place while they live.';

CREATE TABLE towline.mirror_health (
    only_row boolean DEFAULT true NOT NULL,
    current_at timestamp with time zone,
    cluster_number integer NOT NULL,
    CONSTRAINT mirror_health_only_row_check CHECK (only_row)
);

COMMENT ON TABLE towline.mirror_health IS 'When the leader last had a live view of the cluster, and had written all of it.';

CREATE TABLE towline.cohort_members (
    task_id text NOT NULL COLLATE pg_catalog."C",
    cohort_id text NOT NULL COLLATE pg_catalog."C",
    service_id text NOT NULL COLLATE pg_catalog."C",
    place integer NOT NULL,
    after text[] NOT NULL,
    reached towline.milestone DEFAULT 'queued'::towline.milestone NOT NULL,
    plan jsonb,
    awaited_services text[],
    awaited_milestone towline.milestone
)
WITH (fillfactor='50');

COMMENT ON TABLE towline.cohort_members IS 'How far each member of a cohort has come, and what it waits for.';

COMMENT ON COLUMN towline.cohort_members.place IS 'It is higher than that of every member in `after`.';

COMMENT ON COLUMN towline.cohort_members.after IS 'The members that it depends on, also through other services.';

COMMENT ON COLUMN towline.cohort_members.plan IS 'What its check has found.';

CREATE TABLE towline.config_files (
    service_id towline.id NOT NULL,
    path towline.mount_path NOT NULL,
    content text NOT NULL,
    secret boolean DEFAULT false NOT NULL,
    executable boolean DEFAULT false NOT NULL,
    expand boolean,
    sealed boolean DEFAULT false NOT NULL,
    mode text,
    base64 boolean DEFAULT false NOT NULL,
    CONSTRAINT config_files_content_check CHECK ((octet_length(content) <=
CASE
    WHEN sealed THEN 1400000
    ELSE 1000000
END)),
    CONSTRAINT mode_is_octal CHECK ((mode ~ '^0?[0-7]{3}$'::text))
);

COMMENT ON TABLE towline.config_files IS 'Files mounted read-only into every container of the service.';

COMMENT ON COLUMN towline.config_files.mode IS 'In octal, such as 0640. Null: 0644, or 0755 if it is executable.';

COMMENT ON COLUMN towline.config_files.base64 IS 'The content is base64, and the file gets the bytes.';

CREATE TABLE towline.dead_letters (
    id text NOT NULL,
    task_id text,
    reason text NOT NULL,
    bytes bigint NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);

COMMENT ON TABLE towline.dead_letters IS 'An index of the dead queue, which holds the messages themselves.';

CREATE TABLE towline.dependencies (
    service_id towline.id NOT NULL,
    depends_on towline.id NOT NULL,
    CONSTRAINT no_service_depends_on_itself CHECK (((service_id)::text <> (depends_on)::text))
);

COMMENT ON TABLE towline.dependencies IS 'A service gets the exported env of those it depends on, and starts after them.';

CREATE TABLE towline.domain_locks (
    name text NOT NULL COLLATE pg_catalog."C"
);

COMMENT ON TABLE towline.domain_locks IS 'Rows to lock while a domain is claimed, and of no meaning otherwise. A bulk import would run out of advisory locks.';

CREATE TABLE towline.http_rules (
    service_id towline.id NOT NULL,
    domain text NOT NULL,
    path text DEFAULT '/'::text NOT NULL,
    port towline.port NOT NULL,
    transport text GENERATED ALWAYS AS ('tcp'::text) STORED,
    certificate_id towline.id,
    redirect_https boolean DEFAULT false NOT NULL,
    annotations jsonb DEFAULT '{}'::jsonb NOT NULL,
    issuer text,
    CONSTRAINT annotations_are_an_object_of_strings CHECK (((jsonb_typeof(annotations) = 'object'::text) AND (NOT (annotations @? 'strict $.*?(@.type() != "string")'::jsonpath)))),
    CONSTRAINT http_rules_domain_check CHECK (towline.is_domain(regexp_replace(domain, '^\*\.'::text, ''::text))),
    CONSTRAINT http_rules_path_check CHECK (((path ~ '^/[A-Za-z0-9._~%:@+,=/-]*$'::text) AND (path !~* '//|%2f|/\.\.?(/|$)'::text) AND (length(path) <= 1024))),
    CONSTRAINT issuer_is_a_kubernetes_name CHECK (((issuer ~ '^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$'::text) AND (length(issuer) <= 253))),
    CONSTRAINT rule_has_a_certificate_or_an_issuer CHECK (((certificate_id IS NULL) OR (issuer IS NULL)))
);

COMMENT ON TABLE towline.http_rules IS 'Ingresses, or routes on a Gateway. A rule is served while its port is outer.';

COMMENT ON COLUMN towline.http_rules.redirect_https IS 'Has an effect only with a certificate.';

COMMENT ON COLUMN towline.http_rules.annotations IS 'For the Ingress; only those that the operator allows are passed on.';

COMMENT ON COLUMN towline.http_rules.issuer IS 'A ClusterIssuer of cert-manager''s that TOWLINE_ISSUERS lists.';

CREATE TABLE towline.served_domains (
    domain text NOT NULL,
    service_id text NOT NULL COLLATE pg_catalog."C",
    tenant_id text NOT NULL COLLATE pg_catalog."C"
);

COMMENT ON TABLE towline.served_domains IS 'Released domains, which stay their tenant''s until the route is really gone.';

CREATE TABLE towline.services (
    id towline.id NOT NULL,
    tenant_id towline.id NOT NULL,
    name text NOT NULL,
    kind text DEFAULT 'stateless'::text NOT NULL,
    image towline.image,
    version text,
    command towline.words DEFAULT '{}'::text[] NOT NULL,
    args towline.words DEFAULT '{}'::text[] NOT NULL,
    replicas integer DEFAULT 1 NOT NULL,
    cpu towline.millicores,
    memory towline.mebibytes,
    strategy text,
    timeout_seconds towline.seconds,
    grace_seconds towline.seconds DEFAULT 30 NOT NULL,
    min_ready_seconds towline.seconds,
    run_as_user integer,
    fs_group integer,
    expand boolean,
    settle_seconds towline.seconds,
    fail_fast boolean,
    drift text,
    cpu_request towline.millicores,
    memory_request towline.mebibytes,
    resources jsonb,
    pull_policy text,
    labels towline.text_map,
    annotations towline.text_map,
    service_account towline.object_name,
    read_only_root boolean,
    spread text,
    release_command towline.words,
    release_timeout_seconds towline.seconds,
    schedule text,
    time_zone text,
    overlap text,
    retries integer,
    canary jsonb,
    drain_seconds towline.seconds,
    check_command towline.words,
    app towline.id,
    CONSTRAINT canary_is_a_list_of_steps CHECK (((jsonb_typeof(canary) = 'array'::text) AND (NOT (canary @? 'strict $[*]?(@.type() != "object")'::jsonpath)))),
    CONSTRAINT drift_is_off_report_or_repair CHECK ((drift = ANY (ARRAY['off'::text, 'report'::text, 'repair'::text]))),
    CONSTRAINT only_workloads_have_an_image CHECK (((kind = 'third_party'::text) = (image IS NULL))),
    CONSTRAINT overlap_is_forbid_allow_or_replace CHECK ((overlap = ANY (ARRAY['forbid'::text, 'allow'::text, 'replace'::text]))),
    CONSTRAINT pull_policy_is_always_or_if_not_present CHECK ((pull_policy = ANY (ARRAY['always'::text, 'if_not_present'::text]))),
    CONSTRAINT release_timeout_is_positive CHECK (((release_timeout_seconds)::integer > 0)),
    CONSTRAINT requests_are_at_most_the_limits CHECK ((((cpu_request)::integer <= (cpu)::integer) AND ((memory_request)::integer <= (memory)::integer))),
    CONSTRAINT resources_are_an_object CHECK ((jsonb_typeof(resources) = 'object'::text)),
    CONSTRAINT retries_are_0_to_100 CHECK (((retries >= 0) AND (retries <= 100))),
    CONSTRAINT services_fs_group_check CHECK ((fs_group >= 0)),
    CONSTRAINT services_kind_check CHECK ((kind = ANY (ARRAY['stateless'::text, 'stateful'::text, 'third_party'::text, 'job'::text]))),
    CONSTRAINT services_name_check CHECK (((length(name) >= 1) AND (length(name) <= 253))),
    CONSTRAINT services_replicas_check CHECK (((replicas >= 0) AND (replicas <= 10000))),
    CONSTRAINT services_run_as_user_check CHECK ((run_as_user >= 0)),
    CONSTRAINT services_strategy_check CHECK ((strategy = ANY (ARRAY['rolling'::text, 'recreate'::text]))),
    CONSTRAINT services_timeout_seconds_check CHECK (((timeout_seconds)::integer > 0)),
    CONSTRAINT spread_is_prefer_require_or_off CHECK ((spread = ANY (ARRAY['prefer'::text, 'require'::text, 'off'::text])))
);

COMMENT ON TABLE towline.services IS 'One row a service. Nothing changes in the cluster until a task says so.';

COMMENT ON COLUMN towline.services.name IS 'Names the workload and the Service. Left out: the id.';

COMMENT ON COLUMN towline.services.version IS 'A label for people and for task bodies; the image decides what runs.';

COMMENT ON COLUMN towline.services.cpu IS 'The limit in millicores, and without cpu_request also the request.';

COMMENT ON COLUMN towline.services.memory IS 'The limit in MiB, and without memory_request also the request.';

COMMENT ON COLUMN towline.services.strategy IS 'Null: recreate for one stateless replica with a persistent volume and no canary or autoscaling, or else rolling.';

COMMENT ON COLUMN towline.services.timeout_seconds IS 'Deadline of a wait. Null: one that grows with probes and replicas.';

COMMENT ON COLUMN towline.services.min_ready_seconds IS 'Null: 5 for a service with nothing to probe, else 0.';

COMMENT ON COLUMN towline.services.expand IS 'Whether ${NAME} is expanded in env, arguments and config files. Null expands it, and refuses ${NAME:text}.';

COMMENT ON COLUMN towline.services.settle_seconds IS 'How long pods that replace good ones must stay up with no restart, before their task succeeds. Null: 10.';

COMMENT ON COLUMN towline.services.fail_fast IS 'False: pods that crash get the whole deadline. Null: true.';

COMMENT ON COLUMN towline.services.drift IS 'In place of the pool''s setting. It takes effect at once, without a task.';

COMMENT ON COLUMN towline.services.resources IS 'Extended resources and ephemeral-storage, such as {"example.com/gpu": 1}.';

COMMENT ON COLUMN towline.services.pull_policy IS 'Null: always for the tag latest or none, else if_not_present.';

COMMENT ON COLUMN towline.services.labels IS 'For its pods; only those that the operator allows are passed on. So are annotations.';

COMMENT ON COLUMN towline.services.service_account IS 'An account in the tenant''s namespace, whose token the pods get.';

COMMENT ON COLUMN towline.services.spread IS 'Over nodes and zones. Null: prefer.';

COMMENT ON COLUMN towline.services.release_command IS 'Runs once for each new pod or command, before any serving pod is replaced.';

COMMENT ON COLUMN towline.services.schedule IS 'Of a job: five cron fields. Null: it runs at each start.';

COMMENT ON COLUMN towline.services.time_zone IS 'Of the schedule, such as Europe/Berlin. Null: UTC.';

COMMENT ON COLUMN towline.services.canary IS 'The steps of an upgrade, such as [{"weight": 10, "seconds": 60}].';

COMMENT ON COLUMN towline.services.drain_seconds IS 'How long a pod serves on after it is told to go. Null: 3, or 40 behind a cloud''s own load balancer.';

COMMENT ON COLUMN towline.services.check_command IS 'Runs as a job once new pods are ready, and at each canary step. If it fails, the release is rolled back.';

COMMENT ON COLUMN towline.services.app IS 'The app of its tenant that it is a member of.';

CREATE TABLE towline.drifts (
    service_id text NOT NULL COLLATE pg_catalog."C",
    policy text NOT NULL,
    differences text,
    drift text,
    repairs jsonb DEFAULT '{}'::jsonb NOT NULL,
    repair_task text,
    repaired_at timestamp with time zone,
    look_at timestamp with time zone
);

COMMENT ON TABLE towline.drifts IS 'The services that differ from their release, or were repaired in the last day.';

COMMENT ON COLUMN towline.drifts.policy IS 'The setting that was in force at the last look.';

COMMENT ON COLUMN towline.drifts.differences IS 'What differs, also under the setting off.';

COMMENT ON COLUMN towline.drifts.drift IS 'What is shown: the differences, and why they are not repaired.';

COMMENT ON COLUMN towline.drifts.repairs IS 'For each thing that has differed, how often it was repaired.';

COMMENT ON COLUMN towline.drifts.look_at IS 'When the leader is to look again, though nothing may have changed.';

CREATE TABLE towline.endpoints (
    service_id towline.id NOT NULL,
    address text NOT NULL,
    port towline.port,
    CONSTRAINT endpoints_address_check CHECK ((towline.is_domain(address) OR (address ~ '^[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*$'::text)))
);

ALTER TABLE ONLY towline.endpoints REPLICA IDENTITY FULL;

COMMENT ON TABLE towline.endpoints IS 'Where a third-party service lives: IP addresses, or one domain name.';

COMMENT ON COLUMN towline.endpoints.port IS 'Stands in for the service''s lowest port. Null: the same number.';

CREATE TABLE towline.gate_waits (
    waiter_id text NOT NULL COLLATE pg_catalog."C",
    awaited_id text NOT NULL COLLATE pg_catalog."C"
);

COMMENT ON TABLE towline.gate_waits IS 'Waits of which one side or both are gates. A row goes when its wait is over.';

CREATE TABLE towline.gates (
    id text NOT NULL COLLATE pg_catalog."C",
    unmet integer NOT NULL,
    culprit_id text COLLATE pg_catalog."C"
);

COMMENT ON TABLE towline.gates IS 'Where many members of a group wait for many others, they all wait for one gate. Its row goes when it opens.';

COMMENT ON COLUMN towline.gates.unmet IS 'How many tasks and gates it still waits for.';

COMMENT ON COLUMN towline.gates.culprit_id IS 'A task behind the gate that did not go well, and so holds back all that wait for it.';

CREATE TABLE towline.grantees (
    role text NOT NULL,
    may_write boolean NOT NULL
);

COMMENT ON TABLE towline.grantees IS 'The roles of towline.grant_access(), whose grants every migration renews.';

CREATE TABLE towline.halted_schedules (
    service_id text NOT NULL COLLATE pg_catalog."C",
    namespace text NOT NULL,
    revision text NOT NULL,
    is_suspended boolean NOT NULL,
    obstacle text
);

COMMENT ON TABLE towline.halted_schedules IS 'The CronJobs that start no runs, as the mirror''s leader finds them.';

COMMENT ON COLUMN towline.halted_schedules.revision IS 'Of the pods that it makes.';

COMMENT ON COLUMN towline.halted_schedules.obstacle IS 'What has kept its last run from beginning.';

CREATE TABLE towline.inbox (
    seq bigint NOT NULL,
    id text DEFAULT gen_random_uuid() NOT NULL,
    type text NOT NULL,
    body jsonb NOT NULL,
    retry_of text,
    stamp text DEFAULT towline.database_stamp(),
    is_void boolean DEFAULT false NOT NULL,
    username text,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    queued_for jsonb
)
WITH (fillfactor='25');

COMMENT ON TABLE towline.inbox IS 'Tasks from towline.enqueue() that have no place in line yet.';

COMMENT ON COLUMN towline.inbox.is_void IS 'It was queued before a restore, so it may have run already.';

COMMENT ON COLUMN towline.inbox.queued_for IS 'By service, the marks of the definitions when the row was committed.';

ALTER TABLE towline.inbox ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME towline.inbox_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE towline.intake (
    only_row boolean DEFAULT true NOT NULL,
    subscription text DEFAULT ''::text NOT NULL,
    recorded_at timestamp with time zone DEFAULT now() NOT NULL,
    priorities jsonb DEFAULT '{}'::jsonb NOT NULL,
    CONSTRAINT intake_only_row_check CHECK (only_row)
);

COMMENT ON TABLE towline.intake IS 'The subscription to the task queue that recorded last. One that was deposed can tell by it.';

COMMENT ON COLUMN towline.intake.priorities IS 'When a task last came with each AMQP priority. None counts as 4.';

CREATE TABLE towline.kept_definitions (
    task_id text NOT NULL COLLATE pg_catalog."C",
    definition text NOT NULL,
    sealed boolean NOT NULL
);

COMMENT ON TABLE towline.kept_definitions IS 'The definition that an unfinished task has begun to ship. It is sealed if the pool has a key.';

CREATE TABLE towline.leaders (
    role text NOT NULL,
    worker_id text NOT NULL,
    term bigint NOT NULL,
    lease_until timestamp with time zone NOT NULL,
    version text NOT NULL,
    cluster_number integer NOT NULL
);

COMMENT ON TABLE towline.leaders IS 'Which worker does each of the jobs that only one in a cluster may do.';

CREATE TABLE towline.moved_tenants (
    id bigint NOT NULL,
    tenant_id text NOT NULL COLLATE pg_catalog."C"
);

COMMENT ON TABLE towline.moved_tenants IS 'Tenants that have changed their cluster, until their tasks have followed.';

ALTER TABLE towline.moved_tenants ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME towline.moved_tenants_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE towline.node_selectors (
    service_id towline.id NOT NULL,
    key towline.label_key NOT NULL,
    value towline.label_value NOT NULL
);

COMMENT ON TABLE towline.node_selectors IS 'Labels that a node must have to run the service.';

CREATE TABLE towline.outbox (
    id bigint NOT NULL,
    routing_key text NOT NULL,
    is_reply boolean DEFAULT false NOT NULL,
    payload jsonb NOT NULL,
    correlation_id text,
    traceparent text,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    claimed_until timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL,
    refusals smallint DEFAULT 0 NOT NULL,
    cluster_number integer
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='5000');

COMMENT ON TABLE towline.outbox IS 'Events that the broker has not yet confirmed.';

COMMENT ON COLUMN towline.outbox.refusals IS 'How often a subscriber''s queue has refused the event.';

COMMENT ON COLUMN towline.outbox.cluster_number IS 'Whose workers are the first to relay it. Null: anyone''s.';

ALTER TABLE towline.outbox ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME towline.outbox_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE towline.plugin_env (
    service_id towline.id NOT NULL,
    plugin_id towline.id NOT NULL,
    name towline.env_name NOT NULL,
    value text DEFAULT ''::text NOT NULL,
    secret boolean DEFAULT false NOT NULL,
    expand boolean,
    sealed boolean DEFAULT false NOT NULL,
    from_secret towline.secret_key,
    CONSTRAINT from_secret_takes_no_value CHECK (((from_secret IS NULL) OR ((value = ''::text) AND (NOT sealed))))
);

COMMENT ON TABLE towline.plugin_env IS 'Variables that a plugin gets on top of its service''s.';

CREATE TABLE towline.plugins (
    service_id towline.id NOT NULL,
    id towline.id NOT NULL,
    kind text DEFAULT 'sidecar'::text NOT NULL,
    "position" integer DEFAULT 0 NOT NULL,
    image towline.image NOT NULL,
    command towline.words DEFAULT '{}'::text[] NOT NULL,
    args towline.words DEFAULT '{}'::text[] NOT NULL,
    cpu towline.millicores,
    memory towline.mebibytes,
    config jsonb,
    CONSTRAINT plugins_kind_check CHECK ((kind = ANY (ARRAY['init'::text, 'sidecar'::text])))
);

COMMENT ON TABLE towline.plugins IS 'Further containers of a service. Init plugins run by position, then id.';

COMMENT ON COLUMN towline.plugins.config IS 'What the plugin reads from /etc/towline/plugin/config.json.';

CREATE TABLE towline.ports (
    service_id towline.id NOT NULL,
    port towline.port NOT NULL,
    protocol text DEFAULT 'tcp'::text NOT NULL,
    transport text GENERATED ALWAYS AS (
CASE protocol
    WHEN 'udp'::text THEN 'udp'::text
    ELSE 'tcp'::text
END) STORED NOT NULL,
    is_inner boolean DEFAULT true NOT NULL,
    is_outer boolean DEFAULT false NOT NULL,
    alias text,
    service_port towline.port,
    CONSTRAINT ports_alias_check CHECK ((alias ~ '^[A-Za-z_][A-Za-z0-9_]{0,99}$'::text)),
    CONSTRAINT ports_protocol_check CHECK ((protocol = ANY (ARRAY['tcp'::text, 'udp'::text, 'http'::text, 'https'::text, 'grpc'::text, 'mysql'::text])))
);

COMMENT ON TABLE towline.ports IS 'Ports that a service listens on.';

COMMENT ON COLUMN towline.ports.is_inner IS 'Other services reach it, through the Service.';

COMMENT ON COLUMN towline.ports.is_outer IS 'Its HTTP and TCP rules are served.';

COMMENT ON COLUMN towline.ports.alias IS 'Dependants get <alias>_HOST and <alias>_PORT.';

COMMENT ON COLUMN towline.ports.service_port IS 'The number under which the Service offers the port. Null: the same.';

CREATE TABLE towline.probes (
    service_id towline.id NOT NULL,
    kind text NOT NULL,
    http text,
    tcp boolean DEFAULT false NOT NULL,
    command towline.words,
    port towline.port,
    initial_delay towline.seconds DEFAULT 0 NOT NULL,
    period towline.seconds DEFAULT 2 NOT NULL,
    timeout towline.seconds DEFAULT 1 NOT NULL,
    failure_threshold integer DEFAULT 3 NOT NULL,
    success_threshold integer DEFAULT 1 NOT NULL,
    grpc boolean DEFAULT false NOT NULL,
    https boolean DEFAULT false NOT NULL,
    headers towline.text_map,
    CONSTRAINT only_http_takes_https_and_headers CHECK (((http IS NOT NULL) OR ((NOT https) AND (headers IS NULL)))),
    CONSTRAINT only_readiness_counts_successes CHECK (((kind = 'readiness'::text) OR (success_threshold = 1))),
    CONSTRAINT probe_is_one_of_http_tcp_command CHECK ((num_nonnulls(http, NULLIF(tcp, false), command, NULLIF(grpc, false)) = 1)),
    CONSTRAINT probes_command_check CHECK ((cardinality((command)::text[]) > 0)),
    CONSTRAINT probes_failure_threshold_check CHECK (((failure_threshold >= 1) AND (failure_threshold <= 10000))),
    CONSTRAINT probes_http_check CHECK ((http ~ '^/[!-~]*$'::text)),
    CONSTRAINT probes_kind_check CHECK ((kind = ANY (ARRAY['readiness'::text, 'liveness'::text, 'startup'::text]))),
    CONSTRAINT probes_period_check CHECK (((period)::integer > 0)),
    CONSTRAINT probes_success_threshold_check CHECK (((success_threshold >= 1) AND (success_threshold <= 10000))),
    CONSTRAINT probes_timeout_check CHECK (((timeout)::integer > 0))
);

COMMENT ON TABLE towline.probes IS 'Health checks. Times are in seconds.';

COMMENT ON COLUMN towline.probes.http IS 'The path to GET.';

COMMENT ON COLUMN towline.probes.port IS 'Null: the lowest TCP port of the service.';

CREATE TABLE towline.rescue (
    only_row boolean DEFAULT true NOT NULL,
    due_at timestamp with time zone DEFAULT now() NOT NULL,
    last_service text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    last_seq bigint DEFAULT 0 NOT NULL,
    CONSTRAINT rescue_only_row_check CHECK (only_row)
);

COMMENT ON TABLE towline.rescue IS 'When the pool next looks for overlooked tasks, and where in the lines it goes on.';

COMMENT ON COLUMN towline.service_status.canary IS 'Null, or its release, stable_release, image, weight, share, status, replicas and ready_replicas.';

CREATE TABLE towline.stray_marks (
    cluster_number integer NOT NULL,
    namespace text NOT NULL,
    tenant_id text NOT NULL COLLATE pg_catalog."C"
);

COMMENT ON TABLE towline.stray_marks IS 'The marks of suspensions that it has found likewise, which go as those end.';

ALTER TABLE towline.suspensions ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME towline.suspensions_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE towline.tag_lookups (
    asker bigint NOT NULL,
    tenant_id text NOT NULL COLLATE pg_catalog."C",
    image text NOT NULL COLLATE pg_catalog."C",
    digest text,
    failure text,
    is_early boolean NOT NULL,
    asked_at timestamp with time zone DEFAULT now() NOT NULL
);

COMMENT ON TABLE towline.tag_lookups IS 'What registries have answered. A row without an answer is being asked for.';

COMMENT ON COLUMN towline.tag_lookups.asker IS 'The seq of the task, or of its group.';

COMMENT ON COLUMN towline.tag_lookups.is_early IS 'It was asked before the task''s turn.';

CREATE TABLE towline.task_events (
    task_id text NOT NULL COLLATE pg_catalog."C",
    id bigint NOT NULL,
    "time" timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    state text NOT NULL,
    attempt integer NOT NULL,
    worker_id text,
    message text NOT NULL
);

COMMENT ON TABLE towline.task_events IS 'The timeline of each task.';

ALTER TABLE towline.task_events ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME towline.task_events_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE towline.task_prerequisites (
    task_id text NOT NULL COLLATE pg_catalog."C",
    prerequisite_id text NOT NULL COLLATE pg_catalog."C",
    pending boolean DEFAULT true NOT NULL
);

COMMENT ON TABLE towline.task_prerequisites IS 'The order among the members of a group.';

COMMENT ON COLUMN towline.task_prerequisites.pending IS 'False once the prerequisite has ended.';

ALTER TABLE towline.tasks ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME towline.tasks_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE towline.tcp_rules (
    service_id towline.id NOT NULL,
    port towline.port NOT NULL,
    protocol text DEFAULT 'tcp'::text NOT NULL,
    type text DEFAULT 'node_port'::text NOT NULL,
    node_port towline.port,
    annotations jsonb DEFAULT '{}'::jsonb NOT NULL,
    CONSTRAINT annotations_are_an_object_of_strings CHECK (((jsonb_typeof(annotations) = 'object'::text) AND (NOT (annotations @? 'strict $.*?(@.type() != "string")'::jsonpath)))),
    CONSTRAINT tcp_rules_protocol_check CHECK ((protocol = ANY (ARRAY['tcp'::text, 'udp'::text]))),
    CONSTRAINT tcp_rules_type_check CHECK ((type = ANY (ARRAY['node_port'::text, 'load_balancer'::text])))
);

COMMENT ON TABLE towline.tcp_rules IS 'TCP and UDP routes. A rule is served while its port is outer.';

COMMENT ON COLUMN towline.tcp_rules.node_port IS 'Null: the cluster picks one.';

COMMENT ON COLUMN towline.tcp_rules.annotations IS 'For the Service; only those that the operator allows are passed on.';

CREATE TABLE towline.tolerations (
    service_id towline.id NOT NULL,
    key towline.label_key NOT NULL,
    value towline.label_value,
    effect text,
    CONSTRAINT tolerations_effect_check CHECK ((effect = ANY (ARRAY['NoSchedule'::text, 'PreferNoSchedule'::text, 'NoExecute'::text])))
);

ALTER TABLE ONLY towline.tolerations REPLICA IDENTITY FULL;

COMMENT ON TABLE towline.tolerations IS 'Node taints that the service tolerates. A null value or effect matches any.';

CREATE TABLE towline.truncations (
    truncated_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL
);

CREATE TABLE towline.usage_days (
    day timestamp with time zone NOT NULL,
    tenant_id text NOT NULL COLLATE pg_catalog."C",
    service_id text NOT NULL COLLATE pg_catalog."C",
    pod_seconds double precision NOT NULL,
    cpu_seconds double precision NOT NULL,
    memory_gib_seconds double precision NOT NULL,
    quarters smallint[] NOT NULL,
    pod_seconds_by_quarter real[] NOT NULL,
    cpu_seconds_by_quarter real[] NOT NULL,
    memory_gib_seconds_by_quarter real[] NOT NULL,
    cluster_number integer NOT NULL
);

COMMENT ON TABLE towline.usage_days IS 'The sums of short lives, for each day in UTC and each quarter of an hour in it.';

CREATE TABLE towline.usage_lives (
    uid text NOT NULL COLLATE pg_catalog."C",
    tenant_id text NOT NULL COLLATE pg_catalog."C",
    service_id text NOT NULL COLLATE pg_catalog."C",
    began_at timestamp with time zone NOT NULL,
    ended_at timestamp with time zone,
    pods smallint NOT NULL,
    cpu double precision NOT NULL,
    memory_gib double precision NOT NULL,
    storage_gib double precision NOT NULL,
    cluster_number integer NOT NULL,
    CONSTRAINT life_ends_after_it_begins CHECK ((ended_at >= began_at))
);

ALTER TABLE ONLY towline.usage_lives REPLICA IDENTITY FULL;

COMMENT ON TABLE towline.usage_lives IS 'How long each pod and claim has held what. Read it through towline.usage().';

CREATE TABLE towline.usage_sight (
    seen_at timestamp with time zone DEFAULT now() NOT NULL,
    cluster_number integer NOT NULL
);

COMMENT ON TABLE towline.usage_sight IS 'When the lives that have no end were last seen to go on.';

CREATE TABLE towline.used_namespaces (
    namespace text NOT NULL,
    tenant_id text NOT NULL COLLATE pg_catalog."C",
    has_pull_secret boolean DEFAULT false NOT NULL,
    is_being_cleared boolean DEFAULT false NOT NULL,
    cleared_at timestamp with time zone,
    is_inherited boolean DEFAULT false NOT NULL,
    cluster_number integer NOT NULL
);

COMMENT ON TABLE towline.used_namespaces IS 'For whom Towline last wrote to each namespace. It outlives the tenant''s row.';

COMMENT ON COLUMN towline.used_namespaces.is_being_cleared IS 'A delete_tenant has begun, and has not succeeded.';

COMMENT ON COLUMN towline.used_namespaces.is_inherited IS 'The tenant used it before a namespace needed its label, and it may not have that yet.';

CREATE TABLE towline.vacated_places (
    id bigint NOT NULL,
    task_id text NOT NULL COLLATE pg_catalog."C"
);

ALTER TABLE towline.vacated_places ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME towline.vacated_places_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE towline.volumes (
    service_id towline.id NOT NULL,
    name towline.id NOT NULL,
    path towline.mount_path NOT NULL,
    type text DEFAULT 'persistent'::text NOT NULL,
    size text,
    storage_class text,
    claim towline.object_name,
    "from" towline.id,
    CONSTRAINT claim_is_taken_as_it_is CHECK (((claim IS NULL) OR ((type = ANY (ARRAY['persistent'::text, 'shared'::text])) AND (size IS NULL) AND (storage_class IS NULL)))),
    CONSTRAINT from_names_another_service CHECK ((("from")::text <> (service_id)::text)),
    CONSTRAINT from_takes_the_volume_as_it_is CHECK ((("from" IS NULL) OR ((type = ANY (ARRAY['persistent'::text, 'shared'::text])) AND (size IS NULL) AND (storage_class IS NULL) AND (claim IS NULL)))),
    CONSTRAINT memory_has_no_storage_class CHECK (((type <> 'memory'::text) OR (storage_class IS NULL))),
    CONSTRAINT scratch_has_no_storage_class CHECK (((type <> 'scratch'::text) OR (storage_class IS NULL))),
    CONSTRAINT volumes_size_check CHECK ((size ~ '^[1-9][0-9]{0,5}[KMGT]i$'::text)),
    CONSTRAINT volumes_storage_class_check CHECK ((storage_class ~ '^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$'::text)),
    CONSTRAINT volumes_type_check CHECK ((type = ANY (ARRAY['persistent'::text, 'shared'::text, 'memory'::text, 'scratch'::text])))
);

COMMENT ON TABLE towline.volumes IS 'Storage. Deleting a row keeps the claim; only service_gc deletes data.';

COMMENT ON COLUMN towline.volumes.type IS 'persistent: a ReadWriteOnce claim, one a replica if stateful. shared: one ReadWriteMany claim. memory: a tmpfs. scratch: a folder on the node.';

COMMENT ON COLUMN towline.volumes.size IS 'Such as 512Mi or 10Gi. Null: 1Gi for a claim, no limit for memory.';

COMMENT ON COLUMN towline.volumes.claim IS 'A claim that exists in the tenant''s namespace. Towline never changes or deletes it.';

COMMENT ON COLUMN towline.volumes."from" IS 'Another service of the tenant, whose shared volume of the same name this is.';

CREATE TABLE towline.wake_ups (
    worker_id text NOT NULL,
    task_id text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000');

ALTER TABLE ONLY towline.wake_ups REPLICA IDENTITY FULL;

COMMENT ON TABLE towline.wake_ups IS 'Parked tasks that have a new interrupt, until their worker has heard of it.';

ALTER TABLE ONLY towline.app_env
    ADD CONSTRAINT app_env_pkey PRIMARY KEY (tenant_id, app, name);

ALTER TABLE ONLY towline.app_releases
    ADD CONSTRAINT app_releases_pkey PRIMARY KEY (tenant_id, app, number);

ALTER TABLE ONLY towline.applied_policies
    ADD CONSTRAINT applied_policies_pkey PRIMARY KEY (namespace, cluster_number);

ALTER TABLE ONLY towline.apps
    ADD CONSTRAINT apps_pkey PRIMARY KEY (tenant_id, id);

ALTER TABLE ONLY towline.autoscaling
    ADD CONSTRAINT autoscaling_pkey PRIMARY KEY (service_id);

ALTER TABLE ONLY towline.cancellations
    ADD CONSTRAINT cancellations_pkey PRIMARY KEY (id);

ALTER TABLE towline.runs
    ADD CONSTRAINT cause_is_known CHECK ((cause = ANY (ARRAY['release_command'::text, 'check'::text, 'run'::text, 'start'::text, 'schedule'::text]))) NOT VALID;

ALTER TABLE ONLY towline.certificates
    ADD CONSTRAINT certificates_pkey PRIMARY KEY (id);

ALTER TABLE ONLY towline.cluster_records
    ADD CONSTRAINT cluster_records_pkey PRIMARY KEY (number);

ALTER TABLE ONLY towline.cluster_witnesses
    ADD CONSTRAINT cluster_witnesses_pkey PRIMARY KEY (worker_id);

ALTER TABLE ONLY towline.cohort_members
    ADD CONSTRAINT cohort_members_pkey PRIMARY KEY (task_id);

ALTER TABLE ONLY towline.cohorts
    ADD CONSTRAINT cohorts_pkey PRIMARY KEY (id);

ALTER TABLE ONLY towline.config_files
    ADD CONSTRAINT config_files_pkey PRIMARY KEY (service_id, path);

ALTER TABLE ONLY towline.continuity
    ADD CONSTRAINT continuity_pkey PRIMARY KEY (only_row);

ALTER TABLE ONLY towline.dead_letters
    ADD CONSTRAINT dead_letters_pkey PRIMARY KEY (id);

ALTER TABLE ONLY towline.definition_marks
    ADD CONSTRAINT definition_marks_pkey PRIMARY KEY (service_id);

ALTER TABLE ONLY towline.dependencies
    ADD CONSTRAINT dependencies_pkey PRIMARY KEY (service_id, depends_on);

ALTER TABLE ONLY towline.domain_locks
    ADD CONSTRAINT domain_locks_pkey PRIMARY KEY (name);

ALTER TABLE ONLY towline.drifts
    ADD CONSTRAINT drifts_pkey PRIMARY KEY (service_id);

ALTER DOMAIN towline.env_name
    ADD CONSTRAINT env_name_is_an_identifier CHECK ((VALUE ~ '^[ -<>-~]{1,200}$'::text)) NOT VALID;

ALTER TABLE ONLY towline.env
    ADD CONSTRAINT env_pkey PRIMARY KEY (service_id, name);

ALTER TABLE ONLY towline.gate_waits
    ADD CONSTRAINT gate_waits_pkey PRIMARY KEY (waiter_id, awaited_id);

ALTER TABLE ONLY towline.gates
    ADD CONSTRAINT gates_pkey PRIMARY KEY (id);

ALTER TABLE ONLY towline.grantees
    ADD CONSTRAINT grantees_pkey PRIMARY KEY (role);

ALTER TABLE ONLY towline.halted_schedules
    ADD CONSTRAINT halted_schedules_pkey PRIMARY KEY (service_id);

ALTER TABLE ONLY towline.http_rules
    ADD CONSTRAINT http_rules_pkey PRIMARY KEY (domain, path);

ALTER TABLE ONLY towline.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (seq);

ALTER TABLE ONLY towline.inherited_secrets
    ADD CONSTRAINT inherited_secrets_pkey PRIMARY KEY (digest);

ALTER TABLE ONLY towline.intake
    ADD CONSTRAINT intake_pkey PRIMARY KEY (only_row);

ALTER TABLE ONLY towline.kept_definitions
    ADD CONSTRAINT kept_definitions_pkey PRIMARY KEY (task_id);

ALTER TABLE ONLY towline.leaders
    ADD CONSTRAINT leaders_pkey PRIMARY KEY (cluster_number, role);

ALTER TABLE ONLY towline.mirror_health
    ADD CONSTRAINT mirror_health_pkey PRIMARY KEY (cluster_number);

ALTER TABLE ONLY towline.moved_tenants
    ADD CONSTRAINT moved_tenants_pkey PRIMARY KEY (id);

ALTER TABLE ONLY towline.services
    ADD CONSTRAINT name_is_unique_in_its_tenant UNIQUE (tenant_id, name) DEFERRABLE;

ALTER TABLE ONLY towline.node_selectors
    ADD CONSTRAINT node_selectors_pkey PRIMARY KEY (service_id, key);

ALTER TABLE ONLY towline.observed_status
    ADD CONSTRAINT observed_status_pkey PRIMARY KEY (service_id);

ALTER TABLE ONLY towline.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (id);

ALTER TABLE ONLY towline.plugin_env
    ADD CONSTRAINT plugin_env_pkey PRIMARY KEY (service_id, plugin_id, name);

ALTER TABLE ONLY towline.plugins
    ADD CONSTRAINT plugins_pkey PRIMARY KEY (service_id, id);

ALTER TABLE ONLY towline.pool
    ADD CONSTRAINT pool_pkey PRIMARY KEY (only_row);

ALTER TABLE ONLY towline.ports
    ADD CONSTRAINT ports_pkey PRIMARY KEY (service_id, port, transport);

ALTER TABLE ONLY towline.ports
    ADD CONSTRAINT ports_service_id_alias_key UNIQUE (service_id, alias);

ALTER TABLE ONLY towline.probes
    ADD CONSTRAINT probes_pkey PRIMARY KEY (service_id, kind);

ALTER TABLE ONLY towline.releases
    ADD CONSTRAINT releases_pkey PRIMARY KEY (service_id, number);

ALTER TABLE ONLY towline.rescue
    ADD CONSTRAINT rescue_pkey PRIMARY KEY (only_row);

ALTER TABLE ONLY towline.resources
    ADD CONSTRAINT resources_pkey PRIMARY KEY (cluster_id, kind, namespace, name);

ALTER TABLE ONLY towline.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (id);

ALTER TABLE ONLY towline.served_domains
    ADD CONSTRAINT served_domains_pkey PRIMARY KEY (domain, service_id);

ALTER TABLE ONLY towline.service_states
    ADD CONSTRAINT service_states_pkey PRIMARY KEY (service_id);

ALTER TABLE ONLY towline.services
    ADD CONSTRAINT services_pkey PRIMARY KEY (id);

ALTER TABLE ONLY towline.stray_marks
    ADD CONSTRAINT stray_marks_pkey PRIMARY KEY (cluster_number, namespace);

ALTER TABLE ONLY towline.strays
    ADD CONSTRAINT strays_pkey PRIMARY KEY (service_id, cluster_number);

ALTER TABLE ONLY towline.suspensions
    ADD CONSTRAINT suspensions_pkey PRIMARY KEY (id);

ALTER TABLE ONLY towline.tag_lookups
    ADD CONSTRAINT tag_lookups_pkey PRIMARY KEY (asker, tenant_id, image);

ALTER TABLE ONLY towline.task_events
    ADD CONSTRAINT task_events_pkey PRIMARY KEY (task_id, id);

ALTER TABLE ONLY towline.task_prerequisites
    ADD CONSTRAINT task_prerequisites_pkey PRIMARY KEY (task_id, prerequisite_id);

ALTER TABLE ONLY towline.tasks
    ADD CONSTRAINT tasks_pkey PRIMARY KEY (id);

ALTER TABLE ONLY towline.tcp_rules
    ADD CONSTRAINT tcp_rules_pkey PRIMARY KEY (service_id, port, protocol);

ALTER TABLE ONLY towline.tcp_rules
    ADD CONSTRAINT tcp_rules_service_id_node_port_key UNIQUE (service_id, node_port, protocol);

ALTER TABLE ONLY towline.tenants
    ADD CONSTRAINT tenants_namespace_key UNIQUE (namespace, cluster_number);

ALTER TABLE ONLY towline.tenants
    ADD CONSTRAINT tenants_pkey PRIMARY KEY (id);

ALTER TABLE ONLY towline.truncations
    ADD CONSTRAINT truncations_pkey PRIMARY KEY (truncated_at);

ALTER TABLE ONLY towline.usage_days
    ADD CONSTRAINT usage_days_pkey PRIMARY KEY (day, tenant_id, service_id, cluster_number);

ALTER TABLE ONLY towline.usage_sight
    ADD CONSTRAINT usage_sight_pkey PRIMARY KEY (cluster_number);

ALTER TABLE ONLY towline.used_namespaces
    ADD CONSTRAINT used_namespaces_pkey PRIMARY KEY (namespace, cluster_number);

ALTER TABLE ONLY towline.vacated_places
    ADD CONSTRAINT vacated_places_pkey PRIMARY KEY (id);

ALTER TABLE ONLY towline.volumes
    ADD CONSTRAINT volumes_pkey PRIMARY KEY (service_id, name);

ALTER TABLE ONLY towline.volumes
    ADD CONSTRAINT volumes_service_id_path_key UNIQUE (service_id, path);

ALTER TABLE ONLY towline.workers
    ADD CONSTRAINT workers_pkey PRIMARY KEY (id);

CREATE INDEX app_env_unsealed ON towline.app_env USING btree (tenant_id) WHERE ((secret OR sealed) AND (from_secret IS NULL) AND (NOT sealed));

CREATE INDEX applied_policies_tenant_id_idx ON towline.applied_policies USING btree (tenant_id);

CREATE INDEX certificates_tenant_id_idx ON towline.certificates USING btree (tenant_id);

CREATE INDEX certificates_unsealed ON towline.certificates USING btree (id) WHERE (NOT sealed);

CREATE INDEX cohort_members_cohort_id_idx ON towline.cohort_members USING btree (cohort_id);

CREATE INDEX cohorts_group_id_idx ON towline.cohorts USING btree (group_id);

CREATE INDEX cohorts_under_way ON towline.cohorts USING btree (tenant_id, app) WHERE (verdict IS NULL);

CREATE INDEX config_files_unsealed ON towline.config_files USING btree (service_id) WHERE ((secret OR sealed) AND (NOT sealed));

CREATE INDEX dead_letters_created_at_idx ON towline.dead_letters USING btree (created_at);

CREATE INDEX definition_marks_tenant_id_idx ON towline.definition_marks USING btree (tenant_id);

CREATE INDEX dependencies_depends_on_idx ON towline.dependencies USING btree (depends_on);

CREATE INDEX drifts_look_at_idx ON towline.drifts USING btree (look_at) WHERE (look_at IS NOT NULL);

CREATE INDEX drifts_service_id_idx ON towline.drifts USING btree (service_id) WHERE (differences IS NOT NULL);

CREATE UNIQUE INDEX endpoints_service_id_address_coalesce_idx ON towline.endpoints USING btree (service_id, address, COALESCE((port)::integer, 0));

CREATE INDEX env_unsealed ON towline.env USING btree (service_id) WHERE ((secret OR sealed) AND (from_secret IS NULL) AND (NOT sealed));

CREATE INDEX gate_waits_awaited_id_waiter_id_idx ON towline.gate_waits USING btree (awaited_id, waiter_id);

CREATE INDEX http_rules_certificate_id_idx ON towline.http_rules USING btree (certificate_id) WHERE (certificate_id IS NOT NULL);

CREATE INDEX http_rules_service_id_idx ON towline.http_rules USING btree (service_id);

CREATE INDEX http_rules_zone_first_label_idx ON towline.http_rules USING btree (towline.zone(domain), towline.first_label(domain));

CREATE INDEX inbox_by_id ON towline.inbox USING hash (id COLLATE "C");

CREATE UNIQUE INDEX one_cluster_an_id ON towline.cluster_records USING btree (id) WHERE (removed_at IS NULL);

CREATE UNIQUE INDEX one_id_a_cluster ON towline.cluster_records USING btree (uid) WHERE (removed_at IS NULL);

CREATE UNIQUE INDEX one_life_at_a_time ON towline.usage_lives USING btree (uid) WHERE (ended_at IS NULL);

CREATE UNIQUE INDEX one_running_task_a_service ON towline.tasks USING btree (service_id) WHERE ((state = 'running'::text) AND (NOT is_aside));

CREATE UNIQUE INDEX one_suspension_a_tenant ON towline.suspensions USING btree (tenant_id) WHERE (ended_at IS NULL);

CREATE INDEX plugin_env_unsealed ON towline.plugin_env USING btree (service_id) WHERE ((secret OR sealed) AND (from_secret IS NULL) AND (NOT sealed));

CREATE UNIQUE INDEX ports_as_published ON towline.ports USING btree (service_id, port, protocol);

ALTER TABLE ONLY towline.ports REPLICA IDENTITY USING INDEX ports_as_published;

CREATE INDEX releases_service_id_number_idx ON towline.releases USING btree (service_id, number) WHERE ((spec #> '{network,certificates}'::text[]) <> '[]'::jsonb);

CREATE INDEX releases_unsealed ON towline.releases USING btree (service_id, number) WHERE 
CASE
    WHEN (spec ? 'sealed'::text) THEN (spec @? '$."pod"."spec"."imports".*?(!(@ starts with "k"))'::jsonpath)
    ELSE ((spec @? '$."pod"."secret"."name"'::jsonpath) OR (spec @? '$."canary"."pod"."secret"."name"'::jsonpath) OR (spec @? '$."network"."certificates"[*]'::jsonpath))
END;

CREATE INDEX releases_with_others_volumes ON towline.releases USING btree (service_id, number) WHERE (spec @? '$?(exists (@."pod"."spec"."volumes"[*]."from") || exists (@."canary"."pod"."spec"."volumes"[*]."from"))'::jsonpath);

CREATE INDEX resources_service_id_idx ON towline.resources USING btree (service_id);

CREATE UNIQUE INDEX route_is_unique ON towline.http_rules USING btree (rtrim(lower(domain), '.'::text), path);

CREATE INDEX runs_finished_at_idx ON towline.runs USING btree (finished_at);

CREATE INDEX runs_service_id_started_at_idx ON towline.runs USING btree (service_id, started_at);

CREATE INDEX runs_task_id_idx ON towline.runs USING btree (task_id) WHERE (task_id IS NOT NULL);

CREATE INDEX runs_unkeyed ON towline.runs USING btree (template) WHERE (template !~~ 'k%'::text);

CREATE INDEX served_domains_service_id_idx ON towline.served_domains USING btree (service_id);

CREATE INDEX served_domains_zone_first_label_idx ON towline.served_domains USING btree (towline.zone(domain), towline.first_label(domain));

CREATE INDEX service_states_cleared_at_idx ON towline.service_states USING btree (cleared_at) WHERE (namespace IS NULL);

CREATE INDEX service_states_namespace_idx ON towline.service_states USING btree (namespace);

CREATE INDEX service_states_service_id_idx ON towline.service_states USING btree (service_id) WHERE (doubted_after IS NOT NULL);

CREATE INDEX service_states_tenant_id_idx ON towline.service_states USING btree (tenant_id);

CREATE INDEX service_states_unkeyed ON towline.service_states USING btree (prepared_template) WHERE (prepared_template !~~ 'k%'::text);

CREATE INDEX services_of_app ON towline.services USING btree (tenant_id, app) WHERE (app IS NOT NULL);

CREATE INDEX suspensions_tenant_id_first_seq_idx ON towline.suspensions USING btree (tenant_id, first_seq);

CREATE INDEX tag_lookups_asked_at_idx ON towline.tag_lookups USING btree (asked_at);

CREATE INDEX task_prerequisites_prerequisite_id_idx ON towline.task_prerequisites USING btree (prerequisite_id);

CREATE INDEX task_prerequisites_task_id_pending_idx ON towline.task_prerequisites USING btree (task_id, pending);

CREATE INDEX tasks_barriers ON towline.tasks USING btree (tenant_id, seq) WHERE ((state = ANY (ARRAY['queued'::text, 'running'::text])) AND (scope = 'tenant'::text));

CREATE INDEX tasks_by_age ON towline.tasks USING btree (created_at);

CREATE INDEX tasks_by_service ON towline.tasks USING btree (service_id, created_at);

CREATE INDEX tasks_finished ON towline.tasks USING btree (finished_at) WHERE (finished_at IS NOT NULL);

CREATE INDEX tasks_for_any_cluster ON towline.tasks USING btree (runs_in) WHERE ((finished_at IS NULL) AND ((cluster_number IS NULL) OR cancel_requested));

CREATE INDEX tasks_for_trouble ON towline.tasks USING btree (created_at) WHERE (username = 'towline (watching a canary)'::text);

CREATE INDEX tasks_gone_wrong ON towline.tasks USING btree (created_at) WHERE (state <> ALL (ARRAY['queued'::text, 'running'::text, 'succeeded'::text, 'skipped'::text]));

CREATE INDEX tasks_in_line ON towline.tasks USING btree (service_id, seq) WHERE (finished_at IS NULL);

CREATE INDEX tasks_interrupting ON towline.tasks USING btree (service_id, precedence, seq) WHERE ((state = ANY (ARRAY['queued'::text, 'running'::text])) AND (precedence IS NOT NULL));

CREATE INDEX tasks_interrupting_a_tenant ON towline.tasks USING btree (tenant_id, seq) WHERE ((state = ANY (ARRAY['queued'::text, 'running'::text])) AND (precedence = 'always'::text) AND (service_id IS NULL));

CREATE INDEX tasks_of_group ON towline.tasks USING btree (group_id, ((finished_at IS NULL))) WHERE (group_id IS NOT NULL);

CREATE INDEX tasks_of_tenant ON towline.tasks USING btree (tenant_id, seq) WHERE (finished_at IS NULL);

CREATE INDEX tasks_parked ON towline.tasks USING btree (worker_id) WHERE ((state = 'running'::text) AND (parked_at_ms IS NOT NULL));

CREATE INDEX tasks_runnable ON towline.tasks USING btree (runs_in, COALESCE(tenant_id, ''::text), runnable_at) WHERE ((state = 'queued'::text) AND (runnable_at IS NOT NULL));

CREATE INDEX tasks_under_way ON towline.tasks USING btree (runs_in, tenant_id) WHERE ((state = 'running'::text) AND (parked_at_ms IS NULL));

CREATE INDEX tasks_with_password ON towline.tasks USING btree (id) WHERE (password IS NOT NULL);

CREATE UNIQUE INDEX tolerations_service_id_key_coalesce_coalesce1_idx ON towline.tolerations USING btree (service_id, key, COALESCE((value)::text, ''::text), COALESCE(effect, ''::text));

CREATE INDEX usage_lives_by_time ON towline.usage_lives USING gist (tstzrange(began_at, ended_at));

CREATE INDEX usage_lives_ended ON towline.usage_lives USING btree (ended_at) WHERE (ended_at IS NOT NULL);

CREATE INDEX usage_lives_short ON towline.usage_lives USING btree (ended_at) WHERE ((pods > 0) AND ((ended_at - began_at) < '06:00:00'::interval));

CREATE INDEX usage_lives_uid_idx ON towline.usage_lives USING btree (uid);

CREATE INDEX used_namespaces_cleared_at_idx ON towline.used_namespaces USING btree (cleared_at) WHERE (cleared_at IS NOT NULL);

CREATE INDEX used_namespaces_tenant_id_idx ON towline.used_namespaces USING btree (tenant_id);

CREATE INDEX volumes_by_owner ON towline.volumes USING btree ("from") WHERE ("from" IS NOT NULL);

CREATE INDEX wake_ups_worker_id_idx ON towline.wake_ups USING btree (worker_id);

ALTER TABLE ONLY towline.app_env
    ADD CONSTRAINT app_env_app_fkey FOREIGN KEY (tenant_id, app) REFERENCES towline.apps(tenant_id, id) ON DELETE CASCADE;

ALTER TABLE ONLY towline.apps
    ADD CONSTRAINT apps_tenant_id_fkey FOREIGN KEY (tenant_id) REFERENCES towline.tenants(id) ON DELETE CASCADE;

ALTER TABLE ONLY towline.autoscaling
    ADD CONSTRAINT autoscaling_service_id_fkey FOREIGN KEY (service_id) REFERENCES towline.services(id) ON DELETE CASCADE;

ALTER TABLE ONLY towline.certificates
    ADD CONSTRAINT certificates_tenant_id_fkey FOREIGN KEY (tenant_id) REFERENCES towline.tenants(id) ON DELETE CASCADE;

ALTER TABLE ONLY towline.cohort_members
    ADD CONSTRAINT cohort_members_task_id_fkey FOREIGN KEY (task_id) REFERENCES towline.tasks(id) ON DELETE CASCADE;

ALTER TABLE ONLY towline.cohorts
    ADD CONSTRAINT cohorts_group_id_fkey FOREIGN KEY (group_id) REFERENCES towline.tasks(id) ON DELETE CASCADE;

ALTER TABLE ONLY towline.config_files
    ADD CONSTRAINT config_files_service_id_fkey FOREIGN KEY (service_id) REFERENCES towline.services(id) ON DELETE CASCADE;

ALTER TABLE ONLY towline.dependencies
    ADD CONSTRAINT dependencies_depends_on_fkey FOREIGN KEY (depends_on) REFERENCES towline.services(id) DEFERRABLE INITIALLY DEFERRED;

ALTER TABLE ONLY towline.dependencies
    ADD CONSTRAINT dependencies_service_id_fkey FOREIGN KEY (service_id) REFERENCES towline.services(id) ON DELETE CASCADE;

ALTER TABLE ONLY towline.endpoints
    ADD CONSTRAINT endpoints_service_id_fkey FOREIGN KEY (service_id) REFERENCES towline.services(id) ON DELETE CASCADE;

ALTER TABLE ONLY towline.env
    ADD CONSTRAINT env_service_id_fkey FOREIGN KEY (service_id) REFERENCES towline.services(id) ON DELETE CASCADE;

ALTER TABLE ONLY towline.http_rules
    ADD CONSTRAINT http_rules_certificate_id_fkey FOREIGN KEY (certificate_id) REFERENCES towline.certificates(id) DEFERRABLE INITIALLY DEFERRED;

ALTER TABLE ONLY towline.http_rules
    ADD CONSTRAINT http_rules_service_id_fkey FOREIGN KEY (service_id) REFERENCES towline.services(id) ON DELETE CASCADE;

ALTER TABLE ONLY towline.node_selectors
    ADD CONSTRAINT node_selectors_service_id_fkey FOREIGN KEY (service_id) REFERENCES towline.services(id) ON DELETE CASCADE;

ALTER TABLE ONLY towline.plugin_env
    ADD CONSTRAINT plugin_env_service_id_plugin_id_fkey FOREIGN KEY (service_id, plugin_id) REFERENCES towline.plugins(service_id, id) ON DELETE CASCADE;

ALTER TABLE ONLY towline.plugins
    ADD CONSTRAINT plugins_service_id_fkey FOREIGN KEY (service_id) REFERENCES towline.services(id) ON DELETE CASCADE;

ALTER TABLE ONLY towline.ports
    ADD CONSTRAINT ports_service_id_fkey FOREIGN KEY (service_id) REFERENCES towline.services(id) ON DELETE CASCADE;

ALTER TABLE ONLY towline.probes
    ADD CONSTRAINT probes_service_id_fkey FOREIGN KEY (service_id) REFERENCES towline.services(id) ON DELETE CASCADE;

ALTER TABLE ONLY towline.releases
    ADD CONSTRAINT releases_service_id_fkey FOREIGN KEY (service_id) REFERENCES towline.service_states(service_id) ON DELETE CASCADE;

ALTER TABLE ONLY towline.http_rules
    ADD CONSTRAINT rule_names_a_port_of_its_service FOREIGN KEY (service_id, port, transport) REFERENCES towline.ports(service_id, port, transport) ON DELETE CASCADE;

ALTER TABLE ONLY towline.tcp_rules
    ADD CONSTRAINT rule_names_a_port_of_its_service FOREIGN KEY (service_id, port, protocol) REFERENCES towline.ports(service_id, port, transport) ON DELETE CASCADE;

ALTER TABLE ONLY towline.served_domains
    ADD CONSTRAINT served_domains_service_id_fkey FOREIGN KEY (service_id) REFERENCES towline.service_states(service_id) ON DELETE CASCADE;

ALTER TABLE ONLY towline.services
    ADD CONSTRAINT services_app_fkey FOREIGN KEY (tenant_id, app) REFERENCES towline.apps(tenant_id, id);

ALTER TABLE ONLY towline.services
    ADD CONSTRAINT services_tenant_id_fkey FOREIGN KEY (tenant_id) REFERENCES towline.tenants(id) ON DELETE CASCADE;

ALTER TABLE ONLY towline.task_events
    ADD CONSTRAINT task_events_task_id_fkey FOREIGN KEY (task_id) REFERENCES towline.tasks(id) ON DELETE CASCADE;

ALTER TABLE ONLY towline.task_prerequisites
    ADD CONSTRAINT task_prerequisites_task_id_fkey FOREIGN KEY (task_id) REFERENCES towline.tasks(id) ON DELETE CASCADE;

ALTER TABLE ONLY towline.tcp_rules
    ADD CONSTRAINT tcp_rules_service_id_fkey FOREIGN KEY (service_id) REFERENCES towline.services(id) ON DELETE CASCADE;

ALTER TABLE ONLY towline.tolerations
    ADD CONSTRAINT tolerations_service_id_fkey FOREIGN KEY (service_id) REFERENCES towline.services(id) ON DELETE CASCADE;

ALTER TABLE ONLY towline.volumes
    ADD CONSTRAINT volumes_service_id_fkey FOREIGN KEY (service_id) REFERENCES towline.services(id) ON DELETE CASCADE;
