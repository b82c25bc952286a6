-- What platforms, the command line, the API and the dashboard see of tasks and releases.

-- Every task, also one that is still in the inbox. A group is running while its members are.
create or replace view towline.task_status as
select id, type, service_id, tenant_id, group_id, retry_of, event_id, username,
       towline.shown_state(scope, state, started_at) as state, code,
       case when towline.shown_state(scope, state, started_at) = state then message
           else towline.progress_of(id) end as message,
       release, rolled_back_to, created_at, started_at, finished_at, notes,
       case when finished_at is not null then 'ended' when started_at is null then 'queued'
            when scope = 'group' then 'running' when state = 'queued' then 'waiting'
            else coalesce(phase, 'preparing') end as phase
from towline.tasks
union all
select id collate "C", type, body ->> 'service_id' collate "C",
       coalesce((select tenant_id from towline.services s where s.id = body ->> 'service_id'),
                body ->> 'tenant_id') collate "C",
       null, retry_of, body ->> 'event_id', username, 'queued', null, null, null, null, created_at, null, null, '{}',
       'queued'
from towline.inbox i
where not exists (select from towline.tasks t where t.id = i.id)
  and not exists (select from towline.inbox earlier where earlier.id collate "C" = i.id and earlier.seq < i.seq);

-- The releases that are kept, without their secrets. The row of one that has a canary is about the canary.
create or replace view towline.release_history as
select service_id, number, task_id, cause, restores,
       case when canary_release is null then good else canary_end is not distinct from 'promoted' end as good,
       shown.image, side ->> 'version' as version,
       (spec ->> 'replicas')::integer as replicas, (spec #>> '{canary,weight}')::integer as canary_weight, created_at,
       coalesce(substring(shown.image from '@(.*)'), side #>> array['pod', 'builds', shown.image, 'digest']) as digest,
       changes, case when canary_release is not null then coalesce(canary_end, 'standing') end as canary_state,
       spec #>> '{pod,spec,main,image}' as stable_image
from towline.releases, coalesce(spec -> 'canary', spec) side,
     lateral (select side #>> '{pod,spec,main,image}') shown (image);

-- It leaves out the password.
create function towline.describe(task towline.tasks) returns jsonb language sql stable
return jsonb_build_object(
    'id', task.id, 'type', task.type, 'service_id', task.service_id, 'tenant_id', task.tenant_id,
    'group_id', task.group_id, 'retry_of', task.retry_of, 'event_id', task.event_id, 'user', task.username,
    'state', towline.shown_state(task.scope, task.state, task.started_at), 'code', task.code,
    'message', case when towline.shown_state(task.scope, task.state, task.started_at) = task.state then task.message
                    else towline.progress_of(task.id) end,
    'release', task.release, 'rolled_back_to', task.rolled_back_to, 'created_at', towline.rfc3339(task.created_at),
    'started_at', towline.rfc3339(task.started_at), 'finished_at', towline.rfc3339(task.finished_at),
    'notes', task.notes, 'app', (select app from towline.cohorts where task.cohort_id is not null and id = task.cohort_id));

create function towline.describe_run(run towline.runs) returns jsonb language sql stable
return jsonb_build_object(
    'id', run.id, 'name', run.name, 'service_id', run.service_id, 'task_id', run.task_id, 'cause', run.cause,
    'state', run.state, 'exit_code', run.exit_code, 'message', run.message, 'output', run.output,
    'started_at', towline.rfc3339(run.started_at), 'finished_at', towline.rfc3339(run.finished_at));

-- The ids of the tasks that match, newest first. A null filter lets all through, and each call is planned for the
-- filters that it has.
create function towline.find_tasks(service text, tenant text, states text[], since timestamptz, until timestamptz,
                                   after text, most bigint)
returns setof text language plpgsql stable set plan_cache_mode = force_custom_plan as $$
declare
    last towline.tasks;
begin
    select * into last from towline.tasks where id = after;
    return query
    select id collate "default" from towline.tasks
    where (service is null or service_id = service) and (tenant is null or tenant_id = tenant)
      and (states is null or case when states <@ '{queued,running}'
                                  then finished_at is null
                                       and towline.shown_state(scope, state, started_at) = any(states)
                                  else state = any(states) end)
      and (since is null or created_at >= since) and (until is null or created_at < until)
      and (after is null or created_at <= last.created_at and (created_at, seq) < (last.created_at, last.seq))
    order by created_at desc, seq desc limit most;
end $$;

-- Of the last thousand failures, the latest for each service or tenant that no later task has made good. A good end of
-- the same type does that, and so does the success of one of the `mending` types.
create function towline.unmended_failures(mending text[]) returns setof towline.tasks language plpgsql stable as $$
begin
    return query
    with failures as materialized (
        select id, seq, type, service_id, tenant_id, created_at from towline.tasks
        where state in ('failed', 'timed_out') and (service_id is not null or scope = 'tenant') and not body ? 'dry_run'
        order by created_at desc limit 1000)
    select * from towline.tasks where id = any(array(
        select distinct on (service_id, tenant_id) id
        from (select distinct on (service_id, tenant_id, type) * from failures
              order by service_id, tenant_id, type, seq desc) failure
        where (created_at > now() - interval '1 day'
               or exists (select from towline.services where id = failure.service_id))
          and not exists (
              select from towline.tasks later
              where (later.service_id = failure.service_id
                     or failure.service_id is null and later.service_id is null and later.tenant_id = failure.tenant_id)
                and later.created_at >= failure.created_at and later.seq > failure.seq and not later.body ? 'dry_run'
                and (later.type = failure.type and later.state in ('succeeded', 'skipped')
                     or later.type = any(mending) and later.state = 'succeeded'))
        order by service_id, tenant_id, seq desc));
end $$;

-- A task that this one has to wait for, or null when its turn has come.
create function towline.blocker(task towline.tasks) returns text language plpgsql stable as $$
begin
    return towline.behind_gates(towline.blocking_task_or_gate(task));
end $$;

-- The task at the far end of all that this one waits for, or null if it waits for none.
create function towline.root_blocker(task towline.tasks) returns text language plpgsql stable as $$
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
