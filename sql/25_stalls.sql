-- Finds what is stuck, and names who is in the way.

-- It leaves out the session's statement, which may hold a secret.
create function towline.describe_session(session integer) returns text language sql stable return case
    when session = 0 then 'a prepared transaction'
    else format('session %s', session) || coalesce((
        select ' (' || concat_ws(', ', 'user ' || usename, 'application ' || nullif(application_name, ''),
                                 'in a transaction since ' || towline.rfc3339(xact_start)) || ')'
        from pg_stat_activity where pid = session), '') end;

-- The session at the end of the chain that this one waits for, if it waits for a lock.
create function towline.blocking_session(waiting integer) returns integer language sql return (
    with recursive chain (pid) as (
        select unnest(pg_blocking_pids(waiting))
        union select unnest(pg_blocking_pids(pid)) from chain)
    select pid from chain left join pg_stat_activity using (pid)
    order by cardinality(pg_blocking_pids(pid)), xact_start limit 1);

-- Null for a transaction that is known to be young. A session that has ended its transaction or its life, or began it
-- after pg_stat_activity was first read in this one, has held its lock for a moment only. Others' ages are hidden from
-- most roles, and their state is then null.
create function towline.describe_lasting(session integer) returns text language sql stable return case
    when session = 0 or exists (
        select from pg_stat_activity where pid = session and (state is null or xact_start <= now() - interval '5 s'))
    then towline.describe_session(session) end;

-- The sessions that Towline's own statements have been waiting for.
create function towline.lock_holders() returns text[] language sql return array(
    select distinct description from pg_stat_activity waiting, towline.blocking_session(waiting.pid) holder,
                                     towline.describe_lasting(holder) description
    where datname = current_database() and application_name = current_setting('application_name')
      and wait_event_type = 'Lock' and query_start < now() - interval '500 ms' and holder is not null
      and description is not null);

-- The session that has locked a task's row for a while, if one alone has.
create function towline.task_holder(task_id text) returns text language plpgsql as $$
begin
    return (select towline.describe_lasting(coalesce(pid, 0)) from pg_locks
            where locktype = 'transactionid' and granted
              and transactionid = (select xmax from towline.tasks where id = task_id)
            limit 1);
end $$;

-- A few of the tasks that have been there to claim for a while, each with the session that keeps workers from it, if
-- any. It looks at every tenant, so it is for when a claim has just found nothing.
create function towline.unclaimed(cluster integer, most integer) returns table (id text, holder text)
language plpgsql set enable_bitmapscan = off set enable_sort = off as $$
declare
    due constant timestamptz := now() - interval '5 s';
    ids text[] := array(select r.id from towline.tasks r
                        where state = 'running' and parked_at_ms is null and runs_in = cluster and lease_until < now()
                        order by tenant_id limit most);
    tenant text collate "C";
    place text := '';
begin
    while cardinality(ids) < 2 * most loop
        select coalesce(tenant_id, '') into tenant from towline.tasks
        where runs_in = cluster and coalesce(tenant_id, '') >= place and state = 'queued' and runnable_at < due
        order by coalesce(tenant_id, ''), runnable_at limit 1;
        exit when not found;
        place := tenant || ' ';
        continue when towline.slots_held(cluster, tenant)
                      >= (select max_tasks from towline.tenants t where t.id = tenant);
        ids := ids || array(select q.id from towline.tasks q
                            where runs_in = cluster and coalesce(tenant_id, '') = tenant and state = 'queued'
                              and runnable_at < due order by runnable_at limit most);
    end loop;
    return query
    select t.id::text collate "default", towline.task_holder(t.id) from towline.tasks t where t.id = any(ids);
end $$;

-- Tasks whose turn has come, and which nobody has made runnable. It looks at the heads of up to `most` services' lines
-- and as many other tasks, after the given ones, and says where it got to.
create function towline.overlooked(inout last_service text, inout last_seq bigint, most integer, out ids text[])
language plpgsql stable set enable_sort = off as $$
declare
    task towline.tasks;
    seen integer := 0;
begin
    ids := '{}';
    -- What a cancellation has missed is no fault, and is about to be promoted.
    if exists (select from towline.vacated_places) then
        return;
    end if;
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

-- If the pool's next look is due, promotes the overlooked tasks of the next stretch of lines. It returns each of them,
-- with its ticket, or with the session whose lock keeps it from being promoted.
create function towline.promote_overlooked(pause interval, most integer)
returns table (id text, ticket jsonb, holder text)
language plpgsql as $$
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
    from unnest(look.ids) overlooked (id) left join jsonb_array_elements(tickets) issued
        on issued.value ->> 'id' = overlooked.id;
end $$;
