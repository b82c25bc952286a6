-- The record of the Jobs that run and have run.

create function towline.forget_runs() returns trigger language plpgsql as $$
begin
    new.prepared_template := null;
    new.last_run_failed := false;
    return new;
end $$;

create trigger forget_runs before update of collected on towline.service_states
    for each row when (new.collected) execute function towline.forget_runs();

-- A Job may come before its service's first release. Its namespace must be the tenant's, and a clean-up must find it.
create function towline.record_home(task_id text, worker text, token integer, tenant text, place text) returns boolean
language plpgsql as $$
declare
    task towline.tasks := towline.lock_held(task_id, worker, token);
begin
    if task.id is null then
        return false;
    end if;
    insert into towline.service_states (service_id, open) values (task.service_id, false) on conflict do nothing;
    update towline.service_states
    set tenant_id = tenant, namespace = place, cluster_number = task.runs_in, collected = false
    where service_id = task.service_id and release is null;
    return true;
end $$;

-- Stores a program together with the run that its Job is. `run` has that row's columns, and the task's `release`,
-- `yields` and `is_aside` from here on. Returns tickets for what was behind a task that has stepped aside, or null
-- when the lease is no longer the caller's.
create function towline.begin_job(task_id text, worker text, token integer, program jsonb, run jsonb, written jsonb)
returns jsonb language plpgsql as $$
declare
    task towline.tasks;
begin
    perform towline.lock_order(alone => false);
    task := towline.lock_held(begin_job.task_id, worker, token);
    if task.id is null then
        return null;
    end if;
    update towline.tasks set
        decision = program, waited_ms = 0,
        release = case when run ->> 'cause' = 'check' then release else (run ->> 'release')::integer end,
        yields = (run ->> 'yields')::boolean, is_aside = (run ->> 'is_aside')::boolean, phase = run ->> 'phase'
    where id = task.id returning * into task;
    insert into towline.runs (id, service_id, tenant_id, task_id, cause, name, template, is_jobs_own)
    values (run ->> 'id', task.service_id, task.tenant_id, task.id, run ->> 'cause', run ->> 'name',
            run ->> 'template', (run ->> 'is_jobs_own')::boolean)
    on conflict do nothing;
    if task.is_aside then
        return towline.promote(towline.make_way(task));
    end if;
    update towline.service_states set
        prepared_template = case when run ->> 'cause' <> 'release_command' then prepared_template end,
        writes = coalesce(written, writes)
    where service_id = task.service_id;
    return '[]';
end $$;

create function towline.show_output(
    task_id text, worker text, token integer, run_id text, news text, tail text, until text)
returns void
language plpgsql as $$
declare
    task towline.tasks := towline.lock_held(task_id, worker, token);
begin
    if task.id is null then
        return;
    end if;
    perform towline.skip_flush();
    update towline.runs set output = tail, shown_until = until where id = run_id;
    -- The task's own message stays, because it says more than any one line.
    task.message := news;
    perform towline.announce(task);
end $$;

-- The first end that is recorded stays. A scheduled run has no task, and so gets an event of its own.
create function towline.end_run(run_id text, ending jsonb) returns void language plpgsql as $$
declare
    run towline.runs;
    cluster integer;
begin
    update towline.runs set
        state = ending ->> 'state', exit_code = (ending ->> 'exit_code')::integer, message = ending ->> 'message',
        output = coalesce(ending ->> 'output', output), digests = ending -> 'digests',
        finished_at = greatest(started_at, coalesce((ending ->> 'finished_at')::timestamptz, clock_timestamp()))
    where id = run_id and (finished_at is null) is true returning * into run;
    if not found then
        return;
    end if;

    if run.cause = 'release_command' and run.state = 'succeeded' then
        update towline.service_states set prepared_template = run.template
        where service_id = run.service_id and not collected;
    end if;
    -- Runs that ended while no worker ran are recorded in any order, so they take turns here, and the latest counts.
    if run.is_jobs_own and run.state in ('succeeded', 'failed', 'timed_out') then
        perform from towline.service_states where service_id = run.service_id for no key update;
        update towline.service_states set last_run_failed = run.state <> 'succeeded'
        where service_id = run.service_id and not collected and last_run_failed = (run.state = 'succeeded')
          and not exists (select from towline.runs later
                          where later.service_id = run.service_id and later.started_at > run.started_at
                          and later.is_jobs_own and later.state in ('succeeded', 'failed', 'timed_out'));
    end if;
    if run.task_id is null then
        cluster := towline.cluster_of_tenant(run.tenant_id);
        insert into towline.outbox (cluster_number, routing_key, payload) values (
            cluster,
            concat_ws('.', 'scheduled_run', run.state, run.service_id),
            jsonb_build_object(
                'type', 'scheduled_run', 'run_id', run.id, 'service_id', run.service_id, 'tenant_id', run.tenant_id,
                'cluster_id', towline.cluster_id(cluster),
                'state', run.state, 'message', run.message, 'exit_code', run.exit_code, 'output', run.output,
                'started_at', towline.rfc3339(run.started_at), 'finished_at', towline.rfc3339(run.finished_at),
                'time', towline.rfc3339(clock_timestamp())));
    end if;
end $$;

-- Stores a program together with the end of its Job. If the service is left with a candidate, it queues a task of the
-- type `mender`, where one is given. False when the lease is no longer the caller's.
create function towline.end_job(
    task_id text, worker text, token integer, program jsonb, run_id text, ending jsonb, mender text)
returns boolean language plpgsql as $$
declare
    task towline.tasks := towline.lock_held(task_id, worker, token);
begin
    if task.id is null then
        return false;
    end if;
    update towline.tasks set decision = program, waited_ms = 0 where id = task.id;
    perform towline.end_run(run_id, ending);
    perform towline.enqueue(mender, jsonb_build_object('service_id', service_id))
    from towline.service_states where service_id = task.service_id and candidate is not null and mender is not null;
    return true;
end $$;

-- False for a Job that is only a copy, in another namespace or cluster.
create function towline.begin_scheduled_run(cluster integer, run jsonb) returns boolean language plpgsql as $$
declare
    state towline.service_states;
begin
    select * into state from towline.service_states
    where service_id = run ->> 'service_id' and namespace = run ->> 'namespace' and cluster_number = cluster;
    if not found then
        return false;
    end if;
    insert into towline.runs (id, service_id, tenant_id, cause, name, started_at, is_jobs_own)
    values (run ->> 'id', state.service_id, state.tenant_id, 'schedule', run ->> 'name',
            coalesce((run ->> 'started_at')::timestamptz, now()), true)
    on conflict do nothing;
    return true;
end $$;

-- Ends a cluster's runs that no task follows, and whose Job is gone. True if there were any.
create function towline.close_runs(cluster integer, present text[]) returns boolean language plpgsql as $$
begin
    perform towline.end_run(id, '{"state": "cancelled", "message": "its Job was removed before its end was seen"}')
    from (select id from towline.runs r where finished_at is null and id not in (select unnest(present))
          and (select finished_at is null from towline.tasks where id = r.task_id) is not true
          and towline.is_in_cluster(service_id, cluster) offset 0) gone;
    return found;
end $$;
