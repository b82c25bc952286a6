-- Whose turn it is: the order among tasks.

-- Intake holds this alone while it adds to the lines. Tasks that end share it, so that each side sees the other's rows
-- and no task is left behind one that has finished.
create function towline.lock_order(alone boolean) returns void language plpgsql set lock_timeout = 0 as $$
begin
    if alone then
        perform pg_advisory_xact_lock(hashtext('towline.order'), 0);
    else
        perform pg_advisory_xact_lock_shared(hashtext('towline.order'), 0);
    end if;
end $$;

create function towline.head_of_line(service text) returns text language plpgsql stable set enable_sort = off as $$
begin
    return (select id from towline.tasks where service_id = service and finished_at is null and not is_aside
            order by seq limit 1);
end $$;

-- The first of a tenant's own unfinished tasks after a place in line. Both are null if there is none.
create function towline.next_barrier(tenant text, after bigint, out id text, out seq bigint)
language plpgsql stable set enable_sort = off as $$
begin
    select t.id, t.seq into id, seq from towline.tasks t
    where tenant_id = tenant and state in ('queued', 'running') and scope = 'tenant' and t.seq > after
    order by t.seq limit 1;
end $$;

-- The first task of each line among a tenant's tasks after a place in line, up to and with its next barrier.
create function towline.fronts_after(tenant text, after bigint) returns text[]
language plpgsql stable set enable_sort = off as $$
declare
    last bigint := coalesce((select seq from towline.next_barrier(tenant, after)), 9223372036854775807);
begin
    return array(
        with stretch as materialized (
            select id, seq, coalesce(service_id, '.' || id) as line from towline.tasks
            where tenant_id = tenant and finished_at is null and not is_aside and seq > after and seq <= last
            order by seq)
        select distinct on (line) id from stretch order by line, seq);
end $$;

-- A task or gate that this task has to wait for, or null when its turn has come.
create function towline.blocking_task_or_gate(task towline.tasks) returns text
language plpgsql stable set enable_sort = off as $$
declare
    obstacle text;
begin
    if task.scope = 'service' then
        obstacle := nullif(towline.head_of_line(task.service_id), task.id);
    elsif task.scope = 'tenant' then
        obstacle := (select id from towline.tasks
                     where tenant_id = task.tenant_id and finished_at is null and not is_aside and seq < task.seq
                     order by seq limit 1);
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

    if task.cohort_id is not null then
        obstacle := towline.awaited_member(task);
    end if;
    if obstacle is not null then
        return case when not towline.is_contested(task) then obstacle end;
    end if;
    -- With `pending = true` the primary key would do as well, and walk past all that have ended.
    obstacle := coalesce(
        (select prerequisite_id from towline.task_prerequisites p where task_id = task.id and pending >= true
            and (select finished_at is null from towline.tasks where id = p.prerequisite_id) order by pending limit 1),
        (select awaited_id from towline.gate_waits where waiter_id = task.id order by awaited_id limit 1));
    return case when obstacle is not null and towline.interrupter(task) is null then obstacle end;
end $$;

-- Makes runnable those of the given tasks whose turn has come, and returns a ticket for each. The caller has locked
-- them.
create function towline.promote_locked(ids text[]) returns jsonb
language plpgsql set plan_cache_mode = force_generic_plan as $$
declare
    task towline.tasks;
    ready text[] := '{}';
    tickets jsonb[] := '{}';
begin
    for task in select * from towline.tasks where id = any(ids) loop
        continue when towline.blocking_task_or_gate(task) is not null;
        ready := array_append(ready, task.id);
        tickets := array_append(tickets, towline.ticket(task));
    end loop;
    if ready <> '{}' then
        update towline.tasks set runnable_at = clock_timestamp() where id = any(ready);
    end if;
    return to_jsonb(tickets);
end $$;

-- Makes runnable those candidates whose turn has come, and returns a ticket for each.
create function towline.promote(candidates text[]) returns jsonb
language plpgsql set plan_cache_mode = force_generic_plan set lock_timeout = '500ms' as $$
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

-- The tasks that stood right behind one which has just ended.
create function towline.make_way(task towline.tasks) returns text[] language plpgsql set enable_sort = off as $$
declare
    waiters text[];
begin
    if task.scope = 'tenant' then
        return towline.fronts_after(task.tenant_id, task.seq);
    end if;
    if task.group_id is not null then
        waiters := towline.free_dependants(task);
    end if;
    if task.cohort_id is not null then
        waiters := waiters || towline.leave_cohort(task);
    end if;
    return waiters || array[
        towline.head_of_line(task.service_id), task.group_id, (select id from towline.next_barrier(task.tenant_id, 0))];
end $$;
