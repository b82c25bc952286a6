-- The members of a group, and the gates at which many of them wait for many others.

-- The pairs of those services of which one is to take a fixed node port from the other. Two can't hold one, so the heir
-- comes after the holder.
create function towline.node_port_moves(members text[]) returns table (heir text, holder text)
language plpgsql stable set plan_cache_mode = force_generic_plan as $$
begin
    if not exists (select from towline.tcp_rules where service_id = any(members) and node_port is not null) then
        return;
    end if;
    return query
        with wanted as materialized (
            select service_id::text, tenant_id::text, node_port
            from towline.tcp_rules join towline.services on id = service_id
            where service_id = any(members) and node_port is not null),
        held as materialized (
            select state.service_id, state.tenant_id, port::integer as node_port
            from towline.service_states state
            join towline.releases r on (r.service_id, r.number) = (state.service_id, state.release),
                 jsonb_path_query(spec, '$.network.tcp_rules[*].node_port ? (@ != null)') port
            where state.service_id = any(members) and open)
        select distinct wanted.service_id, given_up.service_id::text
        from wanted join (select * from held except select * from wanted) given_up using (tenant_id, node_port);
end $$;

-- The services of each group, and the pairs of a service and its dependency that can be reached from them. Either list
-- is cut off one past its limit. It stops after the group with which they have `batch_size` entries together. It also
-- has the members' tenant, if that is one, and the tenant and app of each member that has an app.
create function towline.expand_groups(groups jsonb, most_members integer, most_dependencies integer, batch_size integer)
returns table (members text[], dependencies json, sole_tenant text, apps json)
language plpgsql stable set plan_cache_mode = force_generic_plan as $$
declare
    wanted record;
    total integer := 0;
    reached integer;
begin
    for wanted in
        select * from jsonb_to_recordset(groups) x (listed text[], tenant text, with_open boolean, with_placed boolean,
                                                    released boolean, certificate text, app text)
    loop
        if wanted.listed is not null then
            members := wanted.listed;
        elsif wanted.certificate is not null then
            members := array(select distinct service_id::text from towline.http_rules
                             where certificate_id = wanted.certificate
                             order by 1 limit most_members + 1);
        elsif wanted.app is not null then
            members := array(select id::text from towline.services where (tenant_id, app) = (wanted.tenant, wanted.app)
                             order by 1 limit most_members + 1);
        elsif wanted.released then
            members := array(
                select service_id from (select service_id from towline.service_states
                                        where tenant_id = wanted.tenant and release is not null
                                        limit most_members + 1) found
                order by 1);
        else
            members := array(
                (select id::text from towline.services where tenant_id = wanted.tenant limit most_members + 1)
                union (select service_id from towline.service_states
                       where tenant_id = wanted.tenant
                         and (open and wanted.with_open or namespace is not null and wanted.with_placed)
                       limit most_members + 1)
                order by 1 limit most_members + 1);
        end if;

        select case when min(owner) = max(owner) then min(owner) end,
               coalesce(json_agg(json_build_array(id, owner, app)) filter (where app is not null), '[]')
        into sole_tenant, apps
        from (select listed.id, s.app,
                     coalesce(s.tenant_id, (select tenant_id from towline.service_states where service_id = listed.id))
              from unnest(members[:most_members]) listed (id)
              left join lateral (select tenant_id, app from towline.services where id = listed.id limit 1) s on true
             ) found (id, app, owner);

        dependencies := '[]';
        reached := 0;
        if wanted.certificate is null and cardinality(members) between 2 and most_members then
            -- The owner of a volume goes first, as a dependency does, because it makes the claim.
            -- `offset 0` keeps the step a look-up for each service, where a join could read the whole table.
            with recursive closure (id) as (
                select unnest(members) collate "C"
                union select depends_on::text from closure,
                      lateral (select depends_on from towline.dependencies where service_id = closure.id
                               union select "from" from towline.volumes
                               where service_id = closure.id and "from" is not null offset 0) next)
            select coalesce(json_agg(json_build_array(id, depends_on)), '[]'), count(*) into dependencies, reached
            from (select id, depends_on::text from closure,
                  lateral (select depends_on from towline.dependencies where service_id = closure.id
                               union select "from" from towline.volumes
                               where service_id = closure.id and "from" is not null offset 0) next
                  union all select heir, holder from towline.node_port_moves(members)
                  limit most_dependencies + 1) pairs;
        end if;
        return next;
        total := total + cardinality(members) + reached;
        exit when total >= batch_size;
    end loop;
