-- The record of the jobs that run and have run.

create table towline.runs (
    id text collate "C" primary key,
    service_id text collate "C" not null,
    tenant_id text collate "C",
    task_id text collate "C",
    cause text not null constraint cause_is_known check (cause in ('release_command', 'run', 'start', 'schedule')),
    name text not null,
    state text not null default 'running',
    exit_code integer,
    message text,
    output text not null default '',
    started_at timestamptz not null default clock_timestamp(),
    finished_at timestamptz,
    template text,
    is_jobs_own boolean not null,
    shown_until text,
    constraint finished_means_an_end check ((finished_at is null) = (state = 'running'))
);
comment on table towline.runs is 'Every release command, `run` and run of a job, until the retention has passed. Read it freely.';
comment on column towline.runs.id is 'The uid of its Job.';
comment on column towline.runs.task_id is 'Null for a scheduled run.';
comment on column towline.runs.name is 'Of its Job.';
comment on column towline.runs.state is 'running, succeeded, failed, timed_out, cancelled or superseded.';
comment on column towline.runs.output is 'Its last lines, with secrets masked.';
comment on column towline.runs.template is 'The digest of the pod that it was run for.';
comment on column towline.runs.is_jobs_own is 'It ran the command of a service of the kind job, and so decides that service''s status.';
comment on column towline.runs.shown_until is 'The time of the last line that was passed on, to the nanosecond.';
create index on towline.runs (service_id, started_at);
create index on towline.runs (task_id) where task_id is not null;
create index on towline.runs (finished_at);
do $$ begin perform towline.grant_as_on_tasks('towline.runs'); end $$;

create function towline.describe_run(run towline.runs) returns jsonb language sql stable
return jsonb_build_object(
    'id', run.id, 'name', run.name, 'service_id', run.service_id, 'task_id', run.task_id, 'cause', run.cause,
    'state', run.state, 'exit_code', run.exit_code, 'message', run.message, 'output', run.output,
    'started_at', towline.rfc3339(run.started_at), 'finished_at', towline.rfc3339(run.finished_at));

-- These outlast the runs that they come from, and not the service's data.
alter table towline.service_states
    add column prepared_template text,
    add column last_run_failed boolean not null default false;
comment on column towline.service_states.prepared_template is 'The digest of the pod for which its last release command ran, if that succeeded.';

create function towline.forget_runs() returns trigger language plpgsql as $$
begin
    new.prepared_template := null;
    new.last_run_failed := false;
    return new;
end $$;
create trigger forget_runs before update of collected on towline.service_states
    for each row when (new.collected) execute function towline.forget_runs();

-- A Job may come before its service's first release. Its namespace must be the tenant's, and a clean-up must find it.
create function towline.record_home(task_id text, worker text, held integer, tenant text, place text) returns boolean
language plpgsql set enable_seqscan = off set jit = off as $$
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

-- From here on, no later task ends a release command, and none waits for a `run`.
create function towline.begin_job(task_id text, worker text, held integer, program jsonb, written jsonb) returns jsonb
language plpgsql set enable_seqscan = off set jit = off as $$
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

create function towline.show_output(task_id text, worker text, held integer, news text, tail text, until text) returns void
language plpgsql set enable_seqscan = off set jit = off as $$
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

-- The first end that is recorded stays. A scheduled run has no task, and so gets an event of its own.
create function towline.end_run(run_id text, ending jsonb) returns void
language plpgsql set enable_seqscan = off set jit = off as $$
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

create function towline.end_job(task_id text, worker text, held integer, program jsonb, ending jsonb) returns boolean
language plpgsql set enable_seqscan = off set jit = off as $$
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

-- Lets a task decide anew, once the Job that had to come first is over.
create function towline.reconsider(task_id text, worker text, held integer) returns boolean
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    task towline.tasks := towline.lock_held(task_id, worker, held);
begin
    update towline.tasks set decision = null, waited_ms = 0, yields = type <> 'run' where id = task.id;
    return task.id is not null;
end $$;

-- False for a Job that is only a copy, in another namespace.
create function towline.begin_scheduled_run(run jsonb) returns boolean
language plpgsql set enable_seqscan = off set jit = off as $$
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

-- Ends the runs that no task follows, and whose Job is gone. True if there were any.
create function towline.close_runs(present text[]) returns boolean
language plpgsql set enable_seqscan = off set jit = off as $$
begin
    perform towline.end_run(id, '{"state": "cancelled", "message": "its Job was removed before its end was seen"}')
    from (select id from towline.runs r where finished_at is null and id not in (select unnest(present))
          and (select finished_at is null from towline.tasks where id = r.task_id) is not true offset 0) gone;
    return found;
end $$;

create function towline.expire_runs(before timestamptz) returns boolean
language plpgsql set enable_seqscan = off set jit = off as $$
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

create or replace function towline.format_needed(task towline.tasks) returns integer
language plpgsql stable set enable_seqscan = off set jit = off as $$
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

create or replace function towline.service_records(services text[]) returns json
language plpgsql stable set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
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
