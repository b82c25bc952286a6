-- The schema as the migrations leave it, with each function as it is now. It is for reading: to
-- change the schema, add a migration, and run scripts/prepare-sql, which writes this file.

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

CREATE FUNCTION towline.admit(ids text[]) RETURNS jsonb
    LANGUAGE plpgsql
    AS $$
begin
    update towline.intake set subscription = gen_random_uuid(), recorded_at = clock_timestamp();
    return towline.admit_batch(ids);
end $$;

CREATE FUNCTION towline.admit_batch(ids text[]) RETURNS jsonb
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    candidates text[];
    interrupted text[];
begin
    perform towline.announce(t) from towline.tasks t where id = any(ids) and (state = 'rejected') is true;

    with added as materialized (select id, precedence, scope, service_id, tenant_id from towline.tasks where id = any(ids)),
         lines as materialized (
             select towline.head_of_line(service_id) as head, count(precedence) > 0 as is_interrupted
             from added where scope = 'service' group by service_id)
    select array(select head from lines) || array(select id from added where scope <> 'service'),
           array(select head from lines where is_interrupted) || array(
               select unnest(towline.fronts_after(tenant_id, 0)) from added
               where scope = 'tenant' and precedence is not null group by tenant_id)
    into candidates, interrupted;

    -- A backoff ends early, and a parked task is told, so that each can see what stands behind it.
    update towline.tasks set runnable_at = null where id = any(array(
        select id from towline.tasks where id = any(interrupted) and (state = 'queued' and runnable_at > clock_timestamp()) is true
        for no key update skip locked));
    insert into towline.wake_ups select worker_id, id from towline.tasks
    where id = any(interrupted) and (state = 'running' and parked_at_ms is not null) is true;
    return towline.promote(candidates || interrupted);
end $$;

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
    format integer DEFAULT 1 NOT NULL,
    precedence text,
    yields boolean,
    parked_at_ms bigint,
    is_aside boolean DEFAULT false NOT NULL,
    gives_up_at timestamp with time zone,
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

COMMENT ON COLUMN towline.tasks.decision IS 'The task''s program, so that a later attempt goes on from there.';

COMMENT ON COLUMN towline.tasks.format IS 'A worker must know this format to take the task.';

COMMENT ON COLUMN towline.tasks.precedence IS 'When it ends the waiting of the tasks before it: always, if_valid, if_different, or null for never.';

COMMENT ON COLUMN towline.tasks.yields IS 'Whether a task behind it can end its waiting.';

COMMENT ON COLUMN towline.tasks.parked_at_ms IS 'While it waits without a slot: its worker''s clock when waited_ms was saved.';

COMMENT ON COLUMN towline.tasks.is_aside IS 'It has left its line, so no task waits for it.';

COMMENT ON COLUMN towline.tasks.gives_up_at IS 'The deadline of the wait that its latest progress was about.';

CREATE FUNCTION towline.announce(task towline.tasks, beginning boolean DEFAULT false) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    perform towline.announce_all(array[task], beginning);
end $$;

CREATE FUNCTION towline.announce_all(tasks towline.tasks[], beginning boolean) RETURNS void
    LANGUAGE plpgsql
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
begin
    with announced as materialized (
             select task.id, task.type, task.service_id, task.state, task.lease, task.worker_id, task.message,
                    task.correlation_id, task.traceparent, case when has_ended then task.reply_to end as reply_to,
                    jsonb_build_object(
                        'id', task.id, 'type', task.type, 'service_id', task.service_id, 'tenant_id', task.tenant_id,
                        'group_id', task.group_id, 'event_id', task.event_id, 'user', task.username, 'state', task.state,
                        'code', task.code, 'message', task.message, 'release', task.release,
                        'rolled_back_to', task.rolled_back_to,
                        'step', case when not has_ended then 'appruntime' when is_bad then 'callback' else 'last' end,
                        'status', case when beginning then 'starting' when not has_ended then 'running'
                                       when task.state = 'timed_out' then 'timeout'
                                       when is_bad then 'failure' else 'success' end,
                        'level', case when is_bad then 'error' else 'info' end,
                        'time', towline.rfc3339(moment)) as event
             from unnest(tasks) task, clock_timestamp() moment,
                  lateral (select task.finished_at is not null) ending (has_ended),
                  lateral (select has_ended and task.state not in ('succeeded', 'skipped')) verdict (is_bad)
             -- A group began with its first member, and not when a worker takes it up to sum them up.
             where case when beginning and task.scope = 'group'
                        then (select min(id) from towline.task_events where task_id = task.id) is null else true end),
         timeline as (
             insert into towline.task_events (task_id, state, attempt, worker_id, message)
             select id, state, lease, worker_id, message from announced)
    insert into towline.outbox (routing_key, is_reply, payload, correlation_id, traceparent)
    select concat_ws('.', state, type, coalesce(service_id, '-')), false, event, correlation_id, traceparent from announced
    union all
    select reply_to, true, event, correlation_id, traceparent from announced where reply_to is not null;
end $$;

CREATE FUNCTION towline.announce_group() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    group_task towline.tasks;
    announced_at timestamptz := (select time from towline.task_events where task_id = new.group_id order by id desc limit 1);
begin
    if announced_at is not null and new.finished_at is null or announced_at is null and new.lease = 0 then
        return null;
    end if;
    -- Counting the members of a large group after each one would take as long as running them.
    if announced_at > now() - interval '1 s' then
        perform from towline.tasks where group_id = new.group_id offset 100 limit 1;
        if found then
            return null;
        end if;
    end if;

    select * into group_task from towline.tasks
    where id = new.group_id and (state = 'queued' and runnable_at is null) is true for no key update skip locked;
    if not found or group_task.message = towline.progress_of(new.group_id) then
        return null;
    end if;
    update towline.tasks set message = towline.progress_of(id), started_at = coalesce(started_at, new.started_at, clock_timestamp())
    where id = new.group_id returning * into group_task;
    group_task.state := 'running';
    perform towline.announce(group_task, beginning => announced_at is null);
    return null;
end $$;

CREATE FUNCTION towline.ascii_domain(domain text) RETURNS text
    LANGUAGE plpgsql IMMUTABLE STRICT
    AS $$
-- `lower` knows only the letters of the database's locale, which may be ASCII alone. These are the Latin, Greek,
-- Cyrillic and Armenian ones.
declare
    capitals constant text :=
        'ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÐÑÒÓÔÕÖØÙÚÛÜÝÞĀĂĄĆĈĊČĎĐĒĔĖĘĚĜĞĠĢĤĦĨĪĬĮĴĶĹĻĽŁŃŅŇŊŌŎŐŒŔŖŘŚŜŞŠŢŤŦŨŪŬŮŰŲŴŶŸŹŻŽƠƢƤƦƧƩƬƮƯȘ'
        'ȚΆΈΉΊΌΎΏΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩΪΫЀЁЂЃЄЅІЇЈЉЊЋЌЍЎЏАБВГДЕЖЗИЙКЛМНОПРСТУФХЦЧШЩЪЫЬЭЮЯҐҒҔҖҘҚҜҞҠҢҤҦҨҪҬҮҰҲ'
        'ҴҶҸҺҼҾӀӁӃӅӇӉӋӍӐӒӔӖӘӚӜӞӠӢӤӦӨԱԲԳԴԵԶԷԸԹԺԻԼԽԾԿՀՁՂՃՄՅՆՇՈՉՊՋՌՍՎՏՐՑՒՓՔՕՖẠẢẤẦẨẪẬẮẰẲẴẶẸẺẼẾỀỂỄỆỈỊỌỎỐỒỔỖỘỚỜỞỠỢỤ'
        'ỦỨỪỬỮỰỲỴỶỸ。';
    smalls constant text :=
        'àáâãäåæçèéêëìíîïðñòóôõöøùúûüýþāăąćĉċčďđēĕėęěĝğġģĥħĩīĭįĵķĺļľłńņňŋōŏőœŕŗřśŝşšţťŧũūŭůűųŵŷÿźżžơƣƥʀƨʃƭʈưș'
        'țάέήίόύώαβγδεζηθικλμνξοπρστυφχψωϊϋѐёђѓєѕіїјљњћќѝўџабвгдежзийклмнопрстуфхцчшщъыьэюяґғҕҗҙқҝҟҡңҥҧҩҫҭүұҳ'
        'ҵҷҹһҽҿӏӂӄӆӈӊӌӎӑӓӕӗәӛӝӟӡӣӥӧөաբգդեզէըթժիլխծկհձղճմյնշոչպջռսվտրցւփքօֆạảấầẩẫậắằẳẵặẹẻẽếềểễệỉịọỏốồổỗộớờởỡợụ'
        'ủứừửữựỳỵỷỹ.';
    -- A soft hyphen, a zero-width space, a word joiner and a byte order mark.
    ignored constant text := chr(173) || chr(8203) || chr(8288) || chr(65279);
    folded text;
begin
    -- One that is too long is about to be refused.
    if octet_length(domain) = length(domain) or length(domain) > 255 then
        return rtrim(lower(domain), '.');
    end if;
    folded := rtrim(lower(translate(normalize(domain, nfkc), capitals || ignored, smalls)), '.');
    return (select string_agg(towline.punycode(label), '.' order by place)
            from string_to_table(folded, '.') with ordinality labels (label, place));
end $$;

CREATE FUNCTION towline.awaits_comparison() RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
begin
    return (select is_compared from towline.continuity) is not true or towline.looks_restored();
end $$;

CREATE FUNCTION towline.database_stamp() RETURNS text
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
begin
    return concat_ws('/', (select oid from pg_database where datname = current_database()),
                     (select tableoid || '/' || xmin from towline._sqlx_migrations where version = 1));
end $$;

CREATE FUNCTION towline.timeline() RETURNS text
    LANGUAGE plpgsql
    AS $$
begin
    return left(pg_walfile_name(pg_current_wal_lsn()), 8);
exception when others then
    return null;
end $$;

CREATE TABLE towline.continuity (
    only_row boolean DEFAULT true NOT NULL,
    stamp text DEFAULT towline.database_stamp() NOT NULL,
    timeline text DEFAULT towline.timeline(),
    beats bigint DEFAULT 0 NOT NULL,
    beat_at timestamp with time zone DEFAULT now() NOT NULL,
    beating_since timestamp with time zone DEFAULT now() NOT NULL,
    is_restore_declared boolean DEFAULT false NOT NULL,
    restored_at timestamp with time zone,
    cancels_tasks boolean DEFAULT false NOT NULL,
    is_compared boolean DEFAULT true NOT NULL,
    compared_in_term bigint,
    cluster_uid text,
    cluster_version bigint DEFAULT 0 NOT NULL,
    cluster_epoch bigint DEFAULT 0 NOT NULL,
    replaced_at timestamp with time zone,
    CONSTRAINT continuity_only_row_check CHECK (only_row)
);

COMMENT ON TABLE towline.continuity IS 'By which workers tell that the database was restored, or the cluster replaced.';

COMMENT ON COLUMN towline.continuity.beats IS 'Every worker counts it up, and so notices when it has gone back.';

COMMENT ON COLUMN towline.continuity.beating_since IS 'The end of the last spell in which no worker counted.';

COMMENT ON COLUMN towline.continuity.cancels_tasks IS 'The unfinished tasks are from before a restore, and must not run again.';

COMMENT ON COLUMN towline.continuity.is_compared IS 'False from a restore until what the cluster has beyond it is on record.';

COMMENT ON COLUMN towline.continuity.compared_in_term IS 'The last term in which the mirror''s leader made that comparison.';

COMMENT ON COLUMN towline.continuity.cluster_uid IS 'Of the namespace kube-system.';

COMMENT ON COLUMN towline.continuity.cluster_version IS 'The highest resource version that a list of namespaces has had.';

COMMENT ON COLUMN towline.continuity.cluster_epoch IS 'Changes whenever the cluster is found to be replaced.';

CREATE FUNCTION towline.beat(known_beats bigint, known_time double precision) RETURNS towline.continuity
    LANGUAGE plpgsql
    AS $$
declare
    recorded towline.continuity;
    is_copy boolean;
    may_be_behind boolean;
begin
    select * into recorded from towline.continuity for update;
    if not found then
        raise cannot_connect_now using message = 'it is being restored';
    end if;
    is_copy := towline.looks_restored();
    -- A worker that has run all along knows whether anything was lost. To a new one, a long
    -- failover looks the same as a point-in-time recovery.
    may_be_behind := coalesce(recorded.beats < known_beats,
                              recorded.timeline <> towline.timeline() and recorded.beat_at < now() - interval '1 min');
    if is_copy or may_be_behind then
        -- This key is the last thing that pg_restore makes.
        if not exists (select from pg_constraint where conrelid = 'towline.volumes'::regclass and contype = 'f') then
            raise cannot_connect_now using message = 'it is being restored';
        end if;
        -- After a failover that dropped a few commits, the unfinished tasks are still to be done.
        update towline.continuity set
            is_restore_declared = false, restored_at = now(), is_compared = false,
            beats = greatest(beats, towline.fresh_count()),
            cancels_tasks = cancels_tasks or is_copy or (beat_at < to_timestamp(known_time) - interval '1 min') is true;
        perform towline.depose_leaders();
        update towline.inbox set is_void = true where stamp = recorded.stamp and (select cancels_tasks from towline.continuity);
        update towline.service_states set doubted_after = 'restore' where release is not null;
    end if;
    update towline.continuity set
        beats = beats + 1, beat_at = now(), stamp = towline.database_stamp(), timeline = towline.timeline(),
        beating_since = case when beat_at < now() - interval '12 s' then now() else beating_since end
    returning * into recorded;
    return recorded;
end $$;

CREATE FUNCTION towline.begin_batch(own text) RETURNS text
    LANGUAGE plpgsql
    AS $$
declare
    previous text;
begin
    perform towline.lock_order(alone => true);
    select subscription into previous from towline.intake;
    update towline.intake set subscription = own, recorded_at = clock_timestamp() where own is not null;
    return previous;
end $$;

CREATE FUNCTION towline.begin_job(task_id text, worker text, held integer, program jsonb, written jsonb) RETURNS jsonb
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    task towline.tasks;
    plan constant jsonb := program #> '{course,job}';
    why constant text := plan ->> 'cause';
begin
    perform towline.lock_order(alone => false);
    task := towline.lock_held(begin_job.task_id, worker, held);
    if task.id is null then
        return null;
    end if;
    update towline.tasks set
        decision = program, format = greatest(format, (program ->> 'format')::integer), waited_ms = 0,
        release = (plan ->> 'release')::integer, yields = why = 'start', is_aside = why = 'run'
    where id = task.id;
    insert into towline.runs (id, service_id, tenant_id, task_id, cause, name, template, is_jobs_own)
    values (plan #>> '{started,uid}', task.service_id, task.tenant_id, task.id, why, plan #>> '{key,name}',
            plan ->> 'template', (plan ->> 'is_jobs_own')::boolean)
    on conflict do nothing;
    if why = 'run' then
        return towline.promote(towline.make_way(task));
    end if;
    update towline.service_states set prepared_template = null, writes = coalesce(written, writes) where service_id = task.service_id;
    return '[]';
end $$;

CREATE FUNCTION towline.begin_scheduled_run(run jsonb) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    state towline.service_states;
begin
    select * into state from towline.service_states where service_id = run ->> 'service_id' and namespace = run ->> 'namespace';
    if not found then
        return false;
    end if;
    insert into towline.runs (id, service_id, tenant_id, cause, name, started_at, is_jobs_own)
    values (run ->> 'id', state.service_id, state.tenant_id, 'schedule', run ->> 'name',
            coalesce((run ->> 'started_at')::timestamptz, now()), true)
    on conflict do nothing;
    return true;
end $$;

CREATE FUNCTION towline.behind_gates(start text) RETURNS text
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
declare
    reached text := start;
begin
    while exists (select from towline.gates where id = reached) loop
        reached := (select awaited_id from towline.gate_waits where waiter_id = reached order by awaited_id limit 1);
    end loop;
    return reached;
end $$;

CREATE FUNCTION towline.blame(wanted towline.definition_row, stored jsonb, code text, broken text, culprit text, said text) RETURNS jsonb
    LANGUAGE plpgsql
    AS $$
-- Turns an error into a field and a sentence. It leaves out PostgreSQL's detail, which quotes the whole row.
declare
    known constant towline.constraint_sentences := (select s from towline.constraint_sentences s where name = broken);
    key text := coalesce(known.key, towline.unfit_key(wanted.relation, stored));
    reason text := coalesce(known.sentence, said);
begin
    case code
    when '22023' then
        return towline.mistake(culprit, said);
    when '23502' then
        -- A rule without a domain fails first at the lock on that name.
        key := case when wanted.relation = 'http_rules' and culprit = 'name' then 'domain' else culprit end;
        reason := case when wanted.relation = 'http_rules' and key = 'port' then 'list a TCP port under `ports`' else 'it is missing' end;
    when '22003' then
        reason := 'the number is out of range';
    when '23P01' then
        key := 'domain';
    else
        null;
    end case;
    return towline.mistake(concat_ws('.', wanted.place, case when not wanted.implied ? key then key end), reason);
end $$;

CREATE FUNCTION towline.blocker(task towline.tasks) RETURNS text
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return towline.behind_gates(towline.blocking_task_or_gate(task));
end $$;

CREATE FUNCTION towline.blocking_session(waiting integer) RETURNS integer
    LANGUAGE sql
    RETURN (WITH RECURSIVE chain(pid) AS (SELECT unnest(pg_blocking_pids(blocking_session.waiting)) AS unnest UNION SELECT unnest(pg_blocking_pids(chain_1.pid)) AS unnest FROM chain chain_1) SELECT chain.pid FROM (chain LEFT JOIN pg_stat_activity USING (pid)) ORDER BY (cardinality(pg_blocking_pids(chain.pid))), pg_stat_activity.xact_start LIMIT 1);

CREATE FUNCTION towline.blocking_task_or_gate(task towline.tasks) RETURNS text
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
declare
    obstacle text;
begin
    if task.scope = 'service' then
        obstacle := nullif(towline.head_of_line(task.service_id), task.id);
    elsif task.scope = 'tenant' then
        obstacle := (select id from towline.tasks
                     where tenant_id = task.tenant_id and finished_at is null and not is_aside and seq < task.seq order by seq limit 1);
    else
        -- In the group's index the unfinished members come last.
        obstacle := (select id from (select id, finished_at from towline.tasks where group_id = task.id
                                     order by (finished_at is null) desc limit 1) member where finished_at is null);
    end if;
    if obstacle is null then
        obstacle := (select id from towline.next_barrier(task.tenant_id, 0) where seq < task.seq);
    end if;
    if obstacle is not null or task.group_id is null then
        return obstacle;
    end if;

    -- With `pending = true` the primary key would do as well, and walk past all that have ended.
    obstacle := coalesce(
        (select prerequisite_id from towline.task_prerequisites p where task_id = task.id and pending >= true
            and (select finished_at is null from towline.tasks where id = p.prerequisite_id) order by pending limit 1),
        (select awaited_id from towline.gate_waits where waiter_id = task.id order by awaited_id limit 1));
    return case when obstacle is not null and towline.interrupter(task) is null then obstacle end;
end $$;

CREATE FUNCTION towline.cancel(task_id text) RETURNS integer
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    reached integer;
    known integer;
begin
    if not (has_table_privilege('towline.tasks', 'update') or has_table_privilege('towline.inbox', 'insert')) then
        raise insufficient_privilege using message = 'permission denied to cancel tasks';
    end if;
    select count(*) filter (where finished_at is null), count(*) into reached, known
    from towline.tasks where id = cancel.task_id or group_id = cancel.task_id;
    if reached > 0 then
        set constraints towline.carry_out_cancellation deferred;
        insert into towline.cancellations (task_id) values (cancel.task_id);
    elsif known = 0 and has_table_privilege('towline.inbox', 'insert') and has_table_privilege('towline.task_status', 'select') then
        -- The view also has a task that intake has moved out of the inbox just now.
        select count(towline.enqueue('cancel', jsonb_build_object('task_id', id))) into reached
        from towline.task_status where id = cancel.task_id;
    end if;
    return reached;
end $$;

CREATE FUNCTION towline.cancel_now(target text) RETURNS jsonb
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
-- Returns tickets for the tasks that were behind it.
declare
    task record;
    successor text;
    candidates text[] := '{}';
begin
    -- All are locked at once, and in the order that `promote` takes. Otherwise workers would go on
    -- claiming members, and each that ended would hold a connection while it waited for the group.
    perform from towline.tasks where (id = target or group_id = target) and (finished_at is null) is true
    order by seq for no key update;
    for task in select id, state, scope, decision is not null as has_decided from towline.tasks
                where (id = target or group_id = target) and (finished_at is null) is true order by seq desc
    loop
        if task.state = 'running' or task.scope = 'group' then
            update towline.tasks set cancel_requested = true where id = task.id;
            continue;
        end if;
        foreach successor in array towline.end_task(task.id, jsonb_build_object(
            'state', 'cancelled', 'code', 'cancelled', 'message',
            case when task.has_decided then 'cancelled midway; what it had changed stays'
                 else 'cancelled before it changed anything' end))
        loop
            candidates := array_append(candidates, successor);
        end loop;
    end loop;
    return towline.promote(candidates);
end $$;

CREATE FUNCTION towline.cancel_restored_tasks(held bigint, most integer) RETURNS boolean
    LANGUAGE plpgsql
    SET jit TO 'off'
    AS $$
declare
    ids text[];
begin
    perform towline.lead_mirror(held);
    if not (select cancels_tasks from towline.continuity) then
        return false;
    end if;
    perform towline.lock_order(alone => true);
    ids := array(select id from towline.tasks where finished_at is null order by seq limit most for no key update);
    perform towline.end_task(id, jsonb_build_object(
        'state', 'cancelled', 'code', 'cancelled', 'message',
        'the database was restored from a time when this task had not ended, so it may have run since; retry it if it is still wanted'))
    from unnest(ids) id;
    return ids <> '{}';
end $$;

CREATE FUNCTION towline.carry_out_cancel(own_id text) RETURNS jsonb
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET lock_timeout TO '300ms'
    AS $$
-- Intake runs a `cancel` task as it records it, so that it needs neither a turn nor a slot. Returns tickets.
declare
    own constant towline.tasks := (select t from towline.tasks t where id = own_id);
    wanted constant text := own.body ->> 'task_id';
    target towline.task_status;
    outcome text[];
    tickets jsonb := '[]';
begin
    -- No task can end while intake waits, so all that it cancels in one batch share that patience.
    if clock_timestamp() > statement_timestamp() + interval '300 ms' then
        set local lock_timeout = '1ms';
    end if;
    select * into target from towline.task_status where id = wanted and id <> own_id;
    if not found then
        outcome := array['failed', 'task_not_found', format('no task has the id %s', wanted)];
    elsif own.tenant_id is not null and own.tenant_id is distinct from target.tenant_id then
        outcome := array['rejected', 'wrong_tenant', format('task %s does not belong to tenant %s', wanted, own.tenant_id)];
    elsif target.finished_at is not null then
        outcome := array['skipped', null, format('task %s has already ended: it is %s', wanted, target.state)];
    elsif not exists (select from towline.tasks where id = wanted) then
        perform towline.enqueue('cancel', own.body, null::text, own.username);
        outcome := array['succeeded', null, format('task %s is cancelled once it is taken from the inbox', wanted)];
    else
        begin
            tickets := towline.cancel_now(wanted);
            outcome := array['succeeded', null, format(
                case when (select finished_at is null from towline.tasks where id = wanted)
                     then 'task %s will end as soon as it would wait' else 'task %s is cancelled' end, wanted)];
        exception when lock_not_available then
            outcome := array['failed', 'task_locked', format('an open transaction has locked task %s; try again', wanted)];
        end;
    end if;
    return tickets || towline.conclude(own_id, jsonb_object(array['state', 'code', 'message'], outcome));
end $$;

CREATE FUNCTION towline.carry_out_cancellation() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
begin
    perform towline.cancel_now(new.task_id);
    delete from towline.cancellations where id = new.id;
    return null;
end $$;

CREATE FUNCTION towline.check_certificate() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
begin
    if old.tenant_id <> new.tenant_id then
        perform towline.refuse(format('certificate %s belongs to another tenant', new.id));
    end if;
    return new;
end $$;

CREATE FUNCTION towline.check_dependency() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
begin
    if (select count(distinct tenant_id) from towline.services where id in (new.service_id, new.depends_on)) > 1 then
        perform towline.refuse(format('%s can''t depend on %s, which belongs to another tenant', new.service_id, new.depends_on));
    end if;
    return new;
end $$;

CREATE FUNCTION towline.check_http_rule() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
declare
    tenant text := (select tenant_id from towline.services where id = new.service_id);
begin
    perform towline.claim_domain(new.domain, tenant);
    if exists (select from towline.certificates where id = new.certificate_id and tenant_id <> tenant) then
        perform towline.refuse(format('certificate %s belongs to another tenant', new.certificate_id));
    end if;
    return new;
end $$;

CREATE FUNCTION towline.check_service() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
begin
    new.name := coalesce(new.name, new.id);
    if old.tenant_id <> new.tenant_id then
        perform towline.refuse(format('service %s belongs to another tenant, and a service never changes tenant', new.id));
    end if;
    if exists (select from towline.service_states
               where service_id = new.id and tenant_id <> new.tenant_id and (not collected or namespace is not null))
    then
        perform towline.refuse(format(
            'service %s belongs to another tenant, and a service never changes tenant; its id is free once it is deleted, '
            'and service_gc or delete_tenant has succeeded', new.id));
    end if;
    return new;
