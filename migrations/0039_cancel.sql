-- Whoever may queue a task may cancel one: by SQL, or by a task of the type `cancel`.

alter table towline.cancellations drop constraint cancelling_needs_the_right_to_update_tasks,
    add constraint cancelling_needs_the_right_to_queue_or_update_tasks
    check (has_table_privilege('towline.tasks', 'update') or has_table_privilege('towline.inbox', 'insert'));

create or replace function towline.cancel(task_id text) returns integer language plpgsql set enable_seqscan = off set jit = off as $$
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

create function towline.cancel_now(target text) returns jsonb language plpgsql set enable_seqscan = off set jit = off as $$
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

create or replace function towline.carry_out_cancellation() returns trigger language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform towline.cancel_now(new.task_id);
    delete from towline.cancellations where id = new.id;
    return null;
end $$;

create function towline.carry_out_cancel(own_id text) returns jsonb language plpgsql
set enable_seqscan = off set jit = off set lock_timeout = '300ms' as $$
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
