-- A suspension holds for a stretch of the order of tasks. So each task is judged by its own place in line, however long
-- it has waited, and no line waits for another.

create function towline.is_suspended(tenant text) returns boolean language plpgsql stable as $$
begin
    return exists (select from towline.suspensions where tenant_id = tenant and ended_at is null);
end $$;

-- When a suspension ends the release commands that still keep it waiting. Null once it has ended.
create function towline.overdue_at(suspension towline.suspensions) returns timestamptz language sql stable as $$
    select suspension.began_at + interval '1 min' where suspension.ended_at is null
$$;

-- `in_force` for a task that came during a suspension, `coming` or `overdue` for one that came before one, and
-- otherwise null.
create function towline.suspension_of(task towline.tasks) returns text language plpgsql stable as $$
begin
    -- Its service was not defined when it came, so no member of a suspension need stand behind it.
    if task.tenant_id is null then
        return case when towline.is_suspended(towline.tenant_of(task.service_id)) then 'in_force' end;
    end if;
    return (select case when first_seq <= task.seq then 'in_force'
                        when towline.overdue_at(s) < now() then 'overdue'
                        else 'coming' end
            from towline.suspensions s
            where tenant_id = task.tenant_id and (end_seq is null or end_seq > task.seq) order by first_seq limit 1);
end $$;

-- Begins or ends a suspension at the place of a group that intake has just added.
create function towline.set_suspension(group_task text, is_wanted boolean) returns void language plpgsql as $$
declare
    tenant constant text := (select tenant_id from towline.tasks where id = group_task);
    place constant bigint := least((select seq from towline.tasks where id = group_task),
                                   (select min(seq + 0) from towline.tasks where group_id = group_task));
begin
    if not is_wanted then
        update towline.suspensions set ended_at = now(), end_seq = place where tenant_id = tenant and ended_at is null;
    elsif not towline.is_forgotten(tenant) then
        insert into towline.suspensions as s (tenant_id, task_id, first_seq) values (tenant, group_task, place)
        on conflict (tenant_id) where ended_at is null do update set
            has_lost_its_row = false,
            repeated_by = array(select id collate "default" from towline.tasks
                                where id = any(s.repeated_by) and finished_at is null) || group_task;
        -- No member stands behind a task that has left its line, or tells one that yields to none.
        insert into towline.wake_ups select worker_id, id from towline.tasks
        where tenant_id = tenant and finished_at is null and (state = 'running' and parked_at_ms is not null) is true;
    end if;
end $$;

-- A suspension holds whatever becomes of its members, but only they supersede earlier tasks and keep the order of
-- stopping. So a cancellation can end nothing of it but the wait of a member that is running. It has its owner's
-- rights, because a role that may cancel need not be able to read suspensions.
create function towline.resists_cancel(target text) returns boolean
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
    return exists (select from towline.tasks t join towline.suspensions s using (tenant_id)
                   where t.id = target and coalesce(t.group_id, t.id) = any(s.repeated_by || s.task_id)
                     and (t.group_id is null or t.state <> 'running'));
end $$;

create function towline.has_open_run(task towline.tasks) returns boolean language plpgsql stable as $$
begin
    return exists (select from towline.runs where task_id = task.id and finished_at is null);
end $$;

-- When a running task's wait ends: at its own deadline, or sooner if it keeps a suspension waiting for a command.
create function towline.end_of_wait(task towline.tasks) returns timestamptz language plpgsql stable as $$
begin
    return least(task.gives_up_at, (
        select min(towline.overdue_at(s)) from towline.suspensions s
        where tenant_id = task.tenant_id and first_seq > task.seq and towline.has_open_run(task)));
end $$;

-- A parked task hears nothing by itself, so those whose commands keep a suspension waiting are told that it is overdue.
create function towline.hasten_suspensions(cluster integer) returns void language plpgsql as $$
begin
    insert into towline.wake_ups select worker_id, id from towline.tasks t
    where state = 'running' and parked_at_ms is not null and runs_in = cluster
      and tenant_id in (select tenant_id from towline.suspensions where ended_at is null)
      and towline.suspension_of(t) = 'overdue'
      and towline.has_open_run(t);
end $$;

-- Whether a tenant has no row, and nothing left on the cluster.
create function towline.is_forgotten(tenant text) returns boolean language plpgsql stable as $$
begin
    return not exists (select from towline.tenants where id = tenant)
       and not exists (select from towline.service_states where tenant_id = tenant and namespace is not null);
end $$;

-- Whoever gets the id of a deleted tenant must not get its suspension, even if they come before it `is_cleared`.
create function towline.forget_suspension(tenant text, is_cleared boolean) returns void language plpgsql as $$
begin
    update towline.suspensions set ended_at = now(), end_seq = first_seq
    where tenant_id = tenant and ended_at is null and (is_cleared and has_lost_its_row or towline.is_forgotten(tenant));
end $$;

-- It runs with its owner's rights, because a platform's role can delete a tenant.
create function towline.forget_suspension_of_row() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    update towline.suspensions set has_lost_its_row = true where tenant_id = old.id and ended_at is null;
    perform towline.forget_suspension(old.id, is_cleared => false);
    return null;
end $$;

-- It is deferred, so that an open transaction holds no lock that intake may need.
create constraint trigger forget_suspension after delete on towline.tenants deferrable initially deferred
    for each row execute function towline.forget_suspension_of_row();

-- The marks that the cluster has and shouldn't, and then those that it lacks.
create function towline.due_suspension_marks(cluster integer)
returns table (id bigint, tenant_id text, task_id text, namespace text, is_wanted boolean)
language plpgsql as $$
begin
    return query
    select null::bigint, m.tenant_id collate "default", '', m.namespace, false from towline.stray_marks m
    where m.cluster_number = cluster and not towline.is_suspended(m.tenant_id);
    return query
    select s.id, s.tenant_id collate "default", s.task_id, place.name, s.ended_at is null
    from towline.suspensions s,
         lateral (select coalesce(s.marked_namespace, (
             select u.namespace from towline.used_namespaces u
             where u.tenant_id = s.tenant_id and u.cleared_at is null order by 1 limit 1))) place (name)
    where case when s.ended_at is null
               then s.marked_in is distinct from (select epoch from towline.cluster_records where number = cluster)
               else s.marked_namespace is not null end
      and place.name is not null and coalesce(towline.cluster_of_tenant(s.tenant_id), cluster) = cluster
      and not towline.awaits_comparison(cluster)
    order by s.ended_at is null, s.id limit 100;
end $$;

-- Brings back a suspension that a restore has lost, and queues a task of the type `closer` for its services.
create function towline.keep_suspension(cluster integer, tenant text, place text, begun_by text, closer text)
returns void language plpgsql as $$
declare
    -- A tenant leaves no mark behind, so one of another cluster has moved here since the dump.
    has_moved constant boolean := (towline.cluster_of_tenant(tenant) <> cluster) is true;
begin
    if has_moved then
        insert into towline.stray_marks values (cluster, place, tenant) on conflict do nothing;
    end if;
    -- The mark of one that has ended goes a moment later.
    if exists (select from towline.suspensions where tenant_id = tenant and (ended_at is null or task_id = begun_by))
        or not has_moved and not towline.keep_namespace(cluster, tenant, place)
    then
        return;
    end if;
    insert into towline.suspensions (tenant_id, task_id, first_seq, marked_namespace)
    values (tenant, begun_by, 0, case when not has_moved then place end);
    perform towline.enqueue(closer, jsonb_build_object('tenant_id', tenant));
end $$;