end $$;

CREATE FUNCTION towline.check_tenant() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
begin
    new.namespace := coalesce(new.namespace, towline.default_namespace(new.id));
    if exists (select from towline.service_states where namespace = new.namespace and tenant_id <> new.id) then
        perform towline.refuse(format(
            'namespace %s still holds services of another tenant, until service_gc or delete_tenant has succeeded for them',
            new.namespace));
    end if;
    if exists (select from towline.used_namespaces
               where namespace = new.namespace and tenant_id <> new.id and (has_pull_secret or is_being_cleared))
    then
        perform towline.refuse(format(
            'namespace %s belongs to another tenant until delete_tenant has succeeded for it', new.namespace));
    end if;
    return new;
end $$;

CREATE FUNCTION towline.checkpoint(task_id text, worker text, held integer, program jsonb, written jsonb) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    task towline.tasks := towline.lock_held(task_id, worker, held);
begin
    if task.id is null then
        return false;
    end if;
    update towline.tasks set decision = program, format = greatest(format, (program ->> 'format')::integer) where id = task.id;
    update towline.service_states set writes = written where service_id = task.service_id;
    return true;
end $$;

CREATE FUNCTION towline.claim(worker text, types text[], term interval, min_age interval) RETURNS jsonb
    LANGUAGE plpgsql
    AS $$
-- For workers of schema 7.
declare
    first_tenant text := coalesce(current_setting('towline.next_tenant', true), '');
    task jsonb := towline.claim_fairly(worker, 1, types, 1, term, min_age, first_tenant, '{}', 0) -> 0;
begin
    if task is not null then
        perform set_config('towline.next_tenant', coalesce(task ->> 'tenant_id', '') || ' ', false);
    end if;
    return task;
end $$;

CREATE FUNCTION towline.claim_domain(wanted text, tenant text) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    wanted_zone text := towline.zone(wanted);
    wanted_label text := towline.first_label(wanted);
begin
    perform towline.lock_domain(wanted);
    if exists (select from towline.domain_owners where zone = wanted_zone and label in (wanted_label, '*') and tenant_id <> tenant)
        or (wanted_label = '*' and exists (select from towline.domain_owners where zone = wanted_zone and tenant_id <> tenant))
    then
        raise exclusion_violation using message = format('domain %s belongs to another tenant', wanted);
    end if;
end $$;

CREATE FUNCTION towline.claim_fairly(worker text, most integer, types text[], known_format integer, term interval, min_age interval, first_tenant text, loads jsonb, most_held integer) RETURNS jsonb
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
-- Takes lapsed tasks, and then the fairest of those that have been runnable for `min_age`. `loads` says how many of the
-- worker's slots each tenant holds, and one that holds more than `most_held` gets none.
declare
    due timestamptz := clock_timestamp() - min_age;
    lapsed text[];
    ids text[];
    parked text[];
    claimed towline.tasks[];
begin
    perform towline.skip_flush();
    for look in 1 .. 100 loop
        lapsed := array(
            select id from towline.tasks
            where state = 'running' and parked_at_ms is null and lease_until < now()
              and type = any(types) and format <= known_format
              and coalesce((loads ->> coalesce(tenant_id, ''))::integer, 0) <= most_held
            order by tenant_id limit most for no key update skip locked);
        ids := lapsed || towline.lock_fairest(most - cardinality(lapsed), first_tenant, loads, most_held, types, known_format, due);
        exit when known_format >= towline.newest_format();
        -- This keeps every worker that is as old from looking at those tasks again.
        update towline.tasks t set format = towline.format_needed(t) where id = any(ids) and towline.format_needed(t) > known_format;
        exit when not found;
        ids := '{}';
    end loop;
    if ids = '{}' then
        return '[]';
    end if;

    parked := array(select id from towline.tasks where id = any(ids) and (parked_at_ms is not null) is true);
    with changed as (
        update towline.tasks t set
            state = 'running', worker_id = worker, lease = lease + 1, lease_until = clock_timestamp() + term, parked_at_ms = null,
            lapses = case when id = any(lapsed) then lapses || lease else lapses end,
            message = case when id = any(lapsed) then format('taken over from %s, whose lease ran out', worker_id)
                           else coalesce(message, 'taken up') end,
            started_at = coalesce(started_at, clock_timestamp())
        where id = any(ids) returning t)
    select array_agg(t) into claimed from changed;
    perform towline.announce_all(array_agg(task), beginning => task.lease = 1)
    from unnest(claimed) task where task.lease = 1 or task.id = any(lapsed) group by task.lease = 1;

    return (select jsonb_agg(to_jsonb(task) || jsonb_build_object(
                'strikes', task.errors + cardinality(task.lapses),
                'was_parked', task.id = any(parked),
                'is_capped', (select max_tasks from towline.tenants where id = task.tenant_id) is not null,
                'queued_seconds', extract(epoch from task.started_at - task.created_at))
                order by array_position(ids, task.id))
            from unnest(claimed) task);
end $$;

