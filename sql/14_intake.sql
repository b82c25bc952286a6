-- Gives tasks their places in line, a batch at a time.

-- Those of the ids that are taken, each with the digest of its task's content.
create function towline.digests_of(ids text[]) returns jsonb
language plpgsql stable set plan_cache_mode = force_generic_plan as $$
begin
    return (select coalesce(jsonb_object_agg(id, digest), '{}') from towline.tasks where id = any(ids));
end $$;

-- Takes the order lock for a batch with these ids. A batch from the inbox has no subscription of its own, and its rows
-- there go, unless another worker has taken them.
create function towline.begin_batch(own text, version text, seen_priorities smallint[], ids text[], inbox_rows bigint[])
returns jsonb language plpgsql as $$
declare
    previous text;
    taken bigint := 0;
begin
    perform towline.lock_order(alone => true);
    perform towline.require_version(version);
    select subscription into previous from towline.intake;
    update towline.intake set subscription = own, recorded_at = clock_timestamp(), priorities = priorities || (
        select coalesce(jsonb_object_agg(priority, now()), '{}') from unnest(seen_priorities) priority)
    where own is not null;
    if inbox_rows <> '{}' then
        delete from towline.inbox where seq = any(inbox_rows);
        get diagnostics taken = row_count;
    end if;
    return jsonb_build_object('last_subscription', previous, 'digests', towline.digests_of(ids),
                              'has_its_rows', taken = cardinality(inbox_rows));
end $$;

-- Adds tasks to the lines in the order given, and returns tickets for those that can run. A wait is a pair of ids, of
-- tasks or of the given gates. A task whose `queued_for` is true gets its definition's mark as it is now. One that is
-- of no cluster runs in the caller's. The caller holds the order lock.
create function towline.take_in(
    tasks json, gates text[], waits json, cohorts json default null, own integer default null)
returns jsonb language plpgsql set plan_cache_mode = force_generic_plan as $$
declare
    fallback constant integer := coalesce(own, towline.first_cluster());
    ids text[];
begin
    -- A task is ordered against the tenant that its service really has, whatever its body says.
    with added as (
        insert into towline.tasks (id, type, scope, precedence, yields, service_id, tenant_id, cluster_number, runs_in,
                                   group_id, retry_of, event_id, username, body, password, digest, reply_to,
                                   correlation_id, traceparent, cohort_id, state, code, message, notes, finished_at,
                                   queued_for)
        select id, type, scope, precedence, yields, service_id, owner.tenant, home, coalesce(home, fallback),
               group_id, retry_of, event_id, username, body, password, digest, reply_to, correlation_id, traceparent,
               cohort_id, state, code, message, coalesce(notes, '{}'),
               case when state <> 'queued' then clock_timestamp() end,
               case when queued_for = 'true' then defined.mark else queued_for end
        from json_populate_recordset(null::towline.tasks, tasks) with ordinality r left join lateral (
            select tenant_id, case when r.queued_for = 'true' then towline.as_queued(mark) end
            from towline.definition_marks mark where mark.service_id = r.service_id limit 1) defined (tenant, mark)
            on true,
        lateral (select coalesce(defined.tenant, (select tenant_id from towline.services s where s.id = r.service_id),
                                 (select tenant_id from towline.service_states s where s.service_id = r.service_id),
                                 r.tenant_id) offset 0) owner (tenant),
        towline.cluster_of_tenant(owner.tenant) home
        order by ordinality returning id)
    select array(select id from added) into ids;

    -- A group of several tenants' services may still be of one cluster.
    update towline.tasks g set (cluster_number, runs_in) = (
        select sole, coalesce(sole, fallback) from (
            select case when min(cluster_number) = max(cluster_number) then min(cluster_number) end
            from towline.tasks where group_id = g.id) members (sole))
    where id = any(ids) and (scope = 'group' and cluster_number is null) is true;

    with pairs as materialized (
             select waiter, awaited, waiter in (select unnest(gates)) as gate_waits,
                 awaited in (select unnest(gates)) as gate_is_awaited
             from json_array_elements(waits) pair, lateral (select pair ->> 0, pair ->> 1) ends (waiter, awaited)),
         direct as (insert into towline.task_prerequisites select waiter, awaited from pairs
                    where not (gate_waits or gate_is_awaited)),
         gated as (insert into towline.gate_waits select waiter, awaited from pairs where gate_waits or gate_is_awaited)
    insert into towline.gates select waiter, count(*) from pairs where gate_waits group by waiter;
    if json_array_length(cohorts) > 0 then
        perform towline.add_cohorts(cohorts);
    end if;

    return towline.admit_batch(ids);
end $$;

-- Called by intake, under the order lock, for the tasks that it has just added.
create function towline.admit_batch(ids text[]) returns jsonb
language plpgsql set plan_cache_mode = force_generic_plan as $$
declare
    candidates text[];
    interrupted text[];
begin
    perform towline.announce(t) from towline.tasks t where id = any(ids) and (state <> 'queued') is true;

    with added as materialized (select id, precedence, scope, service_id, tenant_id from towline.tasks
                                where id = any(ids)),
         lines as materialized (
             select towline.head_of_line(service_id) as head, count(precedence) > 0 as is_interrupted
             from added where scope = 'service' group by service_id)
    select array(select head from lines) || array(select id from added where scope <> 'service'),
           array(select head from lines where is_interrupted) || array(
               select unnest(towline.fronts_after(tenant_id, 0)) from added
               where scope = 'tenant' and precedence is not null group by tenant_id)
    into candidates, interrupted;

    -- A backoff ends early, and a parked task is told, so that each can see what stands behind it.
    update towline.tasks set runnable_at = null where id = any(array(
        select id from towline.tasks
        where id = any(interrupted) and (state = 'queued' and runnable_at > clock_timestamp()) is true
        for no key update skip locked));
    insert into towline.wake_ups select worker_id, id from towline.tasks
    where id = any(interrupted) and (state = 'running' and parked_at_ms is not null) is true;
    return towline.promote(candidates || interrupted);
end $$;
