-- What the dashboard and the command line ask for whoever is on call.

alter table towline.tasks add gives_up_at timestamptz;
comment on column towline.tasks.gives_up_at is 'The deadline of the wait that its latest progress was about.';

create function towline.root_blocker(task towline.tasks) returns text language plpgsql stable as $$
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

-- towline.list_tasks stays, for workers of schema 7.
create function towline.find_tasks(service text, tenant text, states text[], since timestamptz, until timestamptz, after text, most bigint)
returns setof text language plpgsql stable set plan_cache_mode = force_custom_plan set jit = off as $$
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

create function towline.unmended_failures() returns setof towline.tasks language plpgsql stable set jit = off as $$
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

-- A worker that has died stays on record for a day.
create or replace function towline.expire(before timestamptz) returns boolean
language plpgsql set enable_seqscan = off set jit = off as $$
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