CREATE FUNCTION towline.clear_services(ids text[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
-- Deletes the services' parts, and frees their names. Rules go with their ports, and variables with their plugin.
declare
    part text;
begin
    foreach part in array '{dependencies,ports,env,config_files,volumes,probes,node_selectors,tolerations,autoscaling,plugins,endpoints}'::text[] loop
        execute format('delete from towline.%I where service_id = any($1)', part) using ids;
    end loop;
    update towline.services set name = gen_random_uuid() where id = any(ids);
end $_$;

CREATE FUNCTION towline.close_runs(present text[]) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    perform towline.end_run(id, '{"state": "cancelled", "message": "its Job was removed before its end was seen"}')
    from (select id from towline.runs r where finished_at is null and id not in (select unnest(present))
          and (select finished_at is null from towline.tasks where id = r.task_id) is not true offset 0) gone;
    return found;
end $$;

CREATE FUNCTION towline.columns_of(relation text) RETURNS TABLE(name text, key text, type text, category "char")
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return query
    select attname::text collate "default",
           case attname when 'is_inner' then 'inner' when 'is_outer' then 'outer' when 'certificate_id' then 'certificate'
                        else attname::text end collate "default",
           typname::text collate "default", typcategory
    from pg_catalog.pg_attribute join pg_catalog.pg_type t on t.oid = atttypid
    where attrelid = ('towline.' || relation)::regclass and attnum > 0 and not attisdropped and attgenerated = '';
end $$;

CREATE FUNCTION towline.conclude(task_id text, outcome jsonb) RETURNS jsonb
    LANGUAGE plpgsql
    AS $$
begin
    return towline.promote(towline.end_task(task_id, outcome));
end $$;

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

CREATE FUNCTION towline.consider_repair(INOUT drifted towline.drifts, subjects text[], obstacle text) RETURNS towline.drifts
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
-- Queues a `converge` if one is due, or says why none is. Repairs are counted for each subject, so that something new
-- is repaired at once, while one that keeps coming back waits 5, 15 and 45 s, and then for a person.
declare
    most_repairs constant integer := 4;
    done integer := (select min(coalesce((drifted.repairs ->> subject)::integer, 0)) from unnest(subjects) subject);
    due_at timestamptz := case when done > 0 then drifted.repaired_at + interval '5 s' * 3 ^ (done - 1) end;
    -- The inbox has no index of ids. A task that the ledger lacks after an hour has expired, or was lost.
    is_in_inbox boolean := drifted.repaired_at > now() - interval '1 hour'
                           and (select id from towline.tasks where id = drifted.repair_task) is null;
begin
    if obstacle is not null then
        drifted.drift := format('%s; not repaired, because %s', drifted.differences, obstacle);
    elsif is_in_inbox or towline.head_of_line(drifted.service_id) is not null or not towline.may_repair(drifted.service_id) then
        drifted.look_at := now() + interval '5 s';
    elsif done >= most_repairs then
        drifted.drift := format('%s; no longer repaired, because %s repairs did not last', drifted.differences, most_repairs);
    elsif due_at > now() then
        drifted.look_at := due_at;
    else
        drifted.repair_task := towline.enqueue('converge', jsonb_build_object('service_id', drifted.service_id));
        drifted.repaired_at := now();
        drifted.repairs := drifted.repairs || (
            select jsonb_object_agg(subject, coalesce((drifted.repairs ->> subject)::integer, 0) + 1) from unnest(subjects) subject);
    end if;
end $$;

CREATE FUNCTION towline.decide(task_id text, worker text, held integer, decided jsonb, change jsonb, keep integer) RETURNS integer
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    task towline.tasks := towline.lock_held(task_id, worker, held);
    state towline.service_states;
    appended jsonb := change -> 'append';
    wanted text;
begin
    if task.id is null then
        return null;
    end if;

    insert into towline.service_states as s (service_id, open, stable)
    values (task.service_id, (change ->> 'open')::boolean, (change ->> 'stable')::integer)
    on conflict (service_id) do update set open = excluded.open, stable = excluded.stable returning * into state;
    if (change ->> 'current_is_ready')::boolean then
        update towline.releases set good = true where service_id = state.service_id and number = state.release and not good;
    end if;

    if (change ->> 'unrelease')::boolean then
        update towline.service_states set release = null where service_id = state.service_id returning * into state;
    elsif appended <> 'null' then
        insert into towline.releases (service_id, number, task_id, cause, restores, revision, spec, good)
        values (state.service_id, state.last_release + 1, task.id, change ->> 'cause', (change ->> 'restores')::integer,
                appended #>> '{pod,revision}', appended,
                exists (select from towline.releases
                        where service_id = state.service_id and good and revision = appended #>> '{pod,revision}'));
        update towline.service_states set
            release = last_release + 1, last_release = last_release + 1, collected = false,
            format = greatest(case when not collected then format end, (change ->> 'format')::integer, 1),
            tenant_id = appended #>> '{identity,tenant_id}', namespace = appended #>> '{identity,namespace}'
        where service_id = state.service_id returning * into state;
        delete from towline.releases where service_id = state.service_id and number <= state.release - keep
            and number is distinct from state.stable
            and number <> (select coalesce(max(number), 0) from towline.releases where service_id = state.service_id and good);
    end if;

    for wanted in select jsonb_array_elements_text(change -> 'domains')
                  except select domain from towline.served_domains where service_id = state.service_id order by 1
    loop
        perform towline.claim_domain(wanted, state.tenant_id);
        insert into towline.served_domains values (wanted, state.service_id, state.tenant_id);
    end loop;

    update towline.tasks set
        decision = decided, format = greatest(format, (decided ->> 'format')::integer), waited_ms = 0,
        release = coalesce(release, state.release)
    where id = task.id;
    return coalesce(state.release, 0);
end $$;

CREATE FUNCTION towline.declare_restore() RETURNS void
    LANGUAGE sql
    AS $$
    update towline.continuity set is_restore_declared = true;
$$;

COMMENT ON FUNCTION towline.declare_restore() IS 'Tells the workers of a restore that they could not notice, such as that of a disk.';

CREATE FUNCTION towline.default_namespace(tenant text) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN CASE WHEN (tenant ~ '^[a-z0-9-]+$'::text) THEN tenant ELSE ((rtrim("left"(translate(lower(tenant), '_'::text, '-'::text), 54), '-'::text) || '-'::text) || "left"(md5(tenant), 8)) END;

CREATE FUNCTION towline.define(document jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    mistake jsonb;
begin
    if document is null or document in ('null', '{}') then
        perform towline.refuse_field('document', 'the document defines nothing');
    elsif towline.has_number_out_of_range(document) then
        perform towline.refuse_field('document', 'the document has a number that is out of range');
    elsif octet_length(document::text) > 8 << 20 then
        perform towline.refuse_field('document', 'the document is larger than the limit of 8 MiB');
    end if;
    mistake := towline.write_documents(jsonb_build_array(document));
    if mistake is not null then
        raise using errcode = mistake ->> 'code', message = format('%s: %s', mistake ->> 'field', mistake ->> 'reason'),
                    column = mistake ->> 'field', constraint = mistake ->> 'constraint';
    end if;
end $$;

COMMENT ON FUNCTION towline.define(document jsonb) IS 'Replaces the definitions of the services in one document of a definition file, all or none.';

CREATE FUNCTION towline.definition(service text) RETURNS jsonb
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
-- A service in the shape of a definition file, from one snapshot.
-- Older workers refuse unknown keys, so a new column must not be added here.
begin
return (select jsonb_build_object(
    'id', s.id, 'name', s.name, 'kind', s.kind, 'image', s.image, 'version', s.version,
    'command', s.command, 'args', s.args, 'replicas', s.replicas, 'cpu', s.cpu, 'memory', s.memory,
    'strategy', s.strategy, 'timeout_seconds', s.timeout_seconds, 'grace_seconds', s.grace_seconds,
    'min_ready_seconds', s.min_ready_seconds, 'run_as_user', s.run_as_user, 'fs_group', s.fs_group, 'expand', s.expand,
    'depends_on', array(select depends_on::text from towline.dependencies where service_id = s.id order by 1),
    'ports', array(
        select jsonb_build_object('port', port, 'protocol', protocol, 'inner', is_inner, 'outer', is_outer, 'alias', alias)
        from towline.ports where service_id = s.id order by port, transport),
    'env', array(
        select jsonb_build_object('name', name, 'value', value, 'scope', scope, 'secret', secret)
        from towline.env where service_id = s.id order by name),
    'config_files', array(
        select jsonb_build_object('path', path, 'content', content, 'secret', secret, 'executable', executable)
        from towline.config_files where service_id = s.id order by path),
    'volumes', array(
        select jsonb_build_object('name', name, 'path', path, 'type', type, 'size', size, 'storage_class', storage_class)
        from towline.volumes where service_id = s.id order by name),
    'probes', (
        select coalesce(jsonb_object_agg(kind, jsonb_build_object(
            'http', http, 'tcp', tcp, 'command', command, 'port', port,
            'initial_delay', initial_delay, 'period', period, 'timeout', timeout,
            'failure_threshold', failure_threshold, 'success_threshold', success_threshold)), '{}')
        from towline.probes where service_id = s.id),
    'node_selector', (select coalesce(jsonb_object_agg(key, value), '{}') from towline.node_selectors where service_id = s.id),
    'tolerations', array(
        select jsonb_build_object('key', key, 'value', value, 'effect', effect)
        from towline.tolerations where service_id = s.id order by key, value, effect),
    'autoscale', (
        select jsonb_build_object('min', min, 'max', max, 'cpu_percent', cpu_percent, 'memory_percent', memory_percent)
        from towline.autoscaling where service_id = s.id),
    'http_rules', array(
        select jsonb_build_object('domain', domain, 'path', path, 'port', port, 'certificate', certificate_id,
                                  'redirect_https', redirect_https, 'annotations', annotations)
        from towline.http_rules where service_id = s.id order by domain, path),
    'tcp_rules', array(
        select jsonb_build_object('port', port, 'protocol', protocol, 'type', type, 'node_port', node_port)
        from towline.tcp_rules where service_id = s.id order by port, protocol),
    'plugins', array(
        select jsonb_build_object(
            'id', p.id, 'kind', p.kind, 'image', p.image, 'command', p.command, 'args', p.args,
            'cpu', p.cpu, 'memory', p.memory, 'config', p.config,
            'env', array(
                select jsonb_build_object('name', name, 'value', value, 'secret', secret)
                from towline.plugin_env where service_id = s.id and plugin_id = p.id order by name))
        from towline.plugins p where service_id = s.id order by position, id),
    'endpoints', array(
        select jsonb_build_object('address', address, 'port', port)
        from towline.endpoints where service_id = s.id order by address, port))
from towline.services s where s.id = service);
end $$;

CREATE FUNCTION towline.definition_format(service text) RETURNS integer
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $_$
-- The format that a service's definition needs: that of the newest column which it, its tenant, or
-- a service that it imports from has set. Only workers that are older than the schema ask.
declare
    exporters text[] := service || array(select depends_on::text from towline.dependencies where service_id = service);
    identifier constant text := '^[A-Za-z_][A-Za-z0-9_.-]*$';
begin
    if exists (select from towline.services s where id = service
               and (num_nonnulls(settle_seconds, fail_fast, cpu_request, memory_request, resources, pull_policy, labels,
                                 annotations, service_account, read_only_root, spread, release_command,
                                 release_timeout_seconds, schedule, time_zone, overlap, retries, canary) > 0
                    or (select towline.has_policy(t) from towline.tenants t where t.id = s.tenant_id)))
        or exists (select from towline.ports where service_id = any(exporters) and service_port is not null)
        or exists (select from towline.env where service_id = any(exporters)
                   and (sealed or num_nonnulls(expand, from_secret) > 0 or name !~ identifier))
        or exists (select from towline.plugin_env where service_id = service
                   and (sealed or num_nonnulls(expand, from_secret) > 0 or name !~ identifier))
        or exists (select from towline.config_files where service_id = service and (sealed or base64 or num_nonnulls(expand, mode) > 0))
        or exists (select from towline.volumes where service_id = service and (type = 'scratch' or claim is not null))
        or exists (select from towline.probes where service_id = service and (grpc or https or headers is not null))
        or exists (select from towline.tcp_rules where service_id = service and node_port is not null group by node_port having count(*) > 1)
        or exists (select from towline.http_rules where service_id = service and issuer is not null)
        or exists (select from towline.certificates
                   where id = any(array(select certificate_id::text from towline.http_rules where service_id = service)) and sealed)
        or exists (select from towline.services where id = any(exporters) and kind = 'job')
    then
        return 2;
    end if;
    return 1;
end $_$;

CREATE FUNCTION towline.definition_parts(services text[], parts text[]) RETURNS TABLE(service text, definition jsonb)
    LANGUAGE plpgsql STABLE STRICT
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
-- Each service in the shape of a definition file. Its own row and its autoscaling rule are always
-- there. The parts are `pod`, `network`, `plugin_configs` and `exports`; all else is null.
-- Older workers refuse unknown keys, so a new column may appear only where it is set, and
-- towline.definition_format() must then keep those workers from the service.
declare
    pod boolean := 'pod' = any(parts);
    network boolean := 'network' = any(parts);
    exports boolean := 'exports' = any(parts);
    plugin_configs boolean := 'plugin_configs' = any(parts);
begin
return query select s.id::text, jsonb_build_object(
    'id', s.id, 'name', s.name, 'kind', s.kind, 'image', s.image, 'replicas', s.replicas, 'cpu', s.cpu, 'memory', s.memory,
    'strategy', s.strategy, 'timeout_seconds', s.timeout_seconds, 'grace_seconds', s.grace_seconds,
    'min_ready_seconds', s.min_ready_seconds, 'run_as_user', s.run_as_user, 'fs_group', s.fs_group, 'expand', s.expand,
    'autoscale', (
        select jsonb_build_object('min', min, 'max', max, 'cpu_percent', cpu_percent, 'memory_percent', memory_percent)
        from towline.autoscaling where service_id = s.id),

    'version', case when pod then s.version end,
    'command', case when pod then s.command end,
    'args', case when pod then s.args end,
    'depends_on', case when pod then array(select depends_on::text from towline.dependencies where service_id = s.id order by 1) end,
    'config_files', case when pod then array(
        select jsonb_strip_nulls(jsonb_build_object(
            'path', path, 'content', content, 'secret', secret, 'executable', executable,
            'expand', expand, 'sealed', nullif(sealed, false), 'mode', mode, 'base64', nullif(base64, false)))
        from towline.config_files where service_id = s.id order by path) end,
    'volumes', case when pod then array(
        select jsonb_strip_nulls(jsonb_build_object(
            'name', name, 'path', path, 'type', type, 'size', size, 'storage_class', storage_class, 'claim', claim))
        from towline.volumes where service_id = s.id order by name) end,
    'node_selector', case when pod then (select jsonb_object_agg(key, value) from towline.node_selectors where service_id = s.id) end,
    'tolerations', case when pod then array(
        select jsonb_build_object('key', key, 'value', value, 'effect', effect)
        from towline.tolerations where service_id = s.id order by key, value, effect) end,
    'env', case
        when pod then array(
            select jsonb_strip_nulls(jsonb_build_object(
                'name', name, 'value', value, 'scope', scope, 'secret', secret,
                'expand', expand, 'sealed', nullif(sealed, false), 'from_secret', from_secret))
            from towline.env where service_id = s.id order by name)
        when exports then array(
            select jsonb_strip_nulls(jsonb_build_object(
                'name', name, 'value', value, 'scope', scope, 'secret', secret,
                'expand', expand, 'sealed', nullif(sealed, false), 'from_secret', from_secret))
            from towline.exported_env(s.id) order by name) end,
    'plugins', case
        when pod then array(
            select jsonb_build_object(
                'id', p.id, 'kind', p.kind, 'image', p.image, 'command', p.command, 'args', p.args,
                'cpu', p.cpu, 'memory', p.memory, 'config', p.config,
                'env', array(
                    select jsonb_strip_nulls(jsonb_build_object(
                        'name', name, 'value', value, 'secret', secret,
                        'expand', expand, 'sealed', nullif(sealed, false), 'from_secret', from_secret))
                    from towline.plugin_env where service_id = s.id and plugin_id = p.id order by name))
            from towline.plugins p where service_id = s.id order by position, id)
        when plugin_configs then array(
            select jsonb_build_object('id', id, 'image', image, 'config', config)
            from towline.plugins where service_id = s.id order by position, id) end,

    'ports', case when network or exports then array(
        select jsonb_strip_nulls(jsonb_build_object(
            'port', port, 'protocol', protocol, 'inner', is_inner, 'outer', is_outer, 'alias', alias, 'service_port', service_port))
        from towline.ports where service_id = s.id order by port, transport) end,
    'endpoints', case when network or exports then array(
        select jsonb_build_object('address', address, 'port', port)
        from towline.endpoints where service_id = s.id order by address, port) end,
    'probes', case when network then (
        select jsonb_object_agg(kind, jsonb_strip_nulls(jsonb_build_object(
            'http', http, 'tcp', tcp, 'command', command, 'port', port,
            'initial_delay', initial_delay, 'period', period, 'timeout', timeout,
            'failure_threshold', failure_threshold, 'success_threshold', success_threshold,
            'grpc', nullif(grpc, false), 'https', nullif(https, false), 'headers', headers)))
        from towline.probes where service_id = s.id) end,
    'http_rules', case when network then array(
        select jsonb_build_object('domain', domain, 'path', path, 'port', port, 'certificate', certificate_id,
                                  'redirect_https', redirect_https, 'annotations', annotations)
               || jsonb_strip_nulls(jsonb_build_object('issuer', issuer))
        from towline.http_rules where service_id = s.id order by domain, path) end,
    'tcp_rules', case when network then array(
        select jsonb_build_object('port', port, 'protocol', protocol, 'type', type, 'node_port', node_port)
        from towline.tcp_rules where service_id = s.id order by port, protocol) end)

    || jsonb_strip_nulls(jsonb_build_object('cpu_request', s.cpu_request, 'memory_request', s.memory_request))
    || case when pod then jsonb_strip_nulls(jsonb_build_object(
                'settle_seconds', s.settle_seconds, 'fail_fast', s.fail_fast, 'resources', s.resources,
                'pull_policy', s.pull_policy, 'labels', s.labels, 'annotations', s.annotations,
                'service_account', s.service_account, 'read_only_root', s.read_only_root, 'spread', s.spread,
                'release_command', s.release_command, 'release_timeout_seconds', s.release_timeout_seconds,
                'schedule', s.schedule, 'time_zone', s.time_zone, 'overlap', s.overlap, 'retries', s.retries,
                'canary', s.canary))
            else '{}' end
from towline.services s where s.id = any(services);
end $$;

CREATE FUNCTION towline.depose_leaders() RETURNS void
    LANGUAGE sql
    AS $$
    update towline.leaders set worker_id = '', term = greatest(term + 1, towline.fresh_count()), lease_until = now();
    update towline.mirror_health set current_at = null;
$$;

CREATE FUNCTION towline.progress_of(group_task text) RETURNS text
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    return (select format('%s of %s %s ended', count(finished_at), count(*), case count(*) when 1 then 'service' else 'services' end)
            from towline.tasks where group_id = group_task);
end $$;

CREATE FUNCTION towline.rfc3339(moment timestamp with time zone) RETURNS text
    LANGUAGE sql STABLE
    RETURN to_char((moment AT TIME ZONE 'UTC'::text), 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"'::text);

CREATE FUNCTION towline.shown_state(scope text, state text, started_at timestamp with time zone) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN CASE WHEN ((scope = 'group'::text) AND (state = 'queued'::text) AND (started_at IS NOT NULL)) THEN 'running'::text ELSE state END;

CREATE FUNCTION towline.describe(task towline.tasks) RETURNS jsonb
    LANGUAGE sql STABLE
    RETURN jsonb_build_object('id', (task).id, 'type', (task).type, 'service_id', (task).service_id, 'tenant_id', (task).tenant_id, 'group_id', (task).group_id, 'retry_of', (task).retry_of, 'event_id', (task).event_id, 'user', (task).username, 'state', towline.shown_state((task).scope, (task).state, (task).started_at), 'code', (task).code, 'message', CASE WHEN (towline.shown_state((task).scope, (task).state, (task).started_at) = (task).state) THEN (task).message ELSE towline.progress_of((task).id) END, 'release', (task).release, 'rolled_back_to', (task).rolled_back_to, 'created_at', towline.rfc3339((task).created_at), 'started_at', towline.rfc3339((task).started_at), 'finished_at', towline.rfc3339((task).finished_at));

CREATE FUNCTION towline.describe_session(session integer) RETURNS text
    LANGUAGE sql STABLE
    RETURN CASE WHEN (session = 0) THEN 'a prepared transaction'::text ELSE (format('session %s'::text, session) || COALESCE((SELECT ((' ('::text || concat_ws(', '::text, ('user '::text || (pg_stat_activity.usename)::text), ('application '::text || NULLIF(pg_stat_activity.application_name, ''::text)), ('in a transaction since '::text || towline.rfc3339(pg_stat_activity.xact_start)))) || ')'::text) FROM pg_stat_activity WHERE (pg_stat_activity.pid = describe_session.session)), ''::text)) END;

CREATE FUNCTION towline.describe_lasting(session integer) RETURNS text
    LANGUAGE sql STABLE
    RETURN CASE WHEN ((session = 0) OR (EXISTS (SELECT FROM pg_stat_activity WHERE ((pg_stat_activity.pid = describe_lasting.session) AND ((pg_stat_activity.state IS NULL) OR (pg_stat_activity.xact_start <= (now() - '00:00:05'::interval))))))) THEN towline.describe_session(session) ELSE NULL::text END;

CREATE FUNCTION towline.describe_older_type() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
begin
    new.yields := new.scope = 'service' and new.type not in ('stop', 'service_gc');
    new.precedence := case
        when new.type in ('stop', 'service_gc', 'delete_tenant') then 'always'
        when new.type = 'rollback' then 'if_valid'
        when new.type = 'rolling_upgrade' then 'if_different' end;
    return new;
end $$;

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
    CONSTRAINT cause_is_known CHECK ((cause = ANY (ARRAY['release_command'::text, 'run'::text, 'start'::text, 'schedule'::text]))),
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

CREATE FUNCTION towline.describe_run(run towline.runs) RETURNS jsonb
    LANGUAGE sql STABLE
    RETURN jsonb_build_object('id', (run).id, 'name', (run).name, 'service_id', (run).service_id, 'task_id', (run).task_id, 'cause', (run).cause, 'state', (run).state, 'exit_code', (run).exit_code, 'message', (run).message, 'output', (run).output, 'started_at', towline.rfc3339((run).started_at), 'finished_at', towline.rfc3339((run).finished_at));

CREATE FUNCTION towline.dispute_cluster(worker text, epoch bigint, uid text, version bigint) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
declare
    recorded towline.continuity;
    witnesses text[];
begin
    select * into recorded from towline.continuity for update;
    if recorded.cluster_epoch <> epoch then
        return '{}';
    end if;
    delete from towline.cluster_witnesses where worker_id = worker;
    witnesses := array(select worker_id from towline.cluster_witnesses
                       where greatest(seen_at, recorded.beating_since) > now() - interval '12 s' order by 1);
    if witnesses = '{}' then
        perform towline.replace_cluster(epoch, uid, version);
    end if;
    return witnesses;
end $$;

CREATE FUNCTION towline.domain_neighbours(service text, tenant text, domains text[]) RETURNS jsonb
    LANGUAGE plpgsql STABLE
    SET jit TO 'off'
    AS $$
-- Two things. For each domain, the tenant's other services that have a certificate for it. And the domains that
-- overlap another tenant's on a Gateway, where a wildcard stands for any number of labels.
declare
    wanted text;
    sharers jsonb := '{}';
    contested text[] := '{}';
    zones text[];
begin
    for wanted in select distinct unnest(domains) order by 1 loop
        sharers := sharers || jsonb_build_object(wanted, array(
            select distinct r.service_id from towline.http_rules r
            where towline.zone(r.domain) = towline.zone(wanted) and towline.first_label(r.domain) = towline.first_label(wanted)
              and r.service_id <> service and num_nonnulls(r.certificate_id, r.issuer) > 0
              and (select tenant_id from towline.services where id = r.service_id) = tenant
            order by 1));

        zones := array(select substr(wanted, place) from generate_series(1, length(wanted)) place
                       where substr(wanted, place, 1) = '.');
        if exists (select from towline.served_domains where towline.zone(domain) = any(zones)
                   and towline.first_label(domain) = '*' and tenant_id <> tenant)
        then
            contested := contested || wanted;
        elsif starts_with(wanted, '*.') then
            -- No index helps here, and only wildcards come this way.
            if exists (select from towline.served_domains
                       where right(domain, length(wanted) - 1) = substr(wanted, 2) and tenant_id <> tenant)
            then
                contested := contested || wanted;
            end if;
        end if;
    end loop;
    return jsonb_build_array(sharers, contested);
end $$;

CREATE FUNCTION towline.drift_policy(service text, pool_policy text) RETURNS text
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    return coalesce((select drift from towline.services where id = service), pool_policy);
end $$;

CREATE FUNCTION towline.end_job(task_id text, worker text, held integer, program jsonb, ending jsonb) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    task towline.tasks := towline.lock_held(task_id, worker, held);
begin
    if task.id is null then
        return false;
    end if;
    update towline.tasks set decision = program, waited_ms = 0 where id = task.id;
    perform towline.end_run(program #>> '{course,job,started,uid}', ending);
    -- The task may have superseded a rollout that was about to go back, and now puts nothing in its place.
    if program #>> '{course,job,cause}' = 'release_command' and ending ->> 'state' in ('failed', 'timed_out')
        and (select stable is not null from towline.service_states where service_id = task.service_id)
    then
        perform towline.enqueue('converge', jsonb_build_object('service_id', task.service_id));
    end if;
    return true;
end $$;

CREATE FUNCTION towline.end_run(run_id text, ending jsonb) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    run towline.runs;
begin
    update towline.runs set
        state = ending ->> 'state', exit_code = (ending ->> 'exit_code')::integer, message = ending ->> 'message',
        output = coalesce(ending ->> 'output', output),
        finished_at = greatest(started_at, coalesce((ending ->> 'finished_at')::timestamptz, clock_timestamp()))
    where id = run_id and (finished_at is null) is true returning * into run;
    if not found then
        return;
    end if;

    if run.cause = 'release_command' and run.state = 'succeeded' then
        update towline.service_states set prepared_template = run.template where service_id = run.service_id and not collected;
    end if;
    -- Runs that ended while no worker ran are recorded in any order, so they take turns here, and the latest counts.
    if run.is_jobs_own and run.state in ('succeeded', 'failed', 'timed_out') then
        perform from towline.service_states where service_id = run.service_id for no key update;
        update towline.service_states set last_run_failed = run.state <> 'succeeded'
        where service_id = run.service_id and not collected and last_run_failed = (run.state = 'succeeded')
          and not exists (select from towline.runs later where later.service_id = run.service_id and later.started_at > run.started_at
                          and later.is_jobs_own and later.state in ('succeeded', 'failed', 'timed_out'));
    end if;
    if run.task_id is null then
        insert into towline.outbox (routing_key, payload) values (
            concat_ws('.', 'scheduled_run', run.state, run.service_id),
            jsonb_build_object(
                'type', 'scheduled_run', 'run_id', run.id, 'service_id', run.service_id, 'tenant_id', run.tenant_id,
                'state', run.state, 'message', run.message, 'exit_code', run.exit_code, 'output', run.output,
                'started_at', towline.rfc3339(run.started_at), 'finished_at', towline.rfc3339(run.finished_at),
                'time', towline.rfc3339(clock_timestamp())));
    end if;
end $$;

CREATE FUNCTION towline.end_task(task_id text, outcome jsonb) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
begin
    return towline.end_tasks(jsonb_build_object(task_id, outcome));
end $$;

CREATE FUNCTION towline.end_tasks(outcomes jsonb) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
-- Takes each task's outcome by its id, and returns the tasks whose turn may have come.
declare
    ended towline.tasks[];
begin
    with changed as (
        update towline.tasks t set
            state = outcomes -> id ->> 'state', code = outcomes -> id ->> 'code', message = outcomes -> id ->> 'message',
            release = coalesce((outcomes -> id ->> 'release')::integer, release),
            rolled_back_to = (outcomes -> id ->> 'rolled_back_to')::integer,
            finished_at = clock_timestamp(), password = null, decision = null, lease_until = null
        where id = any(array(select jsonb_object_keys(outcomes))) returning t)
    -- Making way may lock a group's gates, so two batches must come to their groups in the same order.
    select array_agg(t order by (t).group_id) into ended from changed;
    perform towline.announce_all(ended, beginning => false);
    return array(select unnest(towline.make_way(task)) from unnest(ended) task);
end $$;

CREATE FUNCTION towline.enqueue(type text, body jsonb) RETURNS text
    LANGUAGE sql
    AS $$
    select pg_notify('towline_inbox', '');
    insert into towline.inbox (type, body) values (type, body) returning id;
$$;

COMMENT ON FUNCTION towline.enqueue(type text, body jsonb) IS 'Queues a task if and when the caller''s transaction commits, and returns its id.';

CREATE FUNCTION towline.enqueue(type text, body jsonb, id text, username text DEFAULT NULL::text) RETURNS text
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    earlier record;
begin
    id := coalesce(nullif(id, ''), gen_random_uuid()::text);
    if octet_length(id) > 255 or id ~ '[[:cntrl:]]' then
        perform towline.refuse_field('id', 'id: use at most 255 bytes, and no control characters');
    elsif octet_length(username) > 1024 then
        perform towline.refuse_field('username', 'username: use at most 1024 bytes');
    end if;
    -- Intake compares the whole bodies, but by then nobody could be told.
    select t.type, t.service_id, t.tenant_id into earlier from towline.task_status t where t.id = enqueue.id;
    if found and (earlier.type <> type or coalesce(earlier.service_id <> body ->> 'service_id', earlier.tenant_id <> body ->> 'tenant_id')) then
        raise unique_violation using message = format('the id %s belongs to a task with other content', id);
    end if;
    insert into towline.inbox (id, type, body, username) values (enqueue.id, enqueue.type, enqueue.body, nullif(enqueue.username, ''));
    perform pg_notify('towline_inbox', '');
    return id;
end $$;

COMMENT ON FUNCTION towline.enqueue(type text, body jsonb, id text, username text) IS 'The same, with an id and a user. The same id again is the same task.';

CREATE FUNCTION towline.enqueue(type text, body jsonb, username towline.user_name) RETURNS text
    LANGUAGE sql
    RETURN towline.enqueue(type, body, NULL::text, (username)::text);

CREATE FUNCTION towline.expand_groups(groups jsonb, most_members integer, most_dependencies integer, batch_size integer) RETURNS TABLE(members text[], dependencies json)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    wanted record;
    total integer := 0;
    reached integer;
begin
    for wanted in
        select * from jsonb_to_recordset(groups) x (listed text[], tenant text, with_open boolean, released boolean, certificate text)
    loop
        if wanted.listed is not null then
            members := wanted.listed;
        elsif wanted.certificate is not null then
            members := array(select distinct service_id::text from towline.http_rules where certificate_id = wanted.certificate
                             order by 1 limit most_members + 1);
        elsif wanted.released then
            members := array(
                select service_id from (select service_id from towline.service_states
                                        where tenant_id = wanted.tenant and release is not null limit most_members + 1) found
                order by 1);
        else
            members := array(
                (select id::text from towline.services where tenant_id = wanted.tenant limit most_members + 1)
                union (select service_id from towline.service_states
                       where tenant_id = wanted.tenant and open and wanted.with_open limit most_members + 1)
                order by 1 limit most_members + 1);
        end if;

        dependencies := '[]';
        reached := 0;
        if wanted.certificate is null and cardinality(members) between 2 and most_members then
            -- `offset 0` keeps the step a look-up for each service, where a join could read the whole table.
            with recursive closure (id) as (
                select unnest(members) collate "C"
                union select depends_on::text from closure,
                      lateral (select depends_on from towline.dependencies where service_id = closure.id offset 0) next)
            select coalesce(json_agg(json_build_array(id, depends_on)), '[]'), count(*) into dependencies, reached
            from (select id, depends_on from closure,
                  lateral (select depends_on from towline.dependencies where service_id = closure.id offset 0) next
                  limit most_dependencies + 1) pairs;
        end if;
        return next;
        total := total + cardinality(members) + reached;
        exit when total >= batch_size;
    end loop;
end $$;

CREATE FUNCTION towline.expire(before timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    batch constant integer := 2000;
    deleted_tasks integer;
    deleted_states integer;
begin
    if not pg_try_advisory_xact_lock(hashtext('towline.expire'), 0) then
        return false;
    end if;
    delete from towline.tasks where id = any(array(
        select id from towline.tasks t where finished_at < before
           and (group_id is null or (select finished_at is null from towline.tasks g where g.id = t.group_id) is not true)
        order by finished_at limit batch for update skip locked));
    get diagnostics deleted_tasks = row_count;

    -- A service that is still defined keeps its row, so that its releases go on counting upwards.
    delete from towline.service_states where service_id = any(array(
        select service_id from towline.service_states s where namespace is null and cleared_at < before
           and (select id from towline.services where id = s.service_id) is null and towline.head_of_line(service_id) is null
        limit batch for update skip locked));
    get diagnostics deleted_states = row_count;

    delete from towline.used_namespaces where namespace = any(array(
        select namespace from towline.used_namespaces where cleared_at < before for update skip locked));
    delete from towline.outbox where created_at < before and (is_reply or payload ->> 'step' = 'appruntime');
    delete from towline.workers where seen_at < now() - interval '1 day';
    return batch in (deleted_tasks, deleted_states);
end $$;

CREATE FUNCTION towline.expire_domain_locks() RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    batch constant integer := 2000;
    deleted integer;
begin
    delete from towline.domain_locks
    where name = any(array(select name from towline.domain_locks limit batch for update skip locked));
    get diagnostics deleted = row_count;
    return deleted = batch;
end $$;

CREATE FUNCTION towline.expire_runs(before timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    batch constant integer := 2000;
    deleted integer;
begin
    -- A task that has not ended must still find what it has run.
    delete from towline.runs where id = any(array(
        select id from towline.runs r where finished_at < before
           and (select finished_at is null from towline.tasks where id = r.task_id) is not true
        limit batch for update skip locked));
    get diagnostics deleted = row_count;
    return deleted = batch;
end $$;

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

CREATE FUNCTION towline.exported_env(service text) RETURNS SETOF towline.env
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $_$
-- The variables that a service exports, and those that they name. A sealed one may name any.
declare
    names text[];
begin
    with recursive needed (name) as (
        select e.name::text from towline.env e where e.service_id = service and e.scope <> 'inner'
        union
        select reference[1] from needed, regexp_matches(
            (select e.value from towline.env e where e.service_id = service and e.name = needed.name) collate "C",
            '\$\{([A-Za-z0-9_.-]+)', 'g') reference)
    select array(select name from needed) into names;
    if exists (select from towline.env e where e.service_id = service and e.name = any(names) and e.sealed) then
        return query select * from towline.env e where e.service_id = service;
    else
        return query select * from towline.env e where e.service_id = service and e.name = any(names);
    end if;
end $_$;

CREATE FUNCTION towline.find_tasks(service text, tenant text, states text[], since timestamp with time zone, until timestamp with time zone, after text, most bigint) RETURNS SETOF text
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_custom_plan'
    SET jit TO 'off'
    AS $$
-- Their ids, newest first.
declare
    last towline.tasks;
begin
    select * into last from towline.tasks where id = after;
    return query
    select id collate "default" from towline.tasks
    where (service is null or service_id = service) and (tenant is null or tenant_id = tenant)
      and (states is null or case when states <@ '{queued,running}'
                                  then finished_at is null and towline.shown_state(scope, state, started_at) = any(states)
                                  else state = any(states) end)
      and (since is null or created_at >= since) and (until is null or created_at <= until)
      and (after is null or created_at <= last.created_at and (created_at, seq) < (last.created_at, last.seq))
    order by created_at desc, seq desc limit most;
end $$;

CREATE FUNCTION towline.finish(task_id text, worker text, held integer, outcome jsonb, learned jsonb) RETURNS jsonb
    LANGUAGE plpgsql
    AS $$
-- For workers of schema 7.
begin
    return (select tickets from towline.finish_all(jsonb_build_array(jsonb_build_object(
                'id', task_id, 'worker_id', worker, 'lease', held, 'outcome', outcome, 'findings', learned)))
            where were_held[1]);
end $$;

CREATE FUNCTION towline.finish_all(endings jsonb, OUT were_held boolean[], OUT tickets jsonb) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
-- Each ending has a task's id, worker_id and lease, its outcome, and its findings. One whose lease is lost is left out.
declare
    ids text[] := array(select jsonb_array_elements(endings) ->> 'id');
    locked towline.tasks[];
    task towline.tasks;
    ending jsonb;
    is_held boolean;
    outcomes jsonb := '{}';
begin
    perform towline.lock_order(alone => (select bool_or(scope = 'tenant') from towline.tasks where id = any(ids)));
    locked := array(select t from unnest(ids) with ordinality wanted (id, place)
                    left join lateral (select t from towline.tasks t where t.id = wanted.id for no key update) found on true
                    order by place);
    for place in 1 .. cardinality(ids) loop
        task := locked[place];
        ending := endings -> (place - 1);
        is_held := (task.state, task.worker_id, task.lease)
            is not distinct from ('running', ending ->> 'worker_id', (ending ->> 'lease')::integer);
        were_held := array_append(were_held, is_held);
        if is_held then
            perform towline.keep_findings(task, ending -> 'outcome', ending -> 'findings');
            outcomes := outcomes || jsonb_build_object(task.id, ending -> 'outcome');
        end if;
    end loop;
    tickets := towline.promote(towline.end_tasks(outcomes));
end $$;

CREATE FUNCTION towline.finish_comparison(held bigint) RETURNS void
    LANGUAGE plpgsql
    SET jit TO 'off'
    AS $$
declare
    recorded towline.continuity;
    behind text[];
begin
    select * into recorded from towline.continuity for update;
    perform towline.lead_mirror(held);
    with doubted as (
        update towline.service_states s set doubted_after = 'restore' from towline.sightings o
        where o.service_id = s.service_id and o.namespace = s.namespace and o.revision is not null
          and s.release is not null and s.doubted_after is null
          and not exists (select from towline.releases r where r.service_id = s.service_id and r.revision = o.revision)
        returning s.service_id)
    select array(select service_id from doubted) into behind;

    if not recorded.is_compared then
        behind := array(with routed as materialized (select distinct service_id, tenant_id, namespace from towline.sightings
                                                     where domain is not null)
                        select service_id from routed where towline.keep_namespace(tenant_id, namespace));
        -- An id that SQL has for another tenant is no orphan, and may have no row for its domains to hang on.
        insert into towline.service_states (service_id, open) select unnest(behind), false on conflict do nothing;
    end if;
    perform towline.keep_domains(service) from unnest(behind) service;
    update towline.continuity set is_compared = true, cancels_tasks = false, compared_in_term = held;
end $$;

CREATE FUNCTION towline.first_behind(task towline.tasks, wanted text, most integer) RETURNS SETOF towline.tasks
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
begin
    return query
    select * from towline.tasks
    where service_id = task.service_id and state in ('queued', 'running') and precedence = wanted and seq > task.seq
      and not towline.names_wrong_tenant(body, tenant_id)
    order by seq limit most;
end $$;

CREATE FUNCTION towline.first_label(domain text) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN split_part(towline.ascii_domain(domain), '.'::text, 1);

CREATE FUNCTION towline.forget(task_id text, worker text, held integer, decided jsonb) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    task towline.tasks := towline.lock_held(task_id, worker, held);
    services text[];
begin
    if task.id is null then
        return false;
    end if;
    update towline.tasks set decision = decided, format = greatest(format, (decided ->> 'format')::integer) where id = task.id;
    if task.scope = 'tenant' then
        insert into towline.used_namespaces as used (namespace, tenant_id, is_being_cleared)
        select unnest(towline.namespaces_of(task.tenant_id)), task.tenant_id, true
        on conflict (namespace) do update set is_being_cleared = true, cleared_at = null where used.tenant_id = task.tenant_id;
    end if;
    services := towline.services_to_clear(task);
    update towline.service_states set open = false, collected = true, release = null, stable = null, writes = '[]'
    where service_id = any(services);
    delete from towline.releases where service_id = any(services);
    -- Nothing that the mirror watches changes when a closed service goes.
    perform towline.store_status((service_id, 'undeploy', 0, 0, now())::towline.observed_status)
    from towline.observed_status where service_id = any(services) and status = 'closed';
    return true;
end $$;

CREATE FUNCTION towline.forget_runs() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
begin
    new.prepared_template := null;
    new.last_run_failed := false;
    return new;
end $$;

CREATE FUNCTION towline.format_needed(task towline.tasks) RETURNS integer
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    state towline.service_states;
    maker text;
begin
    -- A worker of schema 7 would neither spare a Job's config in a stop, nor end the Job in a clean-up.
    if exists (select from towline.runs where finished_at is null
               and case when task.scope = 'tenant' then tenant_id = task.tenant_id else service_id = task.service_id end)
    then
        task.format := greatest(task.format, 2);
    end if;
    if task.scope = 'tenant' then
        return greatest(task.format, (select max(format) from towline.service_states where tenant_id = task.tenant_id));
    end if;
    select * into state from towline.service_states where service_id = task.service_id;
    if state.stable is not null then
        maker := (select task_id from towline.releases where service_id = state.service_id and number = state.release);
        state.format := greatest(state.format, coalesce((select format from towline.tasks where id = maker), 2));
    end if;
    return greatest(task.format, state.format, towline.definition_format(task.service_id));
end $$;

CREATE FUNCTION towline.fresh_count() RETURNS bigint
    LANGUAGE sql
    RETURN ((EXTRACT(epoch FROM clock_timestamp()) * (1000)::numeric))::bigint;

CREATE FUNCTION towline.fronts_after(tenant text, after bigint) RETURNS text[]
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
declare
    last bigint := coalesce((select seq from towline.next_barrier(tenant, after)), 9223372036854775807);
begin
    return array(
        with stretch as materialized (
            select id, seq, coalesce(service_id, '.' || id) as line from towline.tasks
            where tenant_id = tenant and finished_at is null and not is_aside and seq > after and seq <= last order by seq)
        select distinct on (line) id from stretch order by line, seq);
end $$;

CREATE FUNCTION towline.fronts_of_tenant(tenant text) RETURNS text[]
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    return array(select distinct on (case scope when 'service' then service_id when 'group' then '.' || id end) id
                 from towline.tasks where tenant_id = tenant and finished_at is null
                 order by case scope when 'service' then service_id when 'group' then '.' || id end, seq);
end $$;

CREATE FUNCTION towline.give_grants(role text, may_write boolean) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    relation record;
begin
    execute format('grant usage on schema towline to %I', role);
    for relation in
        select relname as name, bool_or(is_secret) as has_secret,
               string_agg(quote_ident(attname), ', ') filter (where not is_secret) as open_columns
        from pg_catalog.pg_class c join pg_catalog.pg_attribute on attrelid = c.oid and attnum > 0 and not attisdropped,
             lateral (select relname || '.' || attname = any(towline.secret_columns())) judged (is_secret)
        where relnamespace = 'towline'::regnamespace and relkind in ('r', 'v') group by relname
    loop
        execute format('grant select %s on towline.%I to %I',
                       case when relation.has_secret then format('(%s)', relation.open_columns) end, relation.name, role);
    end loop;
    if may_write then
        execute format('grant insert on towline.inbox to %I', role);
        execute format('grant insert, update, delete on
            towline.tenants, towline.certificates, towline.services, towline.dependencies, towline.ports, towline.env,
            towline.config_files, towline.volumes, towline.probes, towline.node_selectors, towline.tolerations,
            towline.autoscaling, towline.http_rules, towline.tcp_rules, towline.plugins, towline.plugin_env, towline.endpoints
            to %I', role);
    end if;
end $$;

CREATE FUNCTION towline.grant_access(role text, access text) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    if access is null or access not in ('write', 'read', 'none') then
        perform towline.refuse_field('access', 'the access is write, read or none');
    elsif not exists (select from pg_catalog.pg_roles where rolname = role) then
        perform towline.refuse_field('role', format('there is no role %s', role));
    elsif role = (select pg_get_userbyid(relowner) from pg_catalog.pg_class where oid = 'towline.tasks'::regclass) then
        perform towline.refuse_field('role', format('%s owns Towline''s tables, and needs all of its rights', role));
    end if;
    delete from towline.grantees g where g.role = grant_access.role;
    execute format('revoke all on all tables in schema towline from %I', role);
    if access = 'none' then
        execute format('revoke usage on schema towline from %I', role);
    else
        insert into towline.grantees values (role, access = 'write');
        perform towline.give_grants(role, access = 'write');
    end if;
end $$;

COMMENT ON FUNCTION towline.grant_access(role text, access text) IS 'Replaces a role''s rights. read: all but secrets. write: also define, enqueue and cancel. none: nothing.';

CREATE FUNCTION towline.grant_as_on_tasks(new_table regclass) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    granted record;
begin
    for granted in
        select privilege_type, case when grantee = 0 then 'public' else grantee::regrole::text end as role
        from pg_class, aclexplode(relacl)
        where oid = 'towline.tasks'::regclass and privilege_type in ('SELECT', 'INSERT', 'UPDATE', 'DELETE')
    loop
        execute format('grant %s on %s to %s', granted.privilege_type, new_table, granted.role);
    end loop;
end $$;

CREATE FUNCTION towline.has_number_out_of_range(document jsonb) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN (document @? 'strict $.**?(@.type() == "number" && (@.abs() > 1000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000 || @ != 0 && @.abs() < 0.0000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000001))'::jsonpath);

CREATE TABLE towline.tenants (
    id towline.id NOT NULL,
    namespace text NOT NULL,
    max_tasks integer,
    pod_security text,
    quota jsonb,
    isolated boolean DEFAULT false NOT NULL,
    labels towline.text_map,
    CONSTRAINT max_tasks_is_1_to_10000 CHECK (((max_tasks >= 1) AND (max_tasks <= 10000))),
    CONSTRAINT namespace_is_a_dns_label CHECK ((namespace ~ '^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$'::text)),
    CONSTRAINT namespace_is_not_a_system_one CHECK ((namespace !~~ 'kube-%'::text)),
    CONSTRAINT pod_security_is_baseline_or_restricted CHECK ((pod_security = ANY (ARRAY['baseline'::text, 'restricted'::text]))),
    CONSTRAINT quota_has_cpu_memory_pods_or_storage CHECK (
CASE
    WHEN (jsonb_typeof(quota) = 'object'::text) THEN ((quota - '{cpu,memory,pods,storage}'::text[]) = '{}'::jsonb)
    ELSE (quota IS NULL)
END)
);

COMMENT ON TABLE towline.tenants IS 'Owners of services. Each has one namespace to itself.';

COMMENT ON COLUMN towline.tenants.namespace IS 'Left out: the id, or a legal name derived from it.';

COMMENT ON COLUMN towline.tenants.max_tasks IS 'The most slots that the tenant''s tasks may take, in the whole pool. Null for no cap.';

COMMENT ON COLUMN towline.tenants.pod_security IS 'The Pod Security level of its namespace. The pool''s holds if that is stricter.';

COMMENT ON COLUMN towline.tenants.quota IS 'Such as {"cpu": 4000, "memory": 8192, "pods": 20, "storage": "50Gi"}, in millicores and MiB.';

COMMENT ON COLUMN towline.tenants.isolated IS 'Its pods take traffic only from its own and the trusted namespaces, and at its TCP rules.';

COMMENT ON COLUMN towline.tenants.labels IS 'For its namespace, if Towline made that.';

CREATE FUNCTION towline.has_policy(tenant towline.tenants) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN ((tenant).isolated OR (num_nonnulls((tenant).pod_security, (tenant).quota, (tenant).labels) > 0));

CREATE FUNCTION towline.head_of_line(service text) RETURNS text
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
begin
    return (select id from towline.tasks where service_id = service and finished_at is null and not is_aside order by seq limit 1);
end $$;

CREATE FUNCTION towline.interrupter(task towline.tasks) RETURNS text
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return coalesce(towline.successor(task),
                    (select type || ' ' || id from towline.first_behind(task, 'if_valid', 1) where task.yields));
end $$;

CREATE FUNCTION towline.interrupts(type text) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN (type = ANY (ARRAY['stop'::text, 'service_gc'::text, 'rollback'::text]));

CREATE FUNCTION towline.interrupts_of(task towline.tasks) RETURNS jsonb
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return jsonb_build_object(
        'cancel', task.cancel_requested,
        'successor', towline.successor(task),
        'contenders', array(
            select jsonb_build_object('id', id, 'type', type, 'body', body)
            from (select * from towline.first_behind(task, 'if_valid', 8) union all select * from towline.last_rival(task)) behind
            where task.yields));
end $$;

CREATE FUNCTION towline.is_at_home(tenant text, place text) RETURNS boolean
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    if exists (select from towline.tenants where id = tenant) or exists (select from towline.used_namespaces where tenant_id = tenant) then
        return place = any(towline.namespaces_of(tenant));
    end if;
    return not exists (select from towline.tenants where namespace = place)
       and not exists (select from towline.used_namespaces where namespace = place and cleared_at is null);
end $$;

CREATE FUNCTION towline.is_domain(name text) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN ((length(name) <= 253) AND (name ~ '^(([A-Za-z0-9-]|[^[:ascii:]]){1,63}(\.|$))+$'::text) AND (name !~ '(^|\.)-|-(\.|$)'::text));

CREATE FUNCTION towline.is_trusted(service text) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    return not towline.awaits_comparison()
       and not exists (select from towline.service_states where service_id = service and doubted_after is not null);
end $$;

CREATE FUNCTION towline.isolated_addresses(tenant text, addresses text[]) RETURNS SETOF text
    LANGUAGE plpgsql STABLE
    SET jit TO 'off'
    AS $_$
declare
    closed text[] := array(select namespace from towline.applied_policies where is_isolated and tenant_id <> tenant);
begin
    if closed = '{}' then
        return;
    end if;
    return query
    with known as materialized (
        select unnest(array[case when kind = 'Service' then name || '.' || namespace end]
                      || array(select jsonb_path_query(data, '$.spec.clusterIPs[*]') #>> '{}')
                      || array(select jsonb_path_query(data, '$.status.podIPs[*].ip') #>> '{}')) as address
        from towline.resources where kind in ('Service', 'Pod') and namespace = any(closed))
    select given from unnest(addresses) given
    where substring(given from '\.([^.]+)\.(?:svc|pod)(?:\.|$)') = any(closed)
       -- A Service's pods have names below its own.
       or substring(given from '\.([^.]+\.[^.]+)$') in (select address from known)
       -- The cluster's DNS answers for any address that is written with dashes before a namespace.
       or coalesce(replace(substring(given from '^([0-9-]+)\.[^.]+\.pod(?:\.|$)'), '-', '.'), given) in (select address from known);
end $_$;

CREATE FUNCTION towline.items_at(field text, list jsonb) RETURNS TABLE(place text, item jsonb, number bigint)
    LANGUAGE plpgsql
    AS $$
begin
    if jsonb_typeof(list) not in ('array', 'null') then
        perform towline.refuse_field(field, 'expected a list');
    end if;
    return query select format('%s[%s]', field, ordinality - 1), value, ordinality
                 from jsonb_array_elements(nullif(list, 'null')) with ordinality;
end $$;

CREATE FUNCTION towline.keep_domains(service text) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    insert into towline.served_domains
    select distinct domain, service, tenant_id from towline.sightings
    where service_id = service and domain is not null and towline.is_at_home(tenant_id, namespace)
    on conflict do nothing;
end $$;

CREATE FUNCTION towline.keep_findings(task towline.tasks, outcome jsonb, learned jsonb) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    if learned ?| '{writes,is_stable,ready_release}' then
        update towline.service_states set
            writes = coalesce(learned -> 'writes', writes),
            -- A worker of format 1 says only that the release is ready.
            stable = case when not (learned ? 'is_stable' or task.format = 1 and learned ? 'ready_release') then stable end
        where service_id = task.service_id;
    end if;
    if learned ? 'ready_release' then
        update towline.releases set good = true
        where service_id = task.service_id and number = (learned ->> 'ready_release')::integer and not good;
    end if;
    if learned ? 'domains' then
        delete from towline.served_domains where service_id = task.service_id and not learned -> 'domains' ? domain;
    end if;
    -- A worker of format 1 says it by the name of its decision.
    if learned ? 'names_are_free' or task.decision ? 'clean_up' and outcome ->> 'state' = 'succeeded' then
        perform towline.release_names(task);
    end if;
end $$;

CREATE FUNCTION towline.keep_leases(worker text, ids text[], leases integer[], waits bigint[], parks boolean[], clock bigint, term interval) RETURNS jsonb
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    -- Intake must see a task as parked, or else this must see what intake has added behind it.
    may_park boolean := case when true = any(parks) then pg_try_advisory_xact_lock_shared(hashtext('towline.order'), 0) end;
    woken text[];
    free text[];
begin
    perform towline.skip_flush();
    with heard as (delete from towline.wake_ups where worker_id = worker returning task_id)
    select array(select task_id from heard) into woken;

    -- A locked task is being ended or cancelled. Waiting for it could deadlock with `cancel`.
    free := array(select id from towline.tasks where id = any(ids) for no key update skip locked);
    update towline.tasks t set
        waited_ms = held.waited,
        parked_at_ms = case when held.parks and (may_park or t.parked_at_ms is not null) then clock end,
        lease_until = case when not (held.parks and (may_park or t.parked_at_ms is not null)) then clock_timestamp() + term end
    from unnest(ids, leases, waits, parks) held (id, lease, waited, parks)
    where t.id = held.id and held.id = any(free) and (t.lease = held.lease and t.worker_id = worker and t.state = 'running') is true;

    return to_jsonb(array(
        select jsonb_build_object(
            'id', t.id, 'worker_id', worker, 'lease', t.lease,
            'left_seconds', coalesce(extract(epoch from t.lease_until - clock_timestamp()), 0),
            'is_parked', t.parked_at_ms is not null,
            'locked_by', case when t.id = any(ids) and t.id <> all(free) then towline.task_holder(t.id) end,
            'interrupts', towline.interrupts_of(t))
        from towline.tasks t where t.id = any(ids || woken) and (t.worker_id = worker and t.state = 'running') is true));
end $$;

CREATE FUNCTION towline.keep_namespace(tenant text, place text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
begin
    if not towline.is_at_home(tenant::towline.id, place) then
        return false;
    end if;
    perform towline.use_namespace(place, tenant);
    return true;
exception when check_violation then
    return false;
end $$;

CREATE FUNCTION towline.last_rival(task towline.tasks) RETURNS SETOF towline.tasks
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
begin
    return query
    select * from towline.tasks
    where service_id = task.service_id and state in ('queued', 'running') and precedence = 'if_different' and seq > task.seq
      and not towline.names_wrong_tenant(body, tenant_id)
    order by seq desc limit 1;
end $$;

CREATE FUNCTION towline.latest_outlines(services text[], known_format integer) RETURNS TABLE(service_id text, name text, outline jsonb)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
begin
    return query
    select s.service_id collate "default", r.number || ' ' || r.task_id,
           case when s.format <= known_format then towline.outline_with_names(r.spec) end
    from towline.service_states s,
         lateral (select * from towline.releases r where r.service_id = s.service_id and r.number = s.release limit 1) r
    where s.service_id = any(services);
end $$;

CREATE FUNCTION towline.lead_mirror(held bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    perform from towline.leaders where role = 'mirror' and term = held for share;
    if not found then
        raise exception 'this worker no longer leads the mirror';
    end if;
end $$;

CREATE FUNCTION towline.list_tasks(service text, wanted text, since timestamp with time zone, until timestamp with time zone, after text, most bigint) RETURNS jsonb
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_custom_plan'
    SET jit TO 'off'
    AS $$
declare
    last towline.tasks;
begin
    select * into last from towline.tasks where id = after;
    return to_jsonb(array(
        select towline.describe(t) from (
            select t from towline.tasks t
            where (service is null or service_id = service) and (wanted is null or state = wanted)
              and (wanted is distinct from 'queued' or finished_at is null)
              and (since is null or created_at >= since) and (until is null or created_at <= until)
              and (after is null or created_at <= last.created_at and (created_at, seq) < (last.created_at, last.seq))
            order by created_at desc, seq desc limit most) page));
end $$;

CREATE FUNCTION towline.lock_domain(wanted text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
declare
    zone text := towline.zone(wanted);
    label text := towline.first_label(wanted);
begin
    if label = '*' then
        perform pg_advisory_xact_lock(hashtext('towline.domains'), hashtext(zone));
        return;
    end if;
    perform pg_advisory_xact_lock_shared(hashtext('towline.domains'), hashtext(zone));
    -- The conflict locks a row that is there already, although nothing is written to it.
    insert into towline.domain_locks values (label || zone) on conflict (name) do update set name = excluded.name where false;
end $$;

CREATE FUNCTION towline.lock_fairest(most integer, first_tenant text, loads jsonb, most_held integer, types text[], known_format integer, due timestamp with time zone) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
-- Each task goes to the tenant that holds the fewest slots by then. Equals take turns, from `first_tenant` on.
declare
    tenant text collate "C";
    place text := first_tenant;
    has_wrapped boolean := false;
    held integer;
    -- The tenants that hold a slot and may have more to run, and how many each holds. Null means that it has no more.
    holders text[] := '{}';
    counts integer[] := '{}';
    turn integer;
    share integer;
    more text[];
    taken text[] := '{}';
begin
    while cardinality(taken) < most loop
        select coalesce(tenant_id, '') into tenant from towline.tasks
        where coalesce(tenant_id, '') >= place and state = 'queued' and runnable_at <= due
        order by coalesce(tenant_id, ''), runnable_at limit 1;
        if tenant is null and not has_wrapped and first_tenant <> '' then
            has_wrapped := true;
            place := '';
            continue;
        end if;
        exit when tenant is null or has_wrapped and tenant >= first_tenant;

        held := (loads ->> tenant)::integer;
        if held is null then
            more := towline.lock_oldest(tenant, 1, taken, types, known_format, due);
            taken := taken || more;
            held := cardinality(more);
        end if;
        if held between 1 and most_held then
            holders := array_append(holders, tenant);
            counts := array_append(counts, held);
        end if;
        -- A space sorts before every character of an id, so this is the least text after this tenant's.
        place := tenant || ' ';
    end loop;

    while cardinality(taken) < most loop
        held := (select min(count) from unnest(counts) count);
        exit when held is null;
        turn := array_position(counts, held);
        counts[turn] := null;
        -- It may catch up with the next tenant at once.
        share := coalesce((select min(count) from unnest(counts) count) - held, most);
        share := least(greatest(share, 1), most - cardinality(taken));
        more := towline.lock_oldest(holders[turn], share, taken, types, known_format, due);
        taken := taken || more;
        if cardinality(more) = share then
            counts[turn] := held + share;
        end if;
    end loop;
    return taken;
end $$;

CREATE FUNCTION towline.lock_gates(group_task text) RETURNS void
    LANGUAGE plpgsql
    SET lock_timeout TO '500ms'
    AS $$
begin
    perform pg_advisory_xact_lock(hashtext('towline.gates'), hashtext(group_task));
end $$;

CREATE FUNCTION towline.lock_held(task_id text, worker text, held integer) RETURNS towline.tasks
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    task towline.tasks;
begin
    select * into task from towline.tasks where id = task_id for no key update;
    if (task.state, task.worker_id, task.lease) is distinct from ('running', worker, held) then
        return null;
    end if;
    return task;
end $$;

CREATE FUNCTION towline.lock_holders() RETURNS text[]
    LANGUAGE sql
    RETURN ARRAY(SELECT DISTINCT description.description FROM pg_stat_activity waiting, LATERAL towline.blocking_session(waiting.pid) holder(holder), LATERAL towline.describe_lasting(holder.holder) description(description) WHERE ((waiting.datname = current_database()) AND (waiting.application_name = current_setting('application_name'::text)) AND (waiting.wait_event_type = 'Lock'::text) AND (waiting.query_start < (now() - '00:00:00.5'::interval)) AND (holder.holder IS NOT NULL) AND (description.description IS NOT NULL)));

CREATE FUNCTION towline.lock_oldest(tenant text, most integer, taken text[], types text[], known_format integer, due timestamp with time zone) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
-- A tenant's oldest runnable tasks, beside those that this claim has taken already.
declare
    cap integer := (select max_tasks from towline.tenants where id = tenant);
begin
    if cap is not null then
        -- The lock keeps two workers from taking the last slot together. Who doesn't get it at once
        -- passes the tenant over, because waiting could deadlock.
        if not pg_try_advisory_xact_lock(hashtext('towline.slots'), hashtext(tenant)) then
            return '{}';
        end if;
        cap := cap - towline.slots_held(tenant) - (
            select count(*) from towline.tasks where id = any(taken) and (tenant_id = tenant and state = 'queued') is true);
        most := greatest(0, least(most, cap));
    end if;
    return array(
        select id from towline.tasks
        where coalesce(tenant_id, '') = tenant and state = 'queued' and runnable_at <= due
          and type = any(types) and format <= known_format and id <> all(taken)
        order by runnable_at limit most for no key update skip locked);
end $$;

CREATE FUNCTION towline.lock_order(alone boolean) RETURNS void
    LANGUAGE plpgsql
    SET lock_timeout TO '0'
    AS $$
begin
    if alone then
        perform pg_advisory_xact_lock(hashtext('towline.order'), 0);
    else
        perform pg_advisory_xact_lock_shared(hashtext('towline.order'), 0);
    end if;
end $$;

CREATE FUNCTION towline.looks_restored() RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
begin
    return (select is_restore_declared or beats > 0 and stamp <> towline.database_stamp() from towline.continuity);
end $$;

CREATE FUNCTION towline.make_way(task towline.tasks) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
declare
    waiters text[];
begin
    if task.scope = 'tenant' then
        return towline.fronts_after(task.tenant_id, task.seq);
    end if;
    if task.group_id is not null then
        with met as (update towline.task_prerequisites set pending = false where prerequisite_id = task.id returning task_id)
        select array(select task_id from met) into waiters;
        waiters := waiters || towline.pass_gates(task);
    end if;
    return waiters || array[
        towline.head_of_line(task.service_id), task.group_id, (select id from towline.next_barrier(task.tenant_id, 0))];
end $$;

CREATE FUNCTION towline.may_repair(service text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
begin
    return towline.is_trusted(service)
       and exists (select from towline.leaders, towline.continuity where role = 'mirror' and term = compared_in_term);
end $$;

CREATE FUNCTION towline.members_of(group_task text) RETURNS json
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    return to_json(array(
        select json_build_object('service_id', service_id, 'state', state, 'code', code,
                                 'message', case when code is not null then left(message, 400) end)
        from towline.tasks where group_id = group_task order by seq));
end $$;

CREATE FUNCTION towline.mistake(field text, reason text) RETURNS json
    LANGUAGE sql STABLE
    RETURN json_build_object('field', field, 'reason', reason);

CREATE FUNCTION towline.names_wrong_tenant(body jsonb, tenant text) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN COALESCE(((body ->> 'tenant_id'::text) <> tenant), false);

CREATE FUNCTION towline.namespace_of(service text) RETURNS text
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    return coalesce(
        (select namespace from towline.service_states where service_id = service),
        (select namespace from towline.tenants where id = (select tenant_id from towline.services where id = service)));
end $$;

CREATE FUNCTION towline.namespaces_of(tenant text) RETURNS text[]
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    recorded text[] := array(
        select namespace from towline.used_namespaces where tenant_id = tenant
        union select namespace from towline.tenants where id = tenant);
begin
    if recorded = '{}' and not exists (select from towline.used_namespaces where namespace = towline.default_namespace(tenant)) then
        recorded := array[towline.default_namespace(tenant)];
    end if;
    return array(select name from unnest(recorded) name
                 where coalesce((select id = tenant from towline.tenants where namespace = name), true) order by name);
end $$;

CREATE FUNCTION towline.newest_format() RETURNS integer
    LANGUAGE sql IMMUTABLE
    RETURN 2;

CREATE FUNCTION towline.next_barrier(tenant text, after bigint, OUT id text, OUT seq bigint) RETURNS record
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
begin
    select t.id, t.seq into id, seq from towline.tasks t
    where tenant_id = tenant and state in ('queued', 'running') and scope = 'tenant' and t.seq > after order by t.seq limit 1;
end $$;

CREATE FUNCTION towline.note_plain_text() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
begin
    if to_jsonb(new) ->> tg_argv[0] !~ '^\s*-----BEGIN AGE ENCRYPTED FILE-----' then
        new := jsonb_populate_record(new, '{"sealed": false, "secret": true}');
    end if;
    return new;
end $$;

CREATE FUNCTION towline.object_at(place text, given jsonb) RETURNS jsonb
    LANGUAGE plpgsql
    AS $$
begin
    if jsonb_typeof(given) not in ('object', 'null') then
        perform towline.refuse_field(place, 'expected keys with values');
    end if;
    return coalesce(nullif(given, 'null'), '{}');
end $$;

CREATE FUNCTION towline.observe(held bigint, pool_policy text, observations jsonb) RETURNS jsonb
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
-- Stores statuses and drift. It leaves out a service that a task has changed since its record was read, because the
-- store may have shown that task's writes already.
declare
    seen jsonb;
    service text;
    stored record;
    outdated text[] := '{}';
    repaired text[] := '{}';
begin
    perform towline.lead_mirror(held);
    for seen in select jsonb_array_elements(observations) loop
        service := seen ->> 'service_id';
        if seen ->> 'stamp' is distinct from (select xmin::text from towline.service_states where service_id = service) then
            outdated := outdated || service;
            continue;
        end if;
        stored := towline.store_drift(seen, pool_policy);
        perform towline.publish_status(jsonb_populate_record(null::towline.observed_status, seen), stored.has_changed);
        if stored.is_repaired then
            repaired := repaired || service;
        end if;
    end loop;
    return jsonb_build_object('outdated', outdated, 'repaired', repaired);
end $$;

CREATE FUNCTION towline.open_releases(tenant text) RETURNS TABLE(service_id text, spec jsonb)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    return query
    select s.service_id collate "default", r.spec from towline.service_states s,
           lateral (select * from towline.releases r where r.service_id = s.service_id and r.number = s.release limit 1) r
    where s.tenant_id = tenant and s.open order by s.service_id;
end $$;

CREATE FUNCTION towline.outline_with_names(spec jsonb) RETURNS jsonb
    LANGUAGE plpgsql IMMUTABLE
    AS $$
-- A release's outline, with all put back that its objects are named after.
declare
    outline jsonb := towline.release_outline(spec);
    bundle text;
    side jsonb;
begin
    if spec ? 'canary' then
        side := towline.outline_with_names(spec - 'canary' || (spec -> 'canary'));
        outline := outline || jsonb_build_object('canary', spec -> 'canary' || jsonb_build_object(
            'pod', side -> 'pod', 'plugin_configs', side -> 'plugin_configs', 'configs', side -> 'configs', 'version', null));
    end if;
    foreach bundle in array '{config_map,secret}'::text[] loop
        if spec #> array['pod', bundle, 'name'] is not null then
            outline := jsonb_set(outline, array['pod', bundle], spec #> array['pod', bundle] || '{"data": {}}');
        end if;
    end loop;
    return outline || jsonb_build_object(
        'plugin_configs', (select coalesce(jsonb_object_agg(id, '{}'::jsonb), '{}') from jsonb_object_keys(spec -> 'plugin_configs') id),
        'network', outline -> 'network' || jsonb_build_object(
            'http_rules', array(select rule || '{"annotations": {}}' from jsonb_array_elements(spec #> '{network,http_rules}') rule),
            'certificates', array(select certificate || '{"certificate": "", "private_key": ""}'
                                  from jsonb_array_elements(spec #> '{network,certificates}') certificate)));
end $$;

CREATE FUNCTION towline.overlooked(INOUT last_service text, INOUT last_seq bigint, most integer, OUT ids text[]) RETURNS record
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
declare
    task towline.tasks;
    seen integer := 0;
begin
    ids := '{}';
    for line in 1 .. most loop
        select * into task from towline.tasks
        where finished_at is null and not is_aside and service_id > last_service order by service_id, seq limit 1;
        last_service := coalesce(task.service_id, '');
        exit when not found;
        if task.state = 'queued' and task.runnable_at is null and towline.blocking_task_or_gate(task) is null then
            ids := array_append(ids, task.id);
        end if;
    end loop;

    for task in select * from towline.tasks
                where finished_at is null and service_id is null and seq > last_seq order by service_id, seq limit most
    loop
        seen := seen + 1;
        last_seq := task.seq;
        if task.state = 'queued' and task.runnable_at is null and towline.blocking_task_or_gate(task) is null then
            ids := array_append(ids, task.id);
        end if;
    end loop;
    if seen < most then
        last_seq := 0;
    end if;
end $$;

CREATE FUNCTION towline.parts_of(parent text, service jsonb) RETURNS SETOF towline.definition_row
    LANGUAGE plpgsql
    AS $$
declare
    owner constant jsonb := jsonb_build_object('service_id', service -> 'id');
    list text;
    plugin record;
begin
    -- Ports come before the rules that lead to them.
    foreach list in array '{ports,env,config_files,volumes,tolerations,http_rules,tcp_rules,endpoints}'::text[] loop
        return query select place, list, item, owner from towline.items_at(parent || '.' || list, service -> list);
    end loop;
    return query select place, 'dependencies', '{}'::jsonb, owner || jsonb_build_object('depends_on', item)
                 from towline.items_at(parent || '.depends_on', service -> 'depends_on');
    return query select parent || '.node_selector.' || key, 'node_selectors', '{}'::jsonb,
                        owner || jsonb_build_object('key', key, 'value', value)
                 from jsonb_each(towline.object_at(parent || '.node_selector', service -> 'node_selector'));
    return query select parent || '.probes.' || key, 'probes', value, owner || jsonb_build_object('kind', key)
                 from jsonb_each(towline.object_at(parent || '.probes', service -> 'probes')) where value <> 'null';
    return query select parent || '.autoscale', 'autoscaling', service -> 'autoscale', owner where service -> 'autoscale' <> 'null';
    for plugin in select * from towline.items_at(parent || '.plugins', service -> 'plugins') loop
        return query select plugin.place, 'plugins', towline.object_at(plugin.place, plugin.item) - 'env',
                            owner || jsonb_build_object('position', plugin.number);
        -- A plugin's variables are read as the service's are, and so may say that they are not exported.
        return query select place, 'plugin_env', case when item ->> 'scope' = 'inner' then item - 'scope' else item end,
                            owner || jsonb_build_object('plugin_id', plugin.item -> 'id')
                     from towline.items_at(plugin.place || '.env', plugin.item -> 'env');
    end loop;
end $$;

CREATE FUNCTION towline.pass_gates(task towline.tasks) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    passed towline.gates[] := array[(task.id, 0, case when task.state not in ('succeeded', 'skipped') then task.id end)::towline.gates];
    position integer := 0;
    awaited towline.gates;
    gate towline.gates;
    waiter text;
    freed text[] := '{}';
begin
    if not exists (select from towline.gate_waits where awaited_id = task.id) then
        return freed;
    end if;
    perform towline.lock_gates(task.group_id);
    while position < cardinality(passed) loop
        position := position + 1;
        awaited := passed[position];
        for waiter in delete from towline.gate_waits where awaited_id = awaited.id returning waiter_id loop
            -- A culprit that failed outranks one that was superseded, as it does among prerequisites.
            update towline.gates set unmet = unmet - 1, culprit_id = case
                when culprit_id is null or (select state = 'superseded' from towline.tasks where id = culprit_id)
                then coalesce(awaited.culprit_id, culprit_id) else culprit_id end
            where id = waiter returning * into gate;
            if not found then
                freed := array_append(freed, waiter);
                insert into towline.task_prerequisites select waiter, awaited.culprit_id, false
                where awaited.culprit_id is not null on conflict do nothing;
            elsif gate.unmet = 0 then
                delete from towline.gates where id = gate.id;
                passed := array_append(passed, gate);
            end if;
        end loop;
    end loop;
    return freed;
end $$;

CREATE FUNCTION towline.policy_state(tenant text) RETURNS json
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
begin
    return (select json_build_object(
                'is_set', towline.has_policy(t), 'is_applied', a.namespace is not null, 'is_isolated', a.is_isolated is true,
                'is_restricted', t.pod_security is not distinct from 'restricted',
                'caps_cpu', t.quota ->> 'cpu' is not null, 'caps_memory', t.quota ->> 'memory' is not null,
                'is_current', case when a.cluster_epoch is null then false
                                   else a.cluster_epoch = (select cluster_epoch from towline.continuity) end)
            from towline.tenants t left join towline.applied_policies a on a.namespace = t.namespace and a.tenant_id = t.id
            where t.id = tenant);
end $$;

CREATE FUNCTION towline.postpone(task_id text, worker text, held integer, reason text, delay interval, costs boolean, waited bigint) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    task towline.tasks := towline.lock_held(task_id, worker, held);
    said text := task.message;
begin
    if task.id is null then
        return false;
    end if;
    update towline.tasks set
        state = 'queued', message = reason, errors = errors + costs::integer, waited_ms = waited, lease_until = null,
        -- With no delay it keeps its age, and so goes before what became runnable later.
        runnable_at = case when delay = '0' or cancel_requested then runnable_at else clock_timestamp() + delay end
    where id = postpone.task_id returning * into task;
    if said <> reason then
        perform towline.announce(task);
    end if;
    return true;
end $$;

CREATE FUNCTION towline.promote(candidates text[]) RETURNS jsonb
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET lock_timeout TO '500ms'
    AS $$
begin
    if array_remove(candidates, null) = '{}' then
        return '[]';
    end if;
    -- Two tasks that end together may each see the other as unfinished. The lock makes one of
    -- them look again after the other has committed.
    begin
        return towline.promote_locked(array(
            select id from towline.tasks where id = any(candidates) and state = 'queued' and runnable_at is null
            order by seq for no key update));
    exception when lock_not_available then
        -- Someone else's transaction has one of them. Rescue promotes that one when it is free again.
        return towline.promote_locked(array(
            select id from towline.tasks where id = any(candidates) and state = 'queued' and runnable_at is null
            for no key update skip locked));
    end;
end $$;

CREATE FUNCTION towline.promote_locked(ids text[]) RETURNS jsonb
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    task towline.tasks;
    ready text[] := '{}';
    tickets jsonb[] := '{}';
begin
    for task in select * from towline.tasks where id = any(ids) loop
        continue when towline.blocking_task_or_gate(task) is not null;
        ready := array_append(ready, task.id);
        tickets := array_append(tickets, jsonb_build_object('id', task.id, 'traceparent', task.traceparent));
        -- A member that is let through early must find that it still waits, also on a worker that knows no gates.
        if task.group_id is not null then
            insert into towline.task_prerequisites
            select task.id, towline.behind_gates(awaited_id), false from towline.gate_waits where waiter_id = task.id
            on conflict do nothing;
        end if;
    end loop;
    if ready <> '{}' then
        update towline.tasks set runnable_at = clock_timestamp() where id = any(ready);
    end if;
    return to_jsonb(tickets);
end $$;

CREATE FUNCTION towline.promote_overlooked(pause interval, most integer) RETURNS TABLE(id text, ticket jsonb, holder text)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    place towline.rescue;
    look record;
    tickets jsonb;
begin
    -- The second test is for a clock that has been set back.
    select * into place from towline.rescue where due_at <= now() or due_at > now() + 2 * pause for update skip locked;
    if not found then
        return;
    end if;
    perform towline.skip_flush();
    select * into look from towline.overlooked(place.last_service, place.last_seq, most);
    update towline.rescue set due_at = now() + pause, last_service = look.last_service, last_seq = look.last_seq;
    if look.ids = '{}' then
        return;
    end if;

    tickets := towline.promote_locked(array(
        select t.id from towline.tasks t where t.id = any(look.ids) and state = 'queued' and runnable_at is null
        for no key update skip locked));
    return query
    select overlooked.id, issued.value, case when issued.value is null then towline.task_holder(overlooked.id) end
    from unnest(look.ids) overlooked (id) left join jsonb_array_elements(tickets) issued on issued.value ->> 'id' = overlooked.id;
end $$;

CREATE FUNCTION towline.prompts_to_observe(pool_policy text, since double precision) RETURNS jsonb
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
-- The reasons to look at a service that no watch shows. `since` is in seconds since 1970.
declare
    beginning timestamptz := coalesce(to_timestamp(since), now() - interval '10 s');
begin
    return jsonb_build_object(
        'now', extract(epoch from now()),
        'ended', array(select jsonb_build_array(service_id, max(finished_at))
                       from (select service_id, finished_at from towline.tasks where finished_at > beginning offset 0) ended
                       where service_id is not null group by service_id),
        'due', array(select service_id from towline.drifts where look_at <= now()
                     union select service_id from towline.drifts d
                     where differences is not null
                       and policy <> coalesce((select drift from towline.services where id = d.service_id), pool_policy)),
        'drifted', (select count(drift) from towline.drifts where differences is not null));
end $$;

CREATE TABLE towline.observed_status (
    service_id text NOT NULL COLLATE pg_catalog."C",
    status text NOT NULL,
    replicas integer NOT NULL,
    ready_replicas integer NOT NULL,
    updated_at timestamp with time zone DEFAULT now() NOT NULL
);

CREATE FUNCTION towline.publish_status(seen towline.observed_status, has_new_drift boolean) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
-- Stores a status, and puts an event into the outbox if it or the drift has changed.
declare
    previous text := coalesce((select status from towline.observed_status where service_id = seen.service_id), 'undeploy');
begin
    if seen.status = 'undeploy' then
        delete from towline.drifts where service_id = seen.service_id;
        delete from towline.observed_status where service_id = seen.service_id;
    else
        insert into towline.observed_status as o values (seen.service_id, seen.status, seen.replicas, seen.ready_replicas)
        on conflict (service_id) do update
        set status = excluded.status, replicas = excluded.replicas, ready_replicas = excluded.ready_replicas, updated_at = now()
        where (o.status, o.replicas, o.ready_replicas) <> (excluded.status, excluded.replicas, excluded.ready_replicas);
    end if;
    if seen.status <> previous or has_new_drift then
        insert into towline.outbox (routing_key, payload) values (
            concat_ws('.', 'status', seen.status, seen.service_id),
            jsonb_build_object(
                'type', 'status', 'service_id', seen.service_id, 'status', seen.status, 'previous', previous,
                'tenant_id', coalesce((select tenant_id::text from towline.services where id = seen.service_id),
                                      (select tenant_id from towline.service_states where service_id = seen.service_id)),
                'replicas', seen.replicas, 'ready_replicas', seen.ready_replicas,
                'drift', (select drift from towline.drifts where service_id = seen.service_id),
                'time', towline.rfc3339(clock_timestamp())));
    end if;
end $$;

CREATE FUNCTION towline.punycode(label text) RETURNS text
    LANGUAGE plpgsql IMMUTABLE STRICT
    AS $$
-- One label in ASCII, as RFC 3492 has it. The numbers are that standard's.
declare
    digits constant text := 'abcdefghijklmnopqrstuvwxyz0123456789';
    points constant integer[] := array(select ascii(letter) from regexp_split_to_table(label, '') letter);
    plain constant text := regexp_replace(label, '[^[:ascii:]]', '', 'g');
    encoded text := coalesce(nullif(plain, '') || '-', '');
    placed integer := length(plain);
    lowest_unplaced integer := 128;
    bias integer := 72;
    delta integer := 0;
    wanted integer;
    point integer;
    rest integer;
    threshold integer;
begin
    if plain = label then
        return label;
    end if;
    for wanted in select distinct each_point from unnest(points) each_point where each_point >= 128 order by 1 loop
        delta := delta + (wanted - lowest_unplaced) * (placed + 1);
        foreach point in array points loop
            delta := delta + (point < wanted)::integer;
            continue when point <> wanted;

            rest := delta;
            for place in 1 .. 20 loop
                threshold := least(greatest(36 * place - bias, 1), 26);
                exit when rest < threshold;
                encoded := encoded || substr(digits, 1 + threshold + (rest - threshold) % (36 - threshold), 1);
                rest := (rest - threshold) / (36 - threshold);
            end loop;
            encoded := encoded || substr(digits, 1 + rest, 1);

            delta := delta / case when placed = length(plain) then 700 else 2 end;
            placed := placed + 1;
            delta := delta + delta / placed;
            bias := 0;
            while delta > 455 loop
                delta := delta / 35;
                bias := bias + 36;
            end loop;
            bias := bias + 36 * delta / (delta + 38);
            delta := 0;
        end loop;
        delta := delta + 1;
        lowest_unplaced := wanted + 1;
    end loop;
    return 'xn--' || encoded;
end $$;

CREATE FUNCTION towline.quantity(field text, written text) RETURNS numeric
    LANGUAGE plpgsql
    AS $_$
-- The value of a quantity such as 100m, 1.5G or 64Mi.
declare
    parts constant text[] := regexp_match(written, '^([0-9]{0,18}[.]?[0-9]{1,18}) *(m|k|[KMGTPE]i?|)$');
    base constant numeric := case when parts[2] like '_i' then 1024 else 1000 end;
begin
    if parts is null then
        perform towline.refuse_field(field, 'expected a number, or a quantity such as 100m or 64Mi');
    end if;
    return parts[1]::numeric * case parts[2] when '' then 1 when 'm' then 0.001
                                             else base ^ strpos('KMGTPE', upper(left(parts[2], 1))) end;
end $_$;

CREATE FUNCTION towline.read_definitions(services text[], parts text[], most_bytes integer) RETURNS TABLE(service text, definition json, fault json)
    LANGUAGE plpgsql STABLE STRICT
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
-- Those parts of each definition, with all that they refer to, or else why they can't be read.
-- Tenants are compared in ways that no index serves, or a plan could walk all of a tenant's rows.
declare
    too_large constant json := towline.mistake('service', format(
        'with its certificates and what its dependencies export it has over %s MiB, the most that is read', most_bytes >> 20));
begin
    return query
    -- These checks spare both sides from building what would be refused anyway. PostgreSQL prints
    -- a config with spaces, so the exact limit on its size is left to the worker.
    with checked as materialized (
        select s.id::text, s.tenant_id, case
            when 'pod' = any(parts) and most_bytes <
                (select coalesce(sum(octet_length(value)), 0) from towline.env where service_id = s.id)
                + (select coalesce(sum(octet_length(content)), 0) from towline.config_files where service_id = s.id)
            then too_large
            when 'plugin_configs' = any(parts) then (
                select case when bool_or(huge) then towline.mistake(
                                'plugins', format('the config of %s has a number that is out of range', min(id) filter (where huge)))
                            when sum(bytes) > 2000000 then towline.mistake(
                                'plugins', 'together their configs have over 1000000 bytes, the most that fits') end
                from (select id::text, towline.has_number_out_of_range(config) as huge,
                             case when not towline.has_number_out_of_range(config) then octet_length(config::text) end as bytes
                      from towline.plugins where service_id = s.id) configs) end as mistake
        from towline.services s where s.id = any(services)),
    built as materialized (
        select s.id, json_build_object(
            'tenant', (
                select jsonb_strip_nulls(jsonb_build_object('id', t.id, 'namespace', t.namespace, 'pod_security', t.pod_security))
                from towline.tenants t where t.id = s.tenant_id),
            'service', own.definition,
            'dependencies', array(
                select exporter.definition from towline.definition_parts((
                    select array_agg(d.depends_on::text) from towline.dependencies d
                    where 'pod' = any(parts) and d.service_id = s.id
                      and (select tenant_id from towline.services where id = d.depends_on) = s.tenant_id), '{exports}') exporter
                order by exporter.service collate "C"),
            'certificates', array(
                select jsonb_strip_nulls(jsonb_build_object(
                    'id', c.id, 'certificate', c.certificate, 'private_key', c.private_key, 'sealed', nullif(c.sealed, false)))
                from towline.certificates c
                where 'network' = any(parts)
                  and c.id = any(array(select certificate_id::text from towline.http_rules where service_id = s.id))
                  and c.tenant_id is not distinct from s.tenant_id
                order by c.id)) as whole
        from towline.definition_parts((select array_agg(id) from checked where mistake is null), parts) own
        join checked s on s.id = own.service)
    select id, case when fits then whole end, case when not fits then too_large end
    from built, lateral (select octet_length(whole::text) <= most_bytes) size (fits)
    union all
    select id, null, mistake from checked where mistake is not null;
exception when program_limit_exceeded or out_of_memory or internal_error then
    -- Only reading each alone shows whose fault it is.
    if cardinality(services) > 1 then
        raise;
    end if;
    return query select services[1], null::json, towline.mistake('service', 'it is too large, or nested too deep, to be read');
end $$;

CREATE FUNCTION towline.read_inbox(most_rows integer, batch_bytes bigint, message_bytes bigint) RETURNS TABLE(seq bigint, id text, retry_of text, bytes bigint, message text, fault text)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    waiting towline.inbox;
    body text;
    total bigint := 0;
begin
    for waiting in select * from towline.inbox i order by i.seq limit most_rows loop
        seq := waiting.seq;
        id := left(waiting.id, 1024);
        retry_of := left(waiting.retry_of, 1024);
        bytes := pg_column_size(waiting.body);
        body := null;
        fault := null;
        -- As it is stored, a body has at most a few times the bytes of its text.
        if bytes <= 8 * message_bytes then
            begin
                if towline.has_number_out_of_range(waiting.body) then
                    fault := 'the body has a number that is out of range';
                else
                    body := waiting.body::text;
                    bytes := octet_length(body);
                end if;
            exception when program_limit_exceeded or out_of_memory or internal_error then
                fault := 'the body is too large, or nested too deep, to be read';
            end;
        end if;
        message := format('{"type":%s,"body":%s}', to_json(left(waiting.type, 1024)),
                          coalesce(case when bytes <= message_bytes then body end, 'null'));
        return next;
        total := total + bytes;
        -- A small row can be slow to print, and a read that ran out of time would be tried for ever.
        exit when total >= batch_bytes or clock_timestamp() > statement_timestamp() + interval '1 s';
    end loop;
end $$;

CREATE FUNCTION towline.read_services(services text[], parts text[], whole_release boolean, most_bytes integer) RETURNS TABLE(service text, snapshot json)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
-- One row for each of the services, in their order, whether it exists or not. Without `parts` it has no definition.
begin
    return query
    with wanted as materialized (
             select id, place, (select tenant_id::text from towline.services s where s.id = listed.id) as defined_for
             from unnest(services) with ordinality listed (id, place)),
         policies as materialized (
             select defined_for, towline.policy_state(defined_for) as policy from wanted group by defined_for)
    select wanted.id, json_build_object(
        'format', coalesce(state.format, 1),
        'salt', (select salt from towline.pool),
        'defined_for', wanted.defined_for,
        'namespace', coalesce(state.namespace, towline.namespace_of(wanted.id)),
        'policy', (select policy from policies where policies.defined_for = wanted.defined_for),
        'is_orphan', state.release is null and state.doubted_after is not null,
        'definition', defined.definition,
        'fault', defined.fault,
        'stable', case when state.stable is not null and whole_release then (
            select json_build_object('number', number, 'good', good, 'release', spec)
            from towline.releases where service_id = wanted.id and number = state.stable) end,
        'state', case when state.service_id is not null then json_build_object(
            'open', state.open, 'collected', state.collected, 'writes', state.writes,
            'tenant_id', state.tenant_id, 'namespace', state.namespace,
            'current', (select json_build_object('number', number, 'good', good, 'release',
                                                 case when whole_release then spec else towline.release_outline(spec) end)
                        from towline.releases where service_id = wanted.id and number = state.release)) end,
        'dependants', (
            select coalesce(jsonb_object_agg(d.service_id, released.imported), '{}')
            from towline.dependencies d, lateral (
                select r.spec #> array['pod', 'spec', 'imports', wanted.id] as imported from towline.releases r
                where r.service_id = d.service_id and r.revision is not null
                  and r.number = (select release from towline.service_states where service_id = d.service_id and open)
                limit 1) released
            where 'exports' = any(parts) and d.depends_on = wanted.id))
    from wanted
    left join towline.read_definitions(services, parts, most_bytes) defined on defined.service = wanted.id
    left join lateral (select * from towline.service_states where service_id = wanted.id limit 1) state on true
    order by wanted.place;
end $$;

CREATE FUNCTION towline.reconsider(task_id text, worker text, held integer) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    task towline.tasks := towline.lock_held(task_id, worker, held);
begin
    update towline.tasks set decision = null, waited_ms = 0, yields = type <> 'run' where id = task.id;
    return task.id is not null;
end $$;

CREATE FUNCTION towline.record_borrowed_claims() RETURNS trigger
    LANGUAGE plpgsql
    AS $_$
declare
    name text := new.spec #>> '{identity,namespace}';
    claims text[] := array(select jsonb_path_query(new.spec, '$.pod.spec.volumes[*].claim') #>> '{}');
begin
    perform towline.use_namespace(name, new.spec #>> '{identity,tenant_id}');
    update towline.used_namespaces set borrowed_claims = array(select distinct unnest(borrowed_claims || claims))
    where namespace = name and not borrowed_claims @> claims;
    return null;
end $_$;

CREATE FUNCTION towline.record_home(task_id text, worker text, held integer, tenant text, place text) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    task towline.tasks := towline.lock_held(task_id, worker, held);
begin
    if task.id is null then
        return false;
    end if;
    insert into towline.service_states (service_id, open) values (task.service_id, false) on conflict do nothing;
    update towline.service_states set tenant_id = tenant, namespace = place, collected = false
    where service_id = task.service_id and release is null;
    return true;
end $$;

CREATE FUNCTION towline.record_namespace() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
begin
    perform towline.use_namespace(new.namespace, new.tenant_id);
    return null;
end $$;

CREATE FUNCTION towline.record_orphans(held bigint) RETURNS SETOF text
    LANGUAGE plpgsql
    SET jit TO 'off'
    AS $$
declare
    is_restored boolean := (select not is_compared from towline.continuity);
    just_now timestamptz := greatest(now() - interval '10 s', (select replaced_at from towline.continuity));
    seen record;
begin
    perform towline.lead_mirror(held);
    -- The mirror lags, so what has just been cleared is left for the next look. Where a tenant is
    -- unknown, its first namespace here becomes its own, and the others hold copies.
    for seen in
        select service_id, tenant_id, namespace from towline.sightings o
        where not exists (
            select from towline.service_states s where s.service_id = o.service_id
            and (s.release is not null or s.doubted_after is not null and s.namespace is not null
                 or not is_restored and (s.namespace is not null or s.cleared_at > just_now)))
        group by 1, 2, 3 order by namespace = towline.default_namespace(tenant_id) desc, min(created_at), 1
    loop
        continue when exists (select from towline.services where id = seen.service_id and tenant_id <> seen.tenant_id)
            or not towline.keep_namespace(seen.tenant_id, seen.namespace);
        insert into towline.service_states as s (service_id, tenant_id, namespace, open, collected, doubted_after)
        values (seen.service_id, seen.tenant_id, seen.namespace, false, true, 'restore')
        on conflict (service_id) do update
        set tenant_id = excluded.tenant_id, namespace = excluded.namespace, collected = true, doubted_after = 'restore'
        where s.release is null and (s.namespace is null or s.namespace = excluded.namespace);
        if found then
            perform towline.keep_domains(seen.service_id);
            return next seen.service_id;
        end if;
    end loop;
end $$;

CREATE FUNCTION towline.record_pull_secret(name text, tenant text, is_there boolean) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    perform towline.use_namespace(name, tenant);
    update towline.used_namespaces set has_pull_secret = is_there where namespace = name;
end $$;

CREATE FUNCTION towline.refuse(message text) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    raise check_violation using message = message;
end $$;

CREATE FUNCTION towline.refuse_field(field text, reason text) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    raise invalid_parameter_value using message = reason, column = field;
end $$;

CREATE FUNCTION towline.refuse_policed_namespace() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
begin
    if exists (select from towline.applied_policies where namespace = new.namespace and tenant_id <> new.id) then
        perform towline.refuse(format(
            'namespace %s has the policy of another tenant, until apply_tenant or delete_tenant has succeeded for that', new.namespace));
    end if;
    return null;
end $$;

CREATE FUNCTION towline.refuse_second_spelling() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
declare
    spelling text;
begin
    select domain into spelling from towline.http_rules
    where towline.zone(domain) = towline.zone(new.domain) and towline.first_label(domain) = towline.first_label(new.domain)
      and path = new.path and domain <> new.domain;
    if found then
        raise unique_violation using constraint = 'route_is_unique',
            message = format('there is a rule for this domain and path already, spelled %s', spelling);
    end if;
    return null;
end $$;

CREATE FUNCTION towline.refuse_until_compared() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
begin
    if towline.awaits_comparison() then
        perform towline.refuse('the database was restored, and may not know all that is in use; '
                               'no tenant, service or domain can be defined until a worker has compared it with the cluster');
    end if;
    return null;
end $$;

CREATE FUNCTION towline.release_names(task towline.tasks) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    services text[] := towline.services_to_clear(task);
begin
    update towline.service_states
    set namespace = null, cleared_at = now(), doubted_after = case when release is not null then doubted_after end
    where service_id = any(services);
    delete from towline.served_domains where service_id = any(services);
    if task.scope = 'tenant' then
        update towline.used_namespaces set has_pull_secret = false, is_being_cleared = false, cleared_at = now()
        where tenant_id = task.tenant_id;
    end if;
    -- With its namespace forgotten, the mirror might not see the last of a service's objects go.
    perform towline.store_status((service_id, 'undeploy', 0, 0, now())::towline.observed_status)
    from towline.observed_status where service_id = any(services);
end $$;

CREATE FUNCTION towline.release_outline(spec jsonb) RETURNS jsonb
    LANGUAGE sql IMMUTABLE
    RETURN ((spec - '{sealed,canary}'::text[]) || jsonb_build_object('plugin_configs', '{}'::jsonb, 'configs', '{}'::jsonb, 'version', NULL::unknown, 'network', ((spec -> 'network'::text) || '{"http_rules": [], "certificates": []}'::jsonb), 'pod', ((NULLIF((spec -> 'pod'::text), 'null'::jsonb) || '{"secret": null, "template": {}, "config_map": null}'::jsonb) || jsonb_build_object('spec', (((spec #> '{pod,spec}'::text[]) || '{"files": [], "configs": {}, "plugins": []}'::jsonb) || jsonb_build_object('main', ((spec #> '{pod,spec,main}'::text[]) || '{"env": {}, "args": [], "command": []}'::jsonb)))))));

CREATE FUNCTION towline.release_vanished_orphans(held bigint) RETURNS SETOF text
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    perform towline.lead_mirror(held);
    return query
    with gone as (
             update towline.service_states s set namespace = null, cleared_at = now(), doubted_after = null
             where doubted_after is not null and release is null and towline.head_of_line(service_id) is null
               and not exists (select from towline.resources r where r.service_id = s.service_id and r.namespace = s.namespace)
             returning service_id),
         freed as (delete from towline.served_domains where service_id = any(array(select service_id from gone)))
    select service_id::text collate "default" from gone;
end $$;

CREATE FUNCTION towline.renew(worker text, ids text[], leases integer[], waits bigint[], term interval) RETURNS jsonb
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    renewed jsonb;
begin
    perform towline.skip_flush();
    -- A locked task is being ended or cancelled. Waiting for it could deadlock with `cancel`.
    with free as (select id from towline.tasks where id = any(ids) for no key update skip locked)
    update towline.tasks t set lease_until = clock_timestamp() + term, waited_ms = held.waited
    from unnest(ids, leases, waits) held (id, lease, waited) join free using (id)
    where t.id = held.id and t.lease = held.lease and t.worker_id = worker and t.state = 'running';

    select coalesce(jsonb_agg(jsonb_build_array(
        jsonb_build_object('id', t.id, 'worker_id', worker, 'lease', t.lease),
        jsonb_build_object(
            'left_seconds', extract(epoch from t.lease_until - clock_timestamp()),
            'cancel', t.cancel_requested,
            'interrupter', towline.interrupter(t),
            'upgrade', towline.upgrade_behind(t)))), '[]')
    into renewed from towline.tasks t where t.id = any(ids) and t.worker_id = worker and t.state = 'running';
    return renewed;
end $$;

CREATE FUNCTION towline.renew_grants() RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    delete from towline.grantees where role not in (select rolname from pg_catalog.pg_roles);
    perform towline.give_grants(role, may_write) from towline.grantees;
end $$;

CREATE FUNCTION towline.replace_cluster(epoch bigint, uid text, version bigint) RETURNS void
    LANGUAGE plpgsql
    SET jit TO 'off'
    AS $$
begin
    update towline.continuity set
        cluster_uid = coalesce(uid, cluster_uid), cluster_version = version, replaced_at = now(),
        cluster_epoch = greatest(cluster_epoch + 1, towline.fresh_count())
    where cluster_epoch = epoch;
    if not found then
        return;
    end if;
    delete from towline.cluster_witnesses;
    perform towline.depose_leaders();
    update towline.service_states set
        writes = (select coalesce(jsonb_agg(write || '{"version": 0}' order by place), '[]')
                  from jsonb_array_elements(writes) with ordinality recorded (write, place)),
        -- After a restore too, the cluster may be the one that is ahead.
        doubted_after = coalesce(doubted_after, case when release is not null then 'replacement' end)
    where release is not null or writes <> '[]';
end $$;

CREATE FUNCTION towline.requeue_orphans(term interval, most integer) RETURNS jsonb
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
declare
    worker text := '';
    last_seen towline.workers;
    task towline.tasks;
    tickets jsonb[] := '{}';
begin
    loop
        select worker_id into worker from towline.tasks
        where state = 'running' and parked_at_ms is not null and worker_id > worker order by worker_id limit 1;
        exit when not found;
        select * into last_seen from towline.workers where id = worker;
        continue when last_seen.seen_at > now() - term;

        for task in select * from towline.tasks where state = 'running' and parked_at_ms is not null and worker_id >= worker
                    and (worker_id = worker) is true order by worker_id limit most for no key update skip locked
        loop
            update towline.tasks set
                state = 'queued', waited_ms = waited_ms + greatest(last_seen.clock_ms - parked_at_ms, 0),
                lapses = case when towline.interrupts_of(task) -> 'contenders' <> '[]' then lapses || lease else lapses end,
                message = format('its worker %s is gone, and another goes on waiting', worker)
            where id = task.id returning * into task;
            perform towline.announce(task);
            tickets := array_append(tickets, jsonb_build_object('id', task.id, 'traceparent', task.traceparent));
        end loop;
        exit when tickets <> '{}';
    end loop;
    delete from towline.wake_ups where not exists (select from towline.workers where id = worker_id);
    return to_jsonb(tickets);
end $$;

CREATE FUNCTION towline.require_comparison() RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    if towline.awaits_comparison() then
        raise cannot_connect_now using message = 'it was restored, and has not been compared with the cluster yet';
    end if;
end $$;

CREATE FUNCTION towline.root_blocker(task towline.tasks) RETURNS text
    LANGUAGE plpgsql STABLE
    AS $$
-- The task at the far end of all that this one waits for, or null if it waits for none.
declare
    root text;
begin
    for hop in 1 .. 1000 loop
        exit when task.state <> 'queued' or task.runnable_at is not null;
        select * into task from towline.tasks where id = (select towline.blocker(task));
        exit when not found;
        root := task.id;
    end loop;
    return root;
end $$;

CREATE FUNCTION towline.rows_of(document jsonb) RETURNS SETOF towline.definition_row
    LANGUAGE plpgsql
    AS $_$
declare
    parts constant text[] := '{ports,env,config_files,volumes,tolerations,http_rules,tcp_rules,endpoints,
                               depends_on,node_selector,probes,autoscale,plugins}';
    tenant constant jsonb := coalesce(nullif(document -> 'tenant', 'null'), '{"id": "default"}');
    owner constant jsonb := jsonb_build_object('tenant_id', tenant -> 'id');
    service record;
begin
    perform towline.refuse_field(key, 'unknown key; the keys here are tenant, certificates and services')
    from jsonb_object_keys(towline.object_at('document', document)) key
    where key !~ '^(tenant|certificates|services|[$]schema|x-.*|[.].*)$';

    -- Every other key of a tenant can be removed by a null.
    return query select 'tenant', 'tenants', case when tenant -> 'namespace' = 'null' then tenant - 'namespace' else tenant end, '{}'::jsonb;
    return query select place, 'certificates', item, owner from towline.items_at('certificates', document -> 'certificates');
    for service in select *, row_number() over (partition by item ->> 'id' order by number) as mention
                   from towline.items_at('services', document -> 'services') order by number
    loop
        if service.mention > 1 and service.item ->> 'id' is not null then
            perform towline.refuse_field(service.place || '.id', format('%s is defined twice', service.item ->> 'id'));
        end if;
        return query select service.place, 'services', towline.object_at(service.place, service.item) - parts, owner;
        return query select * from towline.parts_of(service.place, service.item);
    end loop;
end $_$;

CREATE FUNCTION towline.seal_secret(place text, owner text, item text, earlier text, later text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
begin
    case place
    when 'env' then
        update towline.env set value = later, sealed = true where service_id = owner and name = item and value = earlier;
    when 'plugin_env' then
        update towline.plugin_env set value = later, sealed = true where service_id = owner and plugin_id || '/' || name = item and value = earlier;
    when 'config_files' then
        update towline.config_files set content = later, sealed = true where service_id = owner and path = item and content = earlier;
    when 'certificates' then
        update towline.certificates set private_key = later, sealed = true where id = owner and private_key = earlier;
    when 'tasks' then
        update towline.tasks set password = later, body = body || '{"sealed": true}', format = greatest(format, 2)
        where id = owner and password = earlier;
    when 'inbox' then
        update towline.inbox set body = body || jsonb_build_object('password', later, 'sealed', true) where seq = owner::bigint;
    end case;
    return found;
end $$;

CREATE FUNCTION towline.secret_columns() RETURNS text[]
    LANGUAGE sql IMMUTABLE
    RETURN '{env.value,plugin_env.value,config_files.content,certificates.private_key,releases.spec,tasks.password,tasks.decision,inbox.body,pool.salt,resources.data}'::text[];

CREATE FUNCTION towline.service_records(services text[]) RETURNS json
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
-- What the mirror's leader must know of these services to judge their status and drift.
begin
    return (
        select coalesce(json_agg(json_build_object(
            'service_id', wanted.id,
            'namespace', coalesce(s.namespace, towline.namespace_of(wanted.id)),
            'stamp', s.stamp,
            'open', coalesce(s.open, false),
            'release', (select number || ' ' || task_id from towline.releases where service_id = wanted.id and number = s.release),
            'is_candidate', s.stable is not null,
            'writes', case when towline.head_of_line(wanted.id) is null then s.writes end,
            'status', case when o.status is not null then to_json(o) end,
            'status_seconds', coalesce(extract(epoch from now() - o.updated_at), 0),
            -- The status may have been written a little after the pods came to stand as they do.
            'was_given_up', case when o.status in ('starting', 'upgrade') then exists (
                select from (select state, finished_at from towline.tasks where service_id = wanted.id
                             order by created_at desc limit 10) latest
                where state in ('failed', 'timed_out') and finished_at > o.updated_at - interval '2 s') else false end,
            'last_run_failed', coalesce(s.last_run_failed, false),
            'has_drift_row', (select true from towline.drifts where service_id = wanted.id) is not null)), '[]')
        from unnest(services) wanted (id)
        left join lateral (select xmin::text as stamp, * from towline.service_states where service_id = wanted.id limit 1) s on true
        left join lateral (select * from towline.observed_status where service_id = wanted.id limit 1) o on true);
end $$;

CREATE FUNCTION towline.services_to_clear(task towline.tasks) RETURNS text[]
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    if task.scope = 'service' then
        return array[task.service_id];
    end if;
    return array(select service_id from towline.service_states where tenant_id = task.tenant_id);
end $$;

CREATE FUNCTION towline.show_output(task_id text, worker text, held integer, news text, tail text, until text) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    task towline.tasks := towline.lock_held(task_id, worker, held);
begin
    if task.id is null then
        return;
    end if;
    perform towline.skip_flush();
    update towline.runs set output = tail, shown_until = until where id = task.decision #>> '{course,job,started,uid}';
    -- The task's own message stays, because it says more than any one line.
    task.message := news;
    perform towline.announce(task);
end $$;

CREATE FUNCTION towline.skip_flush() RETURNS text
    LANGUAGE sql
    RETURN set_config('synchronous_commit'::text, 'off'::text, true);

CREATE FUNCTION towline.slots_held(tenant text) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
begin
    -- Only one index gives this order, and so the plan can't walk the parked tasks.
    return (select count(*) from (
        select from towline.tasks where state = 'running' and parked_at_ms is null and tenant_id between tenant and tenant
        order by tenant_id) held);
end $$;

CREATE FUNCTION towline.snapshot(service text) RETURNS json
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
-- What workers from before towline.read_service() read of a service. They refuse unknown keys.
-- Tenants are compared in ways that no index serves, or a plan could walk all of a tenant's rows.
begin
return json_build_object(
    'salt', (select salt from towline.pool),
    'defined', (
        select json_build_object(
            'tenant', (
                select jsonb_build_object('id', t.id, 'namespace', t.namespace)
                from towline.tenants t where t.id = s.tenant_id),
            'service', towline.definition(s.id),
            'dependencies', array(
                select towline.definition(d.depends_on) from towline.dependencies d
                where d.service_id = s.id and (select tenant_id from towline.services where id = d.depends_on) = s.tenant_id
                order by d.depends_on),
            'certificates', array(
                select jsonb_build_object('id', c.id, 'certificate', c.certificate, 'private_key', c.private_key)
                from towline.certificates c
                where c.id = any(array(select certificate_id::text from towline.http_rules where service_id = s.id))
                  and c.tenant_id is not distinct from s.tenant_id
                order by c.id))
        from towline.services s where s.id = service),
    'state', (
        select json_build_object(
            'open', s.open, 'collected', s.collected, 'tenant_id', s.tenant_id, 'writes', s.writes,
            'current', (select json_build_object('number', number, 'good', good, 'release', spec)
                        from towline.releases where service_id = s.service_id and number = s.release))
        from towline.service_states s where s.service_id = service),
    'dependants', (
        select coalesce(jsonb_object_agg(d.service_id, r.spec #> array['pod', 'spec', 'imports', service]), '{}')
        from towline.dependencies d
        join towline.service_states s on s.service_id = d.service_id and s.open
        join towline.releases r on r.service_id = s.service_id and r.number = s.release and r.revision is not null
        where d.depends_on = service));
end $$;

CREATE FUNCTION towline.store_drift(seen jsonb, pool_policy text, OUT has_changed boolean, OUT is_repaired boolean) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
-- Records what one look has drifted. Where that could not judge, the differences stay as they were.
declare
    memory constant interval := '1 day';
    service text := seen ->> 'service_id';
    is_judged boolean := (seen ->> 'is_judged')::boolean;
    earlier towline.drifts;
    later towline.drifts;
begin
    select * into earlier from towline.drifts where service_id = service;
    if earlier.service_id is null and seen ->> 'words' is null then
        has_changed := false;
        is_repaired := false;
        return;
    end if;

    later := earlier;
    later.service_id := service;
    later.policy := towline.drift_policy(service, pool_policy);
    later.look_at := null;
    if later.policy is distinct from earlier.policy or earlier.differences is null and earlier.repaired_at <= now() - memory then
        later.repairs := '{}';
    end if;
    if is_judged then
        later.differences := seen ->> 'words';
    end if;
    if is_judged or later.policy <> earlier.policy then
        later.drift := case when later.policy <> 'off' then later.differences end;
    end if;
    if later.differences is null then
        later.look_at := later.repaired_at + memory;
    elsif is_judged and later.policy = 'repair' then
        later := towline.consider_repair(later, array(select jsonb_array_elements_text(seen -> 'subjects')), seen ->> 'obstacle');
    end if;

    if later.differences is null and later.repairs = '{}' then
        delete from towline.drifts where service_id = service;
    elsif later is distinct from earlier then
        insert into towline.drifts values (later.*) on conflict (service_id) do update
        set policy = later.policy, differences = later.differences, drift = later.drift, repairs = later.repairs,
            repair_task = later.repair_task, repaired_at = later.repaired_at, look_at = later.look_at;
    end if;
    has_changed := later.drift is distinct from earlier.drift;
    is_repaired := later.repair_task is distinct from earlier.repair_task;
end $$;

CREATE FUNCTION towline.store_status(seen towline.observed_status) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    perform towline.publish_status(seen, has_new_drift => false);
end $$;

CREATE FUNCTION towline.stored_row(wanted towline.definition_row) RETURNS jsonb
    LANGUAGE plpgsql
    AS $$
declare
    stored jsonb := wanted.implied;
    field record;
begin
    for field in select wanted.place || '.' || left(given.key, 80) as place, given.value, known.*
                 from jsonb_each(towline.object_at(wanted.place, wanted.fields)) given
                 left join towline.columns_of(wanted.relation) known on known.key = given.key and not wanted.implied ? known.name
    loop
        if field.name is null then
            perform towline.refuse_field(field.place, 'unknown key');
        end if;
        stored := stored || jsonb_build_object(
            field.name, towline.stored_value(field.place, field.name, field.type, field.category, field.value));
    end loop;

    if wanted.relation = 'http_rules' and stored ->> 'port' is null then
        stored := stored || jsonb_build_object('port', (
            select min(port) from towline.ports where service_id = stored ->> 'service_id' and transport = 'tcp'));
    elsif wanted.relation = 'tcp_rules' and stored ->> 'protocol' is null then
        stored := stored || jsonb_build_object('protocol', (
            select min(transport) from towline.ports where service_id = stored ->> 'service_id' and port::text = stored ->> 'port'));
    end if;
    return stored;
end $$;

CREATE FUNCTION towline.stored_secrets() RETURNS TABLE(place text, owner text, item text, tenant_id text, value text, sealed boolean)
    LANGUAGE sql STABLE
    AS $$
    select 'env', e.service_id::text, e.name::text, s.tenant_id::text, e.value, e.sealed
    from towline.env e join towline.services s on s.id = e.service_id where (e.secret or e.sealed) and e.from_secret is null
    union all
    select 'plugin_env', e.service_id, e.plugin_id || '/' || e.name, s.tenant_id, e.value, e.sealed
    from towline.plugin_env e join towline.services s on s.id = e.service_id where (e.secret or e.sealed) and e.from_secret is null
    union all
    select 'config_files', f.service_id, f.path, s.tenant_id, f.content, f.sealed
    from towline.config_files f join towline.services s on s.id = f.service_id where f.secret or f.sealed
    union all
    select 'certificates', c.id, 'private_key', c.tenant_id, c.private_key, c.sealed from towline.certificates c
    union all
    select 'tasks', t.id, 'password', t.body ->> 'tenant_id', t.password, t.body -> 'sealed' is not distinct from 'true'
    from towline.tasks t where t.finished_at is null and t.password is not null
    union all
    select 'inbox', i.seq::text, 'password', coalesce(i.body ->> 'tenant_id', ''), i.body ->> 'password',
           i.body -> 'sealed' is not distinct from 'true'
    from towline.inbox i where i.type = 'apply_registry_auth_secret' and i.body ->> 'password' <> ''
$$;

CREATE FUNCTION towline.stored_value(field text, name text, type text, category "char", given jsonb) RETURNS jsonb
    LANGUAGE plpgsql
    AS $_$
-- A value of a file, as its column has it. Null stands for the column's default.
declare
    written constant text := given #>> '{}';
    is_scalar constant boolean := jsonb_typeof(given) not in ('array', 'object');
    is_whole constant boolean := is_scalar and written ~ '^-?[0-9]+$';
    amount numeric;
begin
    if given = 'null' or name = 'config' then
        return given;
    elsif category = 'A' and (jsonb_typeof(given) <> 'array' or given @? 'strict $[*] ? (@.type() == "array" || @.type() == "object")') then
        perform towline.refuse_field(field, 'expected a list of strings');
    elsif category = 'B' and jsonb_typeof(given) <> 'boolean' then
        perform towline.refuse_field(field, 'expected true or false');
    elsif category = 'S' and not is_scalar then
        perform towline.refuse_field(field, 'expected text');
    elsif type = 'millicores' and not is_whole then
        return ceil(towline.quantity(field, written) * 1000);
    elsif type = 'mebibytes' and not is_whole then
        amount := towline.quantity(field, written) / (1 << 20);
        if amount < 1 then
            perform towline.refuse_field(field, 'that is less than 1Mi: write whole MiB, or a quantity such as 512Mi or 1.5Gi');
        end if;
        return ceil(amount);
    elsif category = 'N' and not is_whole then
        perform towline.refuse_field(field, 'expected a whole number');
    elsif name = 'size' and written ~ '[A-Za-z]$' and written !~ '^[1-9][0-9]{0,5}[KMGT]i$' then
        amount := towline.quantity(field, written);
        return coalesce((select to_jsonb(ceil(amount / 1024 ^ power) || unit)
                         from unnest('{Ki,Mi,Gi,Ti}'::text[]) with ordinality units (unit, power)
                         where amount / 1024 ^ power between 1 and 999999 order by power limit 1), given);
    elsif name = 'quota' then
        return (select coalesce(jsonb_object_agg(key, towline.stored_value(
                           field || '.' || key, replace(key, 'storage', 'size'),
                           case key when 'cpu' then 'millicores' when 'memory' then 'mebibytes' end,
                           case key when 'storage' then 'S' else 'N' end::"char", value)), 'null')
                from jsonb_each(towline.object_at(field, given)) where value <> 'null');
    end if;

    return case
        -- An empty value must not count as the use of a field that older workers don't know.
        when given in ('[]', '{}') and name <> 'from_secret' or name = 'read_only_root' and given = 'false' then 'null'
        when name = 'protocol' then to_jsonb(lower(written))
        when name = 'mode' then to_jsonb(regexp_replace(written, '^0o', ''))
        when type = 'mount_path' then to_jsonb(rtrim(written, '/'))
        else given end;
end $_$;

CREATE FUNCTION towline.successor(task towline.tasks) RETURNS text
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
begin
    if not task.yields then
        return null;
    end if;
    return coalesce(
        (select type || ' ' || id from towline.first_behind(task, 'always', 1)),
        (select type || ' ' || id from towline.tasks
         where tenant_id = task.tenant_id and state in ('queued', 'running') and precedence = 'always' and service_id is null
           and seq > task.seq order by seq limit 1));
end $$;

CREATE FUNCTION towline.take_in(tasks json, gates text[], waits json) RETURNS jsonb
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    ids text[];
begin
    -- A task is ordered against the tenant that its service really has, whatever its body says.
    with added as (
        insert into towline.tasks (id, type, scope, precedence, yields, format, service_id, tenant_id, group_id, retry_of,
                                   event_id, username, body, password, digest, reply_to, correlation_id, traceparent,
                                   state, code, message, finished_at)
        select id, type, scope, precedence, yields, coalesce(format, 1), service_id,
               coalesce((select tenant_id from towline.services s where s.id = r.service_id),
                        (select tenant_id from towline.service_states s where s.service_id = r.service_id), tenant_id),
               group_id, retry_of, event_id, username, body, password, digest, reply_to, correlation_id, traceparent,
               state, code, message, case when state = 'rejected' then clock_timestamp() end
        from json_populate_recordset(null::towline.tasks, tasks) with ordinality r order by ordinality returning id)
    select array(select id from added) into ids;

    with pairs as materialized (
             select waiter, awaited, waiter in (select unnest(gates)) as gate_waits, awaited in (select unnest(gates)) as gate_is_awaited
             from json_array_elements(waits) pair, lateral (select pair ->> 0, pair ->> 1) ends (waiter, awaited)),
         direct as (insert into towline.task_prerequisites select waiter, awaited from pairs where not (gate_waits or gate_is_awaited)),
         gated as (insert into towline.gate_waits select waiter, awaited from pairs where gate_waits or gate_is_awaited)
    insert into towline.gates select waiter, count(*) from pairs where gate_waits group by waiter;

    return towline.admit_batch(ids);
end $$;

CREATE FUNCTION towline.task_holder(task_id text) RETURNS text
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    return (select towline.describe_lasting(coalesce(pid, 0)) from pg_locks
            where locktype = 'transactionid' and granted and transactionid = (select xmax from towline.tasks where id = task_id)
            limit 1);
end $$;

CREATE FUNCTION towline.unclaimed(most integer) RETURNS TABLE(id text, type text, holder text)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
declare
    due constant timestamptz := now() - interval '5 s';
    ids text[] := array(select r.id from towline.tasks r where state = 'running' and parked_at_ms is null and lease_until < now()
                        order by tenant_id limit most);
    tenant text collate "C";
    place text := '';
begin
    while cardinality(ids) < 2 * most loop
        select coalesce(tenant_id, '') into tenant from towline.tasks
        where coalesce(tenant_id, '') >= place and state = 'queued' and runnable_at < due
        order by coalesce(tenant_id, ''), runnable_at limit 1;
        exit when not found;
        place := tenant || ' ';
        continue when towline.slots_held(tenant) >= (select max_tasks from towline.tenants t where t.id = tenant);
        ids := ids || array(select q.id from towline.tasks q where coalesce(tenant_id, '') = tenant and state = 'queued'
                            and runnable_at < due order by runnable_at limit most);
    end loop;
    return query
    select t.id::text collate "default", t.type, towline.task_holder(t.id) from towline.tasks t where t.id = any(ids);
end $$;

CREATE FUNCTION towline.unfit_key(relation text, stored jsonb) RETURNS text
    LANGUAGE plpgsql
    AS $_$
-- The key whose value its column's type refuses. PostgreSQL's error names only the type.
declare
    tried record;
begin
    for tried in select name, key from towline.columns_of(relation) where stored ? name loop
        execute format('select jsonb_populate_record(null::towline.%I, $1)', relation) using jsonb_build_object(tried.name, stored -> tried.name);
    end loop;
    return null;
exception when integrity_constraint_violation or data_exception then
    return tried.key;
end $_$;

CREATE FUNCTION towline.unmended_failures() RETURNS SETOF towline.tasks
    LANGUAGE plpgsql STABLE
    SET jit TO 'off'
    AS $$
-- Of the last thousand failures, the latest for each service or tenant that no later task has made good.
begin
    return query
    with failures as materialized (
        select id, seq, type, service_id, tenant_id, created_at from towline.tasks
        where state in ('failed', 'timed_out') and scope <> 'group' and type <> 'cancel' order by created_at desc limit 1000)
    select * from towline.tasks where id = any(array(
        select distinct on (service_id, tenant_id) id
        from (select distinct on (service_id, tenant_id, type) * from failures order by service_id, tenant_id, type, seq desc) failure
        where (created_at > now() - interval '1 day' or exists (select from towline.services where id = failure.service_id))
          and not exists (
              select from towline.tasks later
              where (later.service_id = failure.service_id
                     or failure.service_id is null and later.service_id is null and later.tenant_id = failure.tenant_id)
                and later.created_at >= failure.created_at and later.seq > failure.seq
                and (later.type = failure.type and later.state in ('succeeded', 'skipped')
                     or later.type in ('start', 'restart', 'rolling_upgrade', 'rollback', 'promote', 'stop', 'service_gc')
                        and later.state = 'succeeded'))
        order by service_id, tenant_id, seq desc));
end $$;

CREATE FUNCTION towline.unmet_prerequisites(member text) RETURNS jsonb
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    ids text[] := array(select prerequisite_id from towline.task_prerequisites where task_id = member)
        || array(select towline.behind_gates(awaited_id) from towline.gate_waits where waiter_id = member);
begin
    return to_jsonb(array(
        select jsonb_build_object('service_id', service_id, 'state', state) from towline.tasks
        where id = any(ids) and (state in ('succeeded', 'skipped')) is false order by seq));
end $$;

CREATE FUNCTION towline.upgrade_behind(task towline.tasks) RETURNS jsonb
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return (select jsonb_build_object('id', id, 'configs', body -> 'configs') from towline.last_rival(task));
end $$;

CREATE FUNCTION towline.use_namespace(name text, tenant text) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    -- A tenant's tasks run side by side, so the usual case must lock nothing.
    if exists (select from towline.used_namespaces
               where namespace = name and tenant_id = tenant and not is_being_cleared and cleared_at is null)
    then
        return;
    end if;
    insert into towline.used_namespaces as used (namespace, tenant_id) values (name, tenant)
    on conflict (namespace) do update set tenant_id = tenant, is_being_cleared = false, cleared_at = null
    where used.tenant_id = tenant or not (used.has_pull_secret or used.is_being_cleared);
    if not found or exists (select from towline.tenants where namespace = name and id <> tenant) then
        raise check_violation using constraint = 'namespace_is_the_tenants',
            message = format('namespace %s belongs to another tenant', name);
    end if;
end $$;

CREATE FUNCTION towline.wake_up() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
begin
    insert into towline.wake_ups values (new.worker_id, new.id);
    return null;
end $$;

CREATE FUNCTION towline.witness_cluster(worker text, epoch bigint, uid text, version bigint) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
begin
    perform towline.skip_flush();
    update towline.continuity set cluster_uid = coalesce(cluster_uid, uid), cluster_version = greatest(cluster_version, version)
    where cluster_epoch = epoch and (cluster_uid <> uid) is not true;
    if not found then
        return false;
    end if;
    insert into towline.cluster_witnesses values (worker, now()) on conflict (worker_id) do update set seen_at = now();
    delete from towline.cluster_witnesses where seen_at < now() - interval '1 day';
    return true;
end $$;

CREATE FUNCTION towline.write_documents(documents jsonb) RETURNS jsonb
    LANGUAGE plpgsql
    SET jit TO 'off'
    AS $_$
-- Writes all of the documents and returns null, or else writes nothing and returns the first mistake.
declare
    step record;
    document integer := 0;
    wanted towline.definition_row;
    stored jsonb;
    pass integer := 0;
    broken text;
    culprit text;
begin
    -- Two files that name the same services in another order would deadlock, so a tenant's files take turns.
    -- The server has room for only so many locks.
    perform pg_advisory_xact_lock(hashtext('towline.define'), key)
    from (select distinct hashtext(coalesce(value #>> '{tenant,id}', 'default')) as key
          from jsonb_array_elements(documents) order by 1 limit 1000) keys;

    -- In passes, so that a service may refer to a later one, and a name or a route may move between two.
    for step in
        select d.number - 1 as document, (r.place, r.relation, r.fields, r.implied)::towline.definition_row as wanted,
               case when r.relation in ('tenants', 'certificates') then 0 when r.relation = 'services' then 1 else 2 end as pass
        from jsonb_array_elements(documents) with ordinality d (content, number), towline.rows_of(d.content) with ordinality r
        order by 3, d.number, r.ordinality
    loop
        if step.pass > pass and step.pass = 1 then
            perform towline.clear_services(array(select jsonb_path_query(documents, '$[*].services[*].id') #>> '{}'));
        elsif step.pass > pass then
            -- Now that all services exist, a bad reference can be pinned on the row that makes it.
            set constraints towline.dependencies_depends_on_fkey, towline.check_dependency, towline.http_rules_certificate_id_fkey immediate;
        end if;
        pass := step.pass;
        document := step.document;
        wanted := step.wanted;
        stored := towline.stored_row(wanted);
        perform towline.write_row(wanted.relation, stored);
    end loop;
    set constraints towline.dependencies_depends_on_fkey, towline.check_dependency, towline.http_rules_certificate_id_fkey deferred;
    return null;
exception when integrity_constraint_violation or data_exception then
    get stacked diagnostics broken = constraint_name, culprit = column_name;
    return jsonb_build_object('document', document, 'code', sqlstate, 'constraint', broken)
           || towline.blame(wanted, stored, sqlstate, broken, culprit, sqlerrm);
end $_$;

CREATE FUNCTION towline.write_resources(held bigint, cluster text, kinds text[], namespaces text[], names text[], data text[], digests bigint[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    perform towline.lead_mirror(held);
    for i in 1 .. cardinality(kinds) loop
        if write_resources.data[i] is null then
            delete from towline.resources where (cluster_id, kind, namespace, name) = (cluster, kinds[i], namespaces[i], names[i]);
        else
            insert into towline.resources (cluster_id, kind, namespace, name, data, digest)
            values (cluster, kinds[i], namespaces[i], names[i], write_resources.data[i]::jsonb, digests[i])
            on conflict (cluster_id, kind, namespace, name)
            do update set data = excluded.data, digest = excluded.digest, updated_at = now();
        end if;
    end loop;
end $$;

CREATE FUNCTION towline.write_row(relation text, stored jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $_$
declare
    given constant text := format('jsonb_populate_record(null::towline.%I, $1) given', relation);
    names text;
    assignments text;
    updated integer := 0;
begin
    -- `on conflict do update` would need the right to read the secrets that it writes.
    if relation in ('tenants', 'certificates', 'services') then
        select string_agg(format(case when stored ->> name is null then '%I = default' else '%I = given.%1$I' end, name), ', ')
        into assignments from towline.columns_of(relation)
        -- A tenant keeps whatever the file leaves out.
        where relation <> 'tenants' or stored ? name or name = 'id';
        execute format('update towline.%I kept set %s from %s where kept.id = given.id', relation, assignments, given) using stored;
        get diagnostics updated = row_count;
    end if;
    if updated = 0 then
        select string_agg(quote_ident(key), ', ') into names from jsonb_each(stored) where value <> 'null';
        execute format('insert into towline.%I (%s) select %2$s from %s', relation, coalesce(names, 'id'), given) using stored;
    end if;
end $_$;

CREATE FUNCTION towline.write_statuses(held bigint, statuses jsonb) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    perform towline.lead_mirror(held);
    perform towline.store_status(seen) from jsonb_populate_recordset(null::towline.observed_status, statuses) seen;
end $$;

CREATE FUNCTION towline.zone(domain text) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN regexp_replace(towline.ascii_domain(domain), '^[^.]*'::text, ''::text);

CREATE TABLE towline.applied_policies (
    namespace text NOT NULL,
    tenant_id text NOT NULL COLLATE pg_catalog."C",
    cluster_epoch bigint,
    is_isolated boolean NOT NULL
);

COMMENT ON TABLE towline.applied_policies IS 'The namespaces that may have labels or objects of a tenant''s policy.';

COMMENT ON COLUMN towline.applied_policies.cluster_epoch IS 'Of the cluster in which all of it was written. Null until then.';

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
    created_at timestamp with time zone DEFAULT now() NOT NULL
)
WITH (toast_tuple_target='8160');

COMMENT ON TABLE towline.releases IS 'Every change to a service, whole. The spec holds secret values, sealed if the pool has a key.';

COMMENT ON COLUMN towline.releases.restores IS 'For a rollback, the release that it brought back.';

COMMENT ON COLUMN towline.releases.good IS 'Its pod template was seen ready.';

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
    format integer DEFAULT 1 NOT NULL,
    stable integer,
    doubted_after text,
    prepared_template text,
    last_run_failed boolean DEFAULT false NOT NULL,
    CONSTRAINT doubted_after_names_a_disaster CHECK ((doubted_after = ANY (ARRAY['restore'::text, 'replacement'::text])))
);

COMMENT ON TABLE towline.service_states IS 'Whether a service is open, and which release it has.';

COMMENT ON COLUMN towline.service_states.namespace IS 'Where its objects are. Null once a clean-up task has removed them all.';

COMMENT ON COLUMN towline.service_states.collected IS 'Removed by service_gc or delete_tenant, and not started since.';

COMMENT ON COLUMN towline.service_states.writes IS 'The uid, version and fingerprint that each object had when last written.';

COMMENT ON COLUMN towline.service_states.cleared_at IS 'While the namespace is null: since when it has had no object.';

COMMENT ON COLUMN towline.service_states.format IS 'The newest format among the service''s releases.';

COMMENT ON COLUMN towline.service_states.stable IS 'While `release` is a candidate, whose pods have not been seen up: the release that it is to replace. Otherwise null.';

COMMENT ON COLUMN towline.service_states.doubted_after IS 'Set until the cluster is seen to have what this row says. Without a release, the row stands for objects that SQL did not know.';

COMMENT ON COLUMN towline.service_states.prepared_template IS 'The digest of the pod for which its last release command ran, if that succeeded.';

CREATE VIEW towline.canaries AS
 SELECT d.service_id,
    jsonb_build_object('release', (r.canary -> 'release'::text), 'stable_release', (r.canary -> 'stable_release'::text), 'image', (r.canary #> '{pod,spec,main,image}'::text[]), 'weight', pods.weight, 'replicas', pods.wanted, 'ready_replicas', pods.ready, 'share',
        CASE
            WHEN (r.is_exact OR (pods.weight = ANY (ARRAY[0, 100]))) THEN pods.weight
            ELSE (round(((100.0 * (pods.ready)::numeric) / (GREATEST((pods.ready + COALESCE(o.ready_replicas, 0)), (1)::bigint))::numeric)))::integer
        END, 'status',
        CASE
            WHEN (pods.ready >= pods.wanted) THEN 'running'::text
            WHEN pods.has_crashed THEN 'abnormal'::text
            ELSE 'starting'::text
        END) AS canary
   FROM ((towline.resources d
     JOIN towline.service_states s ON (((s.service_id = d.service_id) AND s.open AND (s.namespace = d.namespace))))
     LEFT JOIN towline.observed_status o ON ((o.service_id = d.service_id))),
    LATERAL ( SELECT (releases.spec -> 'canary'::text) AS canary,
            ((releases.spec -> 'network'::text) ? 'gateway'::text) AS is_exact
           FROM towline.releases
          WHERE ((releases.service_id = s.service_id) AND (releases.number = s.release) AND (releases.spec ? 'canary'::text) AND ((d.data #>> '{metadata,labels,towline/part}'::text[]) = 'canary'::text))
         LIMIT 1) r,
    LATERAL ( SELECT ((r.canary ->> 'weight'::text))::integer AS weight,
            ((r.canary ->> 'replicas'::text))::integer AS wanted,
            count(*) FILTER (WHERE (resources.data @? '$."status"."conditions"[*]?(@."type" == "Ready" && @."status" == "True")'::jsonpath)) AS ready,
            bool_or((resources.data @? '$."status".*[*]?(@."restartCount" > 0)'::jsonpath)) AS has_crashed
           FROM towline.resources
          WHERE ((resources.service_id = d.service_id) AND (resources.kind = 'Pod'::text) AND (resources.namespace = d.namespace) AND ((resources.data #>> '{metadata,labels,towline/part}'::text[]) = 'canary'::text) AND (NOT ((resources.data -> 'metadata'::text) ? 'deletionTimestamp'::text)) AND ((resources.data #>> '{metadata,labels,towline/revision}'::text[]) = (r.canary #>> '{pod,revision}'::text[])))) pods
  WHERE ((d.kind = 'Deployment'::text) AND ((d.data #>> '{metadata,labels,towline/part}'::text[]) = 'canary'::text));

COMMENT ON VIEW towline.canaries IS 'For towline.service_status.';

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

CREATE TABLE towline.cluster_witnesses (
    worker_id text NOT NULL,
    seen_at timestamp with time zone NOT NULL
);

COMMENT ON TABLE towline.cluster_witnesses IS 'Workers that found the recorded cluster when they last reached one. No other cluster can take its place while they live.';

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

CREATE VIEW towline.constraint_sentences AS
 SELECT "*VALUES*".column1 AS name,
    "*VALUES*".column2 AS key,
    "*VALUES*".column3 AS sentence
   FROM (VALUES ('id_is_1_to_63_letters_digits_dashes_underscores'::text,NULL::text,'an id is 1 to 63 letters, digits, - and _, with a letter or digit at each end'::text), ('env_name_is_an_identifier'::text,NULL::text,'a variable''s name is 1 to 200 printable ASCII characters, without ='::text), ('image_has_no_spaces'::text,NULL::text,'an image is at most 512 ASCII characters, without spaces'::text), ('key_is_a_label_key'::text,NULL::text,'write a label''s key, such as example.com/name'::text), ('value_is_a_label_value'::text,NULL::text,'a label''s value is at most 63 letters, digits, -, _ and ., with a letter or digit at each end'::text), ('memory_is_1_to_16777216'::text,NULL::text,'memory is from 1 to 16777216 MiB'::text), ('cpu_is_1_to_1000000'::text,NULL::text,'CPU is from 1 to 1000000 millicores'::text), ('path_is_absolute_and_plain'::text,NULL::text,'write an absolute path, without .. or a colon'::text), ('name_is_a_kubernetes_name'::text,NULL::text,'a name in Kubernetes is at most 253 small letters, digits, - and .'::text), ('port_is_1_to_65535'::text,NULL::text,'a port is from 1 to 65535'::text), ('seconds_are_0_to_86400'::text,NULL::text,'a time is from 0 to 86400 seconds'::text), ('from_secret_has_a_name_and_a_key'::text,NULL::text,'give a Secret''s `name` and `key`'::text), ('map_is_an_object_of_strings'::text,NULL::text,'write an object whose values are all strings'::text), ('words_are_a_list_without_nulls'::text,NULL::text,'write a list of strings'::text), ('tenants_pkey'::text,'id'::text,'there is a tenant with this id already'::text), ('tenants_namespace_key'::text,'namespace'::text,'it belongs to another tenant'::text), ('namespace_is_a_dns_label'::text,'namespace'::text,'a namespace is 1 to 63 small letters, digits and -'::text), ('namespace_is_not_a_system_one'::text,'namespace'::text,'a namespace that begins with kube- is the cluster''s own'::text), ('max_tasks_is_1_to_10000'::text,'max_tasks'::text,'the cap is from 1 to 10000'::text), ('pod_security_is_baseline_or_restricted'::text,'pod_security'::text,'write baseline or restricted'::text), ('quota_has_cpu_memory_pods_or_storage'::text,'quota'::text,'a quota has only cpu, memory, pods and storage'::text), ('certificates_pkey'::text,'id'::text,'there is a certificate with this id already'::text), ('certificates_tenant_id_fkey'::text,'tenant_id'::text,'it names a tenant that is not defined'::text), ('services_pkey'::text,'id'::text,'there is a service with this id already'::text), ('services_tenant_id_fkey'::text,'tenant_id'::text,'it names a tenant that is not defined'::text), ('name_is_unique_in_its_tenant'::text,'name'::text,'another service of the tenant has this name'::text), ('services_name_check'::text,'name'::text,'use 1 to 253 characters'::text), ('services_kind_check'::text,'kind'::text,'write stateless, stateful, third_party or job'::text), ('only_workloads_have_an_image'::text,'image'::text,'a workload needs an image, and a third-party service has none'::text), ('services_replicas_check'::text,'replicas'::text,'the count is from 0 to 10000'::text), ('services_strategy_check'::text,'strategy'::text,'write rolling or recreate'::text), ('services_timeout_seconds_check'::text,'timeout_seconds'::text,'give at least 1 second'::text), ('release_timeout_is_positive'::text,'release_timeout_seconds'::text,'give at least 1 second'::text), ('services_run_as_user_check'::text,'run_as_user'::text,'a user''s number is not negative'::text), ('services_fs_group_check'::text,'fs_group'::text,'a group''s number is not negative'::text), ('requests_are_at_most_the_limits'::text,NULL::text,'`cpu_request` or `memory_request` is above its limit'::text), ('resources_are_an_object'::text,'resources'::text,'write an object of quantities'::text), ('drift_is_off_report_or_repair'::text,'drift'::text,'write off, report or repair'::text), ('pull_policy_is_always_or_if_not_present'::text,'pull_policy'::text,'write always or if_not_present'::text), ('spread_is_prefer_require_or_off'::text,'spread'::text,'write prefer, require or off'::text), ('overlap_is_forbid_allow_or_replace'::text,'overlap'::text,'write forbid, allow or replace'::text), ('retries_are_0_to_100'::text,'retries'::text,'the count is from 0 to 100'::text), ('canary_is_a_list_of_steps'::text,'canary'::text,'write a list of steps, each with `weight` and `seconds`'::text), ('dependencies_pkey'::text,NULL::text,'the service depends on that one already'::text), ('dependencies_depends_on_fkey'::text,NULL::text,'it names a service that is neither in this file nor defined'::text), ('no_service_depends_on_itself'::text,NULL::text,'a service can''t depend on itself'::text), ('ports_pkey'::text,'port'::text,'the service has this port already'::text), ('ports_as_published'::text,'port'::text,'the service has this port already'::text), ('ports_protocol_check'::text,'protocol'::text,'write tcp, udp, http, https, grpc or mysql'::text), ('ports_alias_check'::text,'alias'::text,'an alias is up to 100 letters, digits and _, and does not begin with a digit'::text), ('ports_service_id_alias_key'::text,'alias'::text,'another port of the service has this alias'::text), ('env_pkey'::text,'name'::text,'the service has a variable of this name already'::text), ('env_scope_check'::text,'scope'::text,'write inner, outer or both'::text), ('from_secret_takes_no_value'::text,'from_secret'::text,'give either this or a `value`'::text), ('config_files_pkey'::text,'path'::text,'the service has a file at this path already'::text), ('config_files_content_check'::text,'content'::text,'the limit is 1000000 bytes'::text), ('mode_is_octal'::text,'mode'::text,'write a mode in octal, such as 0640'::text), ('volumes_pkey'::text,'name'::text,'the service has a volume of this name already'::text), ('volumes_service_id_path_key'::text,'path'::text,'the service has a volume at this path already'::text), ('volumes_type_check'::text,'type'::text,'write persistent, shared, memory or scratch'::text), ('volumes_size_check'::text,'size'::text,'write a size with a unit, such as 512Mi or 10Gi'::text), ('volumes_storage_class_check'::text,'storage_class'::text,'a name in Kubernetes is at most 253 small letters, digits, - and .'::text), ('memory_has_no_storage_class'::text,'storage_class'::text,'a memory volume has none'::text), ('scratch_has_no_storage_class'::text,'storage_class'::text,'a scratch volume has none'::text), ('claim_is_taken_as_it_is'::text,'claim'::text,'it is taken as it is, with no `size` or `storage_class`, by a persistent or shared volume'::text), ('probes_pkey'::text,NULL::text,'the service has a probe of this kind already'::text), ('probes_kind_check'::text,NULL::text,'a probe is for readiness, liveness or startup'::text), ('probe_is_one_of_http_tcp_command'::text,NULL::text,'give exactly one of `http`, `tcp: true`, `grpc: true` and `command`'::text), ('only_http_takes_https_and_headers'::text,NULL::text,'`https` and `headers` go with `http`, which gives the path'::text), ('only_readiness_counts_successes'::text,'success_threshold'::text,'only a readiness probe takes one'::text), ('probes_http_check'::text,'http'::text,'write a path that begins with / and has no spaces'::text), ('probes_command_check'::text,'command'::text,'the command is empty'::text), ('probes_period_check'::text,'period'::text,'give at least 1 second'::text), ('probes_timeout_check'::text,'timeout'::text,'give at least 1 second'::text), ('probes_failure_threshold_check'::text,'failure_threshold'::text,'the count is from 1 to 10000'::text), ('probes_success_threshold_check'::text,'success_threshold'::text,'the count is from 1 to 10000'::text), ('node_selectors_pkey'::text,NULL::text,'the service selects by this label already'::text), ('tolerations_service_id_key_coalesce_coalesce1_idx'::text,NULL::text,'the service has this toleration already'::text), ('tolerations_effect_check'::text,'effect'::text,'write NoSchedule, PreferNoSchedule or NoExecute'::text), ('autoscaling_pkey'::text,NULL::text,'the service has an autoscaling rule already'::text), ('autoscaling_min_check'::text,'min'::text,'the count is at least 1'::text), ('autoscaling_max_check'::text,'max'::text,'the count is at most 10000'::text), ('min_is_at_most_max'::text,NULL::text,'`min` is above `max`'::text), ('autoscaling_needs_a_target'::text,NULL::text,'give `cpu_percent` or `memory_percent`'::text), ('autoscaling_cpu_percent_check'::text,'cpu_percent'::text,'a target is from 1 to 10000 percent'::text), ('autoscaling_memory_percent_check'::text,'memory_percent'::text,'a target is from 1 to 10000 percent'::text), ('http_rules_pkey'::text,NULL::text,'this service or another has a rule for the same domain and path'::text), ('route_is_unique'::text,NULL::text,'this service or another has a rule for the same domain and path'::text), ('http_rules_domain_check'::text,'domain'::text,'write a domain name, such as shop.example.com or *.example.com'::text), ('http_rules_path_check'::text,'path'::text,'write a plain URL path, such as /api'::text), ('http_rules_certificate_id_fkey'::text,'certificate'::text,'it names a certificate that is neither in this file nor defined'::text), ('issuer_is_a_kubernetes_name'::text,'issuer'::text,'a name in Kubernetes is at most 253 small letters, digits, - and .'::text), ('rule_has_a_certificate_or_an_issuer'::text,'issuer'::text,'give either this or a `certificate`'::text), ('annotations_are_an_object_of_strings'::text,'annotations'::text,'write an object whose values are all strings'::text), ('rule_names_a_port_of_its_service'::text,'port'::text,'it must be under the service''s `ports`, and for an HTTP rule not be UDP'::text), ('tcp_rules_pkey'::text,'port'::text,'the service has a rule for this port already'::text), ('tcp_rules_service_id_node_port_key'::text,'node_port'::text,'another rule of the service has this node port'::text), ('tcp_rules_protocol_check'::text,'protocol'::text,'write tcp or udp'::text), ('tcp_rules_type_check'::text,'type'::text,'write node_port or load_balancer'::text), ('plugins_pkey'::text,'id'::text,'the service has a plugin with this id already'::text), ('plugins_kind_check'::text,'kind'::text,'write sidecar or init'::text), ('plugin_env_pkey'::text,'name'::text,'the plugin has a variable of this name already'::text), ('plugin_env_service_id_plugin_id_fkey'::text,'plugin_id'::text,'it names a plugin that the service does not have'::text), ('endpoints_service_id_address_coalesce_idx'::text,NULL::text,'the service has this endpoint already'::text), ('endpoints_address_check'::text,'address'::text,'write an IP address or a domain name, without a port'::text)) "*VALUES*"
UNION ALL
 SELECT (part.part || '_service_id_fkey'::text) AS name,
    'service_id'::text AS key,
    'it names a service that is not defined'::text AS sentence
   FROM unnest('{dependencies,ports,env,config_files,volumes,probes,node_selectors,tolerations,autoscaling,http_rules,tcp_rules,plugins,endpoints}'::text[]) part(part);

COMMENT ON VIEW towline.constraint_sentences IS 'For each constraint of the definition tables: what to tell whoever has broken it, and about which key of a file.';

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
    strategy text DEFAULT 'rolling'::text NOT NULL,
    timeout_seconds towline.seconds,
    grace_seconds towline.seconds DEFAULT 30 NOT NULL,
    min_ready_seconds towline.seconds,
    run_as_user integer,
    fs_group integer,
    expand boolean DEFAULT true NOT NULL,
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

COMMENT ON COLUMN towline.services.timeout_seconds IS 'Deadline of a wait. Null: one that grows with probes and replicas.';

COMMENT ON COLUMN towline.services.min_ready_seconds IS 'Null: 5 for a service with nothing to probe, else 0.';

COMMENT ON COLUMN towline.services.expand IS 'Whether ${NAME} is expanded in env, arguments and config files.';

COMMENT ON COLUMN towline.services.settle_seconds IS 'How long pods that replace good ones must stay up with no restart, before their task succeeds. Null: 10.';

COMMENT ON COLUMN towline.services.fail_fast IS 'False: pods that crash get the whole deadline. Null: true.';

COMMENT ON COLUMN towline.services.drift IS 'In place of the pool''s setting. It takes effect at once, without a task.';

COMMENT ON COLUMN towline.services.resources IS 'Extended resources and ephemeral-storage, such as {"example.com/gpu": 1}.';

COMMENT ON COLUMN towline.services.pull_policy IS 'Null: always for the tag latest or none, else if_not_present.';

COMMENT ON COLUMN towline.services.labels IS 'For its pods; only those that the operator allows are passed on. So are annotations.';

COMMENT ON COLUMN towline.services.service_account IS 'An account in the tenant''s namespace, whose token the pods get.';

COMMENT ON COLUMN towline.services.spread IS 'Over nodes and zones. Null: prefer.';

COMMENT ON COLUMN towline.services.release_command IS 'Runs once for each new pod, before any serving one is replaced.';

COMMENT ON COLUMN towline.services.schedule IS 'Of a job: five cron fields. Null: it runs at each start.';

COMMENT ON COLUMN towline.services.time_zone IS 'Of the schedule, such as Europe/Berlin. Null: UTC.';

COMMENT ON COLUMN towline.services.canary IS 'The steps of an upgrade, such as [{"weight": 10, "seconds": 60}].';

CREATE VIEW towline.domain_owners AS
 SELECT towline.zone(r.domain) AS zone,
    towline.first_label(r.domain) AS label,
    ( SELECT (services.tenant_id)::text AS tenant_id
           FROM towline.services
          WHERE ((services.id)::text = (r.service_id)::text)) AS tenant_id
   FROM towline.http_rules r
UNION ALL
 SELECT towline.zone(served_domains.domain) AS zone,
    towline.first_label(served_domains.domain) AS label,
    served_domains.tenant_id
   FROM towline.served_domains;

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

CREATE TABLE towline.inbox (
    seq bigint NOT NULL,
    id text DEFAULT gen_random_uuid() NOT NULL,
    type text NOT NULL,
    body jsonb NOT NULL,
    retry_of text,
    stamp text DEFAULT towline.database_stamp(),
    is_void boolean DEFAULT false NOT NULL,
    username text,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);

COMMENT ON TABLE towline.inbox IS 'Tasks from towline.enqueue() that have no place in line yet.';

COMMENT ON COLUMN towline.inbox.is_void IS 'It was queued before a restore, so it may have run already.';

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
    CONSTRAINT intake_only_row_check CHECK (only_row)
);

COMMENT ON TABLE towline.intake IS 'The subscription to the task queue that recorded last. One that was deposed can tell by it.';

CREATE TABLE towline.leaders (
    role text NOT NULL,
    worker_id text NOT NULL,
    term bigint NOT NULL,
    lease_until timestamp with time zone NOT NULL
);

COMMENT ON TABLE towline.leaders IS 'Which worker does each of the jobs that only one may do.';

CREATE TABLE towline.mirror_health (
    only_row boolean DEFAULT true NOT NULL,
    current_at timestamp with time zone,
    CONSTRAINT mirror_health_only_row_check CHECK (only_row)
);

COMMENT ON TABLE towline.mirror_health IS 'When the leader last had a live view of the cluster, and had written all of it.';

CREATE VIEW towline.mirrored_objects AS
 SELECT cluster_id,
    kind,
    namespace,
    name,
    service_id,
    updated_at,
        CASE
            WHEN (kind = 'Pod'::text) THEN (regexp_replace((data)::text, '"message": "([^"\\]|\\.)*"'::text, '"message": ""'::text, 'g'::text))::jsonb
            ELSE data
        END AS data
   FROM towline.resources;

COMMENT ON VIEW towline.mirrored_objects IS 'The mirror without the messages of pods, in which a container may have quoted a secret.';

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
    refusals smallint DEFAULT 0 NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='5000');

COMMENT ON TABLE towline.outbox IS 'Events that the broker has not yet confirmed.';

COMMENT ON COLUMN towline.outbox.refusals IS 'How often a subscriber''s queue has refused the event.';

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

CREATE TABLE towline.pool (
    only_row boolean DEFAULT true NOT NULL,
    name text,
    salt text DEFAULT gen_random_uuid() NOT NULL,
    oldest_schema bigint NOT NULL,
    CONSTRAINT pool_only_row_check CHECK (only_row)
);

COMMENT ON TABLE towline.pool IS 'The pool that this database belongs to.';

COMMENT ON COLUMN towline.pool.salt IS 'Mixed into the hashes in object names, so that a name reveals nothing of a secret.';

COMMENT ON COLUMN towline.pool.oldest_schema IS 'A worker must know at least this migration to serve the database.';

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

CREATE VIEW towline.release_history AS
 SELECT service_id,
    number,
    task_id,
    cause,
    restores,
    good,
    (spec #>> '{pod,spec,main,image}'::text[]) AS image,
    (spec ->> 'version'::text) AS version,
    ((spec ->> 'replicas'::text))::integer AS replicas,
    ((spec #>> '{canary,weight}'::text[]))::integer AS canary_weight,
    created_at
   FROM towline.releases;

COMMENT ON VIEW towline.release_history IS 'The releases that are kept, without their secrets.';

CREATE TABLE towline.rescue (
    only_row boolean DEFAULT true NOT NULL,
    due_at timestamp with time zone DEFAULT now() NOT NULL,
    last_service text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    last_seq bigint DEFAULT 0 NOT NULL,
    CONSTRAINT rescue_only_row_check CHECK (only_row)
);

COMMENT ON TABLE towline.rescue IS 'When the pool next looks for overlooked tasks, and where in the lines it goes on.';

CREATE VIEW towline.service_status AS
 SELECT (s.id)::text AS service_id,
    COALESCE(o.status, 'undeploy'::text) AS status,
    COALESCE(o.replicas, 0) AS replicas,
    COALESCE(o.ready_replicas, 0) AS ready_replicas,
    o.updated_at,
    d.drift,
    ( SELECT c.canary
           FROM towline.canaries c
          WHERE (c.service_id = (s.id)::text)
         LIMIT 1) AS canary
   FROM ((towline.services s
     LEFT JOIN towline.observed_status o ON ((o.service_id = (s.id)::text)))
     LEFT JOIN towline.drifts d ON ((d.service_id = (s.id)::text)))
UNION ALL
 SELECT o.service_id,
    o.status,
    o.replicas,
    o.ready_replicas,
    o.updated_at,
    d.drift,
    ( SELECT c.canary
           FROM towline.canaries c
          WHERE (c.service_id = o.service_id)
         LIMIT 1) AS canary
   FROM (towline.observed_status o
     LEFT JOIN towline.drifts d ON ((d.service_id = o.service_id)))
  WHERE ((o.status <> 'undeploy'::text) AND (NOT (EXISTS ( SELECT
           FROM towline.services
          WHERE ((services.id)::text = o.service_id)))));

COMMENT ON VIEW towline.service_status IS 'The status of every service that is defined, or still has objects.';

COMMENT ON COLUMN towline.service_status.canary IS 'Null, or its release, stable_release, image, weight, share, status, replicas and ready_replicas.';

CREATE VIEW towline.sightings AS
 SELECT service_id,
    (data #>> '{metadata,labels,towline/tenant-id}'::text[]) AS tenant_id,
    namespace,
    kind,
    (data #>> '{metadata,creationTimestamp}'::text[]) AS created_at,
    (data #>> '{spec,template,metadata,labels,towline/revision}'::text[]) AS revision,
        CASE
            WHEN (kind = 'Ingress'::text) THEN (data #>> '{spec,rules,0,host}'::text[])
            WHEN (kind = ANY (ARRAY['HTTPRoute'::text, 'GRPCRoute'::text])) THEN (data #>> '{spec,hostnames,0}'::text[])
            ELSE NULL::text
        END AS domain
   FROM towline.resources
  WHERE ((kind = ANY (ARRAY['Deployment'::text, 'StatefulSet'::text, 'Service'::text, 'Ingress'::text, 'HTTPRoute'::text, 'GRPCRoute'::text, 'PersistentVolumeClaim'::text])) AND (service_id ~ '^[A-Za-z0-9]([A-Za-z0-9_-]{0,61}[A-Za-z0-9])?$'::text) AND ((data #> '{metadata,labels}'::text[]) ? 'towline/tenant-id'::text) AND ((data #> '{metadata,deletionTimestamp}'::text[]) IS NULL));

COMMENT ON VIEW towline.sightings IS 'The mirror''s objects that say where a service is, and whose.';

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

CREATE VIEW towline.task_status AS
 SELECT tasks.id,
    tasks.type,
    tasks.service_id,
    tasks.tenant_id,
    tasks.group_id,
    tasks.retry_of,
    tasks.event_id,
    tasks.username,
    towline.shown_state(tasks.scope, tasks.state, tasks.started_at) AS state,
    tasks.code,
        CASE
            WHEN (towline.shown_state(tasks.scope, tasks.state, tasks.started_at) = tasks.state) THEN tasks.message
            ELSE towline.progress_of(tasks.id)
        END AS message,
    tasks.release,
    tasks.rolled_back_to,
    tasks.created_at,
    tasks.started_at,
    tasks.finished_at
   FROM towline.tasks
UNION ALL
 SELECT (i.id COLLATE "C") AS id,
    i.type,
    (i.body ->> ('service_id'::text COLLATE "C")) AS service_id,
    (COALESCE((( SELECT s.tenant_id
           FROM towline.services s
          WHERE ((s.id)::text = (i.body ->> 'service_id'::text))))::text, (i.body ->> 'tenant_id'::text)) COLLATE "C") AS tenant_id,
    NULL::text AS group_id,
    i.retry_of,
    (i.body ->> 'event_id'::text) AS event_id,
    i.username,
    'queued'::text AS state,
    NULL::text AS code,
    NULL::text AS message,
    NULL::integer AS release,
    NULL::integer AS rolled_back_to,
    i.created_at,
    NULL::timestamp with time zone AS started_at,
    NULL::timestamp with time zone AS finished_at
   FROM towline.inbox i
  WHERE ((NOT (EXISTS ( SELECT
           FROM towline.tasks t
          WHERE (t.id = i.id)))) AND (NOT (EXISTS ( SELECT
           FROM towline.inbox earlier
          WHERE (((earlier.id COLLATE "C") = i.id) AND (earlier.seq < i.seq))))));

COMMENT ON VIEW towline.task_status IS 'Every task, also one that is still in the inbox. A group is running while its members are.';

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
    CONSTRAINT tcp_rules_protocol_check CHECK ((protocol = ANY (ARRAY['tcp'::text, 'udp'::text]))),
    CONSTRAINT tcp_rules_type_check CHECK ((type = ANY (ARRAY['node_port'::text, 'load_balancer'::text])))
);

COMMENT ON TABLE towline.tcp_rules IS 'TCP and UDP routes. A rule is served while its port is outer.';

COMMENT ON COLUMN towline.tcp_rules.node_port IS 'Null: the cluster picks one.';

CREATE TABLE towline.tolerations (
    service_id towline.id NOT NULL,
    key towline.label_key NOT NULL,
    value towline.label_value,
    effect text,
    CONSTRAINT tolerations_effect_check CHECK ((effect = ANY (ARRAY['NoSchedule'::text, 'PreferNoSchedule'::text, 'NoExecute'::text])))
);

ALTER TABLE ONLY towline.tolerations REPLICA IDENTITY FULL;

COMMENT ON TABLE towline.tolerations IS 'Node taints that the service tolerates. A null value or effect matches any.';

CREATE TABLE towline.used_namespaces (
    namespace text NOT NULL,
    tenant_id text NOT NULL COLLATE pg_catalog."C",
    has_pull_secret boolean DEFAULT false NOT NULL,
    is_being_cleared boolean DEFAULT false NOT NULL,
    cleared_at timestamp with time zone,
    borrowed_claims text[] DEFAULT '{}'::text[] NOT NULL
);

COMMENT ON TABLE towline.used_namespaces IS 'For whom Towline last wrote to each namespace. It outlives the tenant''s row.';

COMMENT ON COLUMN towline.used_namespaces.is_being_cleared IS 'A delete_tenant has begun, and has not succeeded.';

COMMENT ON COLUMN towline.used_namespaces.borrowed_claims IS 'Named by any release so far. While one exists, Towline keeps the namespace.';

CREATE TABLE towline.volumes (
    service_id towline.id NOT NULL,
    name towline.id NOT NULL,
    path towline.mount_path NOT NULL,
    type text DEFAULT 'persistent'::text NOT NULL,
    size text,
    storage_class text,
    claim towline.object_name,
    CONSTRAINT claim_is_taken_as_it_is CHECK (((claim IS NULL) OR ((type = ANY (ARRAY['persistent'::text, 'shared'::text])) AND (size IS NULL) AND (storage_class IS NULL)))),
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

CREATE TABLE towline.wake_ups (
    worker_id text NOT NULL,
    task_id text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000');

ALTER TABLE ONLY towline.wake_ups REPLICA IDENTITY FULL;

COMMENT ON TABLE towline.wake_ups IS 'Parked tasks that have a new interrupt, until their worker has heard of it.';

CREATE TABLE towline.workers (
    id text NOT NULL,
    version text NOT NULL,
    capacity integer NOT NULL,
    running integer NOT NULL,
    missing text[] NOT NULL,
    started_at timestamp with time zone DEFAULT now() NOT NULL,
    seen_at timestamp with time zone DEFAULT now() NOT NULL,
    stalls text[] DEFAULT '{}'::text[] NOT NULL,
    clock_ms bigint DEFAULT 0 NOT NULL
);

COMMENT ON TABLE towline.workers IS 'Workers that were seen lately, and what each lacks to be ready.';

COMMENT ON COLUMN towline.workers.stalls IS 'What the worker has found to be stuck: a kind, a colon, and the cause.';

COMMENT ON COLUMN towline.workers.clock_ms IS 'For how long it has seen the cluster. Deadlines are measured by this clock.';

ALTER TABLE ONLY towline.applied_policies
    ADD CONSTRAINT applied_policies_pkey PRIMARY KEY (namespace);

ALTER TABLE ONLY towline.autoscaling
    ADD CONSTRAINT autoscaling_pkey PRIMARY KEY (service_id);

ALTER TABLE ONLY towline.cancellations
    ADD CONSTRAINT cancellations_pkey PRIMARY KEY (id);

ALTER TABLE ONLY towline.certificates
    ADD CONSTRAINT certificates_pkey PRIMARY KEY (id);

ALTER TABLE ONLY towline.cluster_witnesses
    ADD CONSTRAINT cluster_witnesses_pkey PRIMARY KEY (worker_id);

ALTER TABLE ONLY towline.config_files
    ADD CONSTRAINT config_files_pkey PRIMARY KEY (service_id, path);

ALTER TABLE ONLY towline.continuity
    ADD CONSTRAINT continuity_pkey PRIMARY KEY (only_row);

ALTER TABLE ONLY towline.dead_letters
    ADD CONSTRAINT dead_letters_pkey PRIMARY KEY (id);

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

ALTER TABLE ONLY towline.http_rules
    ADD CONSTRAINT http_rules_pkey PRIMARY KEY (domain, path);

ALTER TABLE ONLY towline.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (seq);

ALTER TABLE ONLY towline.intake
    ADD CONSTRAINT intake_pkey PRIMARY KEY (only_row);

ALTER TABLE ONLY towline.leaders
    ADD CONSTRAINT leaders_pkey PRIMARY KEY (role);

ALTER TABLE ONLY towline.mirror_health
    ADD CONSTRAINT mirror_health_pkey PRIMARY KEY (only_row);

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
    ADD CONSTRAINT tenants_namespace_key UNIQUE (namespace);

ALTER TABLE ONLY towline.tenants
    ADD CONSTRAINT tenants_pkey PRIMARY KEY (id);

ALTER TABLE ONLY towline.used_namespaces
    ADD CONSTRAINT used_namespaces_pkey PRIMARY KEY (namespace);

ALTER TABLE ONLY towline.volumes
    ADD CONSTRAINT volumes_pkey PRIMARY KEY (service_id, name);

ALTER TABLE ONLY towline.volumes
    ADD CONSTRAINT volumes_service_id_path_key UNIQUE (service_id, path);

ALTER TABLE ONLY towline.workers
    ADD CONSTRAINT workers_pkey PRIMARY KEY (id);

CREATE INDEX applied_policies_tenant_id_idx ON towline.applied_policies USING btree (tenant_id);

CREATE INDEX certificates_tenant_id_idx ON towline.certificates USING btree (tenant_id);

CREATE INDEX dead_letters_created_at_idx ON towline.dead_letters USING btree (created_at);

CREATE INDEX dependencies_depends_on_idx ON towline.dependencies USING btree (depends_on);

CREATE INDEX drifts_look_at_idx ON towline.drifts USING btree (look_at) WHERE (look_at IS NOT NULL);

CREATE INDEX drifts_service_id_idx ON towline.drifts USING btree (service_id) WHERE (differences IS NOT NULL);

CREATE UNIQUE INDEX endpoints_service_id_address_coalesce_idx ON towline.endpoints USING btree (service_id, address, COALESCE((port)::integer, 0));

CREATE INDEX gate_waits_awaited_id_waiter_id_idx ON towline.gate_waits USING btree (awaited_id, waiter_id);

CREATE INDEX http_rules_certificate_id_idx ON towline.http_rules USING btree (certificate_id) WHERE (certificate_id IS NOT NULL);

CREATE INDEX http_rules_service_id_idx ON towline.http_rules USING btree (service_id);

CREATE INDEX http_rules_zone_first_label_idx ON towline.http_rules USING btree (towline.zone(domain), towline.first_label(domain));

CREATE INDEX inbox_by_id ON towline.inbox USING hash (id COLLATE "C");

CREATE UNIQUE INDEX one_running_task_a_service ON towline.tasks USING btree (service_id) WHERE ((state = 'running'::text) AND (NOT is_aside));

CREATE UNIQUE INDEX ports_as_published ON towline.ports USING btree (service_id, port, protocol);

ALTER TABLE ONLY towline.ports REPLICA IDENTITY USING INDEX ports_as_published;

CREATE INDEX releases_service_id_number_idx ON towline.releases USING btree (service_id, number) WHERE ((spec #> '{network,certificates}'::text[]) <> '[]'::jsonb);

CREATE INDEX resources_service_id_idx ON towline.resources USING btree (service_id);

CREATE UNIQUE INDEX route_is_unique ON towline.http_rules USING btree (rtrim(lower(domain), '.'::text), path);

CREATE INDEX runs_finished_at_idx ON towline.runs USING btree (finished_at);

CREATE INDEX runs_service_id_started_at_idx ON towline.runs USING btree (service_id, started_at);

CREATE INDEX runs_task_id_idx ON towline.runs USING btree (task_id) WHERE (task_id IS NOT NULL);

CREATE INDEX served_domains_service_id_idx ON towline.served_domains USING btree (service_id);

CREATE INDEX served_domains_zone_first_label_idx ON towline.served_domains USING btree (towline.zone(domain), towline.first_label(domain));

CREATE INDEX service_states_cleared_at_idx ON towline.service_states USING btree (cleared_at) WHERE (namespace IS NULL);

CREATE INDEX service_states_namespace_idx ON towline.service_states USING btree (namespace);

CREATE INDEX service_states_service_id_idx ON towline.service_states USING btree (service_id) WHERE (doubted_after IS NOT NULL);

CREATE INDEX service_states_tenant_id_idx ON towline.service_states USING btree (tenant_id);

CREATE INDEX task_prerequisites_prerequisite_id_idx ON towline.task_prerequisites USING btree (prerequisite_id);

CREATE INDEX task_prerequisites_task_id_pending_idx ON towline.task_prerequisites USING btree (task_id, pending);

CREATE INDEX tasks_barriers ON towline.tasks USING btree (tenant_id, seq) WHERE ((state = ANY (ARRAY['queued'::text, 'running'::text])) AND (scope = 'tenant'::text));

CREATE INDEX tasks_by_age ON towline.tasks USING btree (created_at);

CREATE INDEX tasks_by_service ON towline.tasks USING btree (service_id, created_at);

CREATE INDEX tasks_finished ON towline.tasks USING btree (finished_at) WHERE (finished_at IS NOT NULL);

CREATE INDEX tasks_gone_wrong ON towline.tasks USING btree (created_at) WHERE (state <> ALL (ARRAY['queued'::text, 'running'::text, 'succeeded'::text, 'skipped'::text]));

CREATE INDEX tasks_in_line ON towline.tasks USING btree (service_id, seq) WHERE (finished_at IS NULL);

CREATE INDEX tasks_interrupting ON towline.tasks USING btree (service_id, precedence, seq) WHERE ((state = ANY (ARRAY['queued'::text, 'running'::text])) AND (precedence IS NOT NULL));

CREATE INDEX tasks_interrupting_a_tenant ON towline.tasks USING btree (tenant_id, seq) WHERE ((state = ANY (ARRAY['queued'::text, 'running'::text])) AND (precedence = 'always'::text) AND (service_id IS NULL));

CREATE INDEX tasks_of_group ON towline.tasks USING btree (group_id, ((finished_at IS NULL))) WHERE (group_id IS NOT NULL);

CREATE INDEX tasks_of_tenant ON towline.tasks USING btree (tenant_id, seq) WHERE (finished_at IS NULL);

CREATE INDEX tasks_parked ON towline.tasks USING btree (worker_id) WHERE ((state = 'running'::text) AND (parked_at_ms IS NOT NULL));

CREATE INDEX tasks_runnable ON towline.tasks USING btree (COALESCE(tenant_id, ''::text), runnable_at) WHERE ((state = 'queued'::text) AND (runnable_at IS NOT NULL));

CREATE INDEX tasks_under_way ON towline.tasks USING btree (tenant_id) WHERE ((state = 'running'::text) AND (parked_at_ms IS NULL));

CREATE UNIQUE INDEX tolerations_service_id_key_coalesce_coalesce1_idx ON towline.tolerations USING btree (service_id, key, COALESCE((value)::text, ''::text), COALESCE(effect, ''::text));

CREATE INDEX used_namespaces_cleared_at_idx ON towline.used_namespaces USING btree (cleared_at) WHERE (cleared_at IS NOT NULL);

CREATE INDEX used_namespaces_tenant_id_idx ON towline.used_namespaces USING btree (tenant_id);

CREATE INDEX wake_ups_worker_id_idx ON towline.wake_ups USING btree (worker_id);

CREATE CONSTRAINT TRIGGER announce_group AFTER UPDATE OF state ON towline.tasks DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (((new.group_id IS NOT NULL) AND ((new.finished_at IS NOT NULL) OR ((old.lease = 0) AND (new.lease = 1))))) EXECUTE FUNCTION towline.announce_group();

CREATE CONSTRAINT TRIGGER carry_out_cancellation AFTER INSERT ON towline.cancellations DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION towline.carry_out_cancellation();

CREATE TRIGGER check_certificate BEFORE UPDATE ON towline.certificates FOR EACH ROW EXECUTE FUNCTION towline.check_certificate();

CREATE CONSTRAINT TRIGGER check_dependency AFTER INSERT OR UPDATE ON towline.dependencies DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION towline.check_dependency();

CREATE TRIGGER check_http_rule BEFORE INSERT OR UPDATE ON towline.http_rules FOR EACH ROW EXECUTE FUNCTION towline.check_http_rule();

CREATE TRIGGER check_service BEFORE INSERT OR UPDATE ON towline.services FOR EACH ROW EXECUTE FUNCTION towline.check_service();

CREATE TRIGGER check_tenant BEFORE INSERT OR UPDATE ON towline.tenants FOR EACH ROW EXECUTE FUNCTION towline.check_tenant();

CREATE TRIGGER describe_older_type BEFORE INSERT OR UPDATE OF yields ON towline.tasks FOR EACH ROW WHEN ((new.yields IS NULL)) EXECUTE FUNCTION towline.describe_older_type();

CREATE TRIGGER forget_runs BEFORE UPDATE OF collected ON towline.service_states FOR EACH ROW WHEN (new.collected) EXECUTE FUNCTION towline.forget_runs();

CREATE TRIGGER note_plain_text BEFORE UPDATE OF private_key ON towline.certificates FOR EACH ROW WHEN ((old.sealed AND new.sealed)) EXECUTE FUNCTION towline.note_plain_text('private_key');

CREATE TRIGGER note_plain_text BEFORE UPDATE OF content ON towline.config_files FOR EACH ROW WHEN ((old.sealed AND new.sealed)) EXECUTE FUNCTION towline.note_plain_text('content');

CREATE TRIGGER note_plain_text BEFORE UPDATE OF value ON towline.env FOR EACH ROW WHEN ((old.sealed AND new.sealed)) EXECUTE FUNCTION towline.note_plain_text('value');

CREATE TRIGGER note_plain_text BEFORE UPDATE OF value ON towline.plugin_env FOR EACH ROW WHEN ((old.sealed AND new.sealed)) EXECUTE FUNCTION towline.note_plain_text('value');

CREATE TRIGGER record_borrowed_claims AFTER INSERT ON towline.releases FOR EACH ROW WHEN ((new.spec @? '$."pod"."spec"."volumes"[*]."claim"'::jsonpath)) EXECUTE FUNCTION towline.record_borrowed_claims();

CREATE TRIGGER record_namespace AFTER UPDATE OF namespace ON towline.service_states FOR EACH ROW WHEN (((new.namespace IS NOT NULL) AND (old.collected OR (new.namespace IS DISTINCT FROM old.namespace)))) EXECUTE FUNCTION towline.record_namespace();

CREATE TRIGGER refuse_policed_namespace AFTER INSERT OR UPDATE OF namespace ON towline.tenants FOR EACH ROW EXECUTE FUNCTION towline.refuse_policed_namespace();

CREATE TRIGGER refuse_second_spelling AFTER INSERT OR UPDATE OF domain, path ON towline.http_rules FOR EACH ROW EXECUTE FUNCTION towline.refuse_second_spelling();

CREATE TRIGGER refuse_until_compared BEFORE INSERT OR UPDATE OF domain ON towline.http_rules FOR EACH STATEMENT EXECUTE FUNCTION towline.refuse_until_compared();

CREATE TRIGGER refuse_until_compared BEFORE INSERT ON towline.services FOR EACH STATEMENT EXECUTE FUNCTION towline.refuse_until_compared();

CREATE TRIGGER refuse_until_compared BEFORE INSERT OR UPDATE OF namespace ON towline.tenants FOR EACH STATEMENT EXECUTE FUNCTION towline.refuse_until_compared();

CREATE TRIGGER wake_up AFTER UPDATE OF cancel_requested ON towline.tasks FOR EACH ROW WHEN (((new.state = 'running'::text) AND (new.parked_at_ms IS NOT NULL))) EXECUTE FUNCTION towline.wake_up();

ALTER TABLE ONLY towline.autoscaling
    ADD CONSTRAINT autoscaling_service_id_fkey FOREIGN KEY (service_id) REFERENCES towline.services(id) ON DELETE CASCADE;

ALTER TABLE ONLY towline.certificates
    ADD CONSTRAINT certificates_tenant_id_fkey FOREIGN KEY (tenant_id) REFERENCES towline.tenants(id) ON DELETE CASCADE;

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

REVOKE ALL ON FUNCTION towline.announce_group() FROM PUBLIC;

REVOKE ALL ON FUNCTION towline.carry_out_cancellation() FROM PUBLIC;

REVOKE ALL ON FUNCTION towline.check_tenant() FROM PUBLIC;

REVOKE ALL ON FUNCTION towline.refuse_policed_namespace() FROM PUBLIC;

REVOKE ALL ON FUNCTION towline.wake_up() FROM PUBLIC;

GRANT INSERT ON TABLE towline.cancellations TO PUBLIC;

GRANT SELECT ON TABLE towline.constraint_sentences TO PUBLIC;