end $$;

-- One of the unfinished tasks that a gate waits for. A task stands for itself.
create function towline.behind_gates(start text) returns text language plpgsql stable set enable_sort = off as $$
declare
    reached text := start;
begin
    while exists (select from towline.gates where id = reached) loop
        reached := (select awaited_id from towline.gate_waits where waiter_id = reached order by awaited_id limit 1);
    end loop;
    return reached;
end $$;

-- Two members could otherwise reach the same gates in opposite orders, and deadlock.
create function towline.lock_gates(group_task text) returns void language plpgsql set lock_timeout = '500ms' as $$
begin
    perform pg_advisory_xact_lock(hashtext('towline.gates'), hashtext(group_task));
end $$;

-- Whether the members that come after this one may run.
create function towline.has_gone_well(task towline.tasks) returns boolean language sql immutable
return task.state in ('succeeded', 'skipped')
    or task.lets_dependants_go and task.state in ('queued', 'running', 'superseded');

-- Opens the gates that waited only for a member which is awaited no more, and returns the tasks that waited for them.
-- Those get a gate's culprit as a prerequisite of their own.
create function towline.pass_gates(task towline.tasks) returns text[] language plpgsql as $$
declare
    passed towline.gates[] :=
        array[(task.id, 0, case when not towline.has_gone_well(task) then task.id end)::towline.gates];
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

-- Ends the waiting for a member, and returns the tasks that waited for it.
create function towline.free_dependants(task towline.tasks) returns text[] language plpgsql set enable_sort = off as $$
declare
    waiters text[];
begin
    with met as (update towline.task_prerequisites set pending = false where prerequisite_id = task.id
                 returning task_id)
    select array(select task_id from met) into waiters;
    return waiters || towline.pass_gates(task);
end $$;

-- Lets those that come after a running member go ahead. Returns their tickets, or null when the lease is no longer the
-- caller's.
create function towline.let_dependants_go(task_id text, worker text, token integer) returns jsonb
language plpgsql as $$
declare
    task towline.tasks;
begin
    perform towline.lock_order(alone => false);
    task := towline.lock_held(task_id, worker, token);
    if task.id is null then
        return null;
    end if;
    update towline.tasks set lets_dependants_go = true where id = task.id returning * into task;
    return towline.promote(towline.free_dependants(task));
end $$;

-- The tasks that a member comes after, less those that went well.
create function towline.unmet_prerequisites(member text) returns jsonb
language plpgsql stable set plan_cache_mode = force_generic_plan as $$
declare
    ids text[] := array(select prerequisite_id from towline.task_prerequisites where task_id = member)
        || array(select towline.behind_gates(awaited_id) from towline.gate_waits where waiter_id = member);
begin
    return to_jsonb(array(
        select jsonb_build_object('service_id', service_id, 'state', state) from towline.tasks t
        where id = any(ids) and towline.has_gone_well(t) is false order by seq));
end $$;

-- The members of a group in their order. The first few of each state and code have their message.
create function towline.members_of(group_task text, most_messages integer) returns json language plpgsql stable as $$
begin
    return to_json(array(
        select json_build_object('service_id', service_id, 'state', state, 'code', code, 'message', case
                   when row_number() over (partition by state, code order by seq) <= most_messages then message end,
                   'is_in_cohort', cohort_id is not null,
                   'has_kept_change', release is not null and rolled_back_to is null)
        from towline.tasks where group_id = group_task order by seq));
end $$;
