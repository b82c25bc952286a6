-- Cancels a task, from a platform's transaction or by another task.

-- Whether nobody may write for a running task any more, and no worker of its cluster is there to take it over.
create function towline.is_abandoned(task towline.tasks) returns boolean language sql stable
return (task.lease_until < now()) is true
   and not exists (select from towline.ready_workers where cluster_id = towline.cluster_id(task.runs_in));

-- A group sums up its members, and a member of a cohort that has begun goes back with the others.
create function towline.needs_worker_to_end(task towline.tasks) returns boolean language sql stable
return task.scope = 'group' or task.cohort_id is not null and task.lease > 0
    or task.state = 'running' and not towline.is_abandoned(task);

-- Ends a task and its members, or asks the running ones to end. Returns tickets for the tasks that were behind them.
create function towline.cancel_now(target text) returns jsonb language plpgsql as $$
declare
    task record;
    successor text;
    candidates text[];
    spared text[];
begin
    -- All are locked at once, and in the order that `promote` takes. Otherwise workers would go on
    -- claiming members, and each that ended would hold a connection while it waited for the group.
    perform from towline.tasks
    where (id = target or group_id = target or id = any(array(
               select task_id from towline.cohort_members
               where cohort_id = (select cohort_id from towline.tasks where id = target))))
      and (finished_at is null) is true
    order by seq for no key update;
    if towline.resists_cancel(target) then
        return '[]';
    end if;
    select * into spared, candidates from towline.cancel_cohorts(target);
    for task in select id, decision is not null as has_decided, towline.needs_worker_to_end(t) from towline.tasks t
                where (id = target or group_id = target) and (finished_at is null and id <> all(spared)) is true
                order by seq desc
    loop
        if task.needs_worker_to_end then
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

-- It doesn't take the order lock, because the caller may yet hold its transaction open: by `set constraints`, or by
-- preparing it. So it can miss a task that arrives or is let through meanwhile, and has a worker look again.
create function towline.carry_out_cancellation() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
begin
    perform towline.cancel_now(new.task_id);
    insert into towline.vacated_places (task_id)
    select id from towline.tasks where (id = new.task_id or group_id = new.task_id) and (state = 'cancelled') is true;
    delete from towline.cancellations where id = new.id;
    return null;
end $$;

create constraint trigger carry_out_cancellation after insert on towline.cancellations
    deferrable initially deferred for each row execute function towline.carry_out_cancellation();

-- Looks again behind some of the tasks that a cancellation has ended without the order lock, and returns tickets for
-- those that it missed. While the lock is held alone, no task is halfway into its line or out of it.
create function towline.fill_vacated_places(most integer) returns jsonb language plpgsql as $$
declare
    vacated text[];
begin
    perform towline.lock_order(alone => true);
    with taken as (
        delete from towline.vacated_places where id = any(array(select id from towline.vacated_places limit most))
        returning task_id)
    select array(select task_id from taken) into vacated;
    return towline.promote(array(select unnest(towline.make_way(t)) from towline.tasks t where id = any(vacated)));
end $$;

-- A queued task ends; a running one is asked to. It happens as the caller's transaction commits, and until then nothing
-- is locked. Returns how many unfinished tasks it concerns.
create or replace function towline.cancel(task_id text) returns integer
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    reached integer;
    known integer;
begin
    if not (has_table_privilege('towline.tasks', 'update') or has_table_privilege('towline.inbox', 'insert')) then
        raise insufficient_privilege using message = 'permission denied to cancel tasks';
    elsif towline.resists_cancel(cancel.task_id) then
        return 0;
    end if;
    select count(*) filter (where finished_at is null), count(*) into reached, known
    from towline.tasks where id = cancel.task_id or group_id = cancel.task_id;
    if reached > 0 then
        set constraints towline.carry_out_cancellation deferred;
        insert into towline.cancellations (task_id) values (cancel.task_id);
    elsif known = 0 and has_table_privilege('towline.inbox', 'insert')
        and has_table_privilege('towline.task_status', 'select') then
        -- The view also has a task that intake has moved out of the inbox just now.
        select count(towline.enqueue('cancel', jsonb_build_object('task_id', id))) into reached
        from towline.task_status where id = cancel.task_id;
    end if;
    return reached;
end $$;

-- Intake runs a `cancel` task as it records it, so that it needs neither a turn nor a slot. Returns tickets.
create function towline.carry_out_cancel(own_id text) returns jsonb language plpgsql set lock_timeout = '300ms' as $$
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
        outcome := array['rejected', 'wrong_tenant',
            format('task %s does not belong to tenant %s', wanted, own.tenant_id)];
    elsif target.finished_at is not null then
        outcome := array['skipped', null, format('task %s has already ended: its state is %s', wanted, target.state)];
    elsif towline.resists_cancel(wanted) then
        outcome := array['failed', 'tenant_suspended',
            format('task %s carries out a suspension, which can''t be cancelled; only resuming undoes it', wanted)];
    elsif not exists (select from towline.tasks where id = wanted) then
        perform towline.enqueue(own.type, own.body, null::text, own.username);
        outcome := array['succeeded', null, format('task %s is cancelled once it is taken from the inbox', wanted)];
    else
        begin
            tickets := towline.cancel_now(wanted);
            outcome := array['succeeded', null, format(
                case when (select finished_at is null from towline.tasks where id = wanted)
                     then 'task %s will end as soon as it would wait' else 'task %s is cancelled' end, wanted)];
        exception when lock_not_available then
            outcome := array['failed', 'task_locked',
                format('an open transaction has locked task %s; try again', wanted)];
        end;
    end if;
    return tickets || towline.conclude(own_id, jsonb_object(array['state', 'code', 'message'], outcome));
end $$;
