-- What the mirror's leader reads to judge a service's status and drift, and what it writes of them.

-- A suspension that was cut short is finished by repairs, whatever the settings say.
create function towline.drift_policy_of(service text, pool_policy text) returns text language plpgsql stable as $$
begin
    if towline.is_suspended((select tenant_id from towline.service_states where service_id = service)) then
        return 'repair';
    end if;
    return coalesce((select drift from towline.services where id = service), pool_policy);
end $$;

-- What the mirror's leader must know of these services to judge their status and drift. It may see copies of another
-- cluster's services, which are left out.
create function towline.service_records(cluster integer, services text[], pool_policy text) returns json
language plpgsql stable set plan_cache_mode = force_generic_plan as $$
begin
    return (
        select coalesce(json_agg(json_build_object(
            'service_id', wanted.id,
            'namespace', coalesce(s.namespace, towline.namespace_of(wanted.id)),
            'stamp', s.stamp,
            'open', coalesce(s.open, false),
            'is_suspended', (s.resumes and not s.open) is true or towline.is_suspended(s.tenant_id),
            'release', (select number || ' ' || task_id from towline.releases
                        where service_id = wanted.id and number = s.release),
            'candidate', s.candidate,
            'writes', case when towline.head_of_line(wanted.id) is null then s.writes end,
            'status', case when o.status is not null then to_json(o) end,
            'status_seconds', coalesce(extract(epoch from now() - o.updated_at), 0),
            -- The status may have been written a little after the pods came to stand as they do.
            'was_given_up', case when o.status in ('starting', 'upgrade') then exists (
                select from (select state, finished_at from towline.tasks where service_id = wanted.id
                             order by created_at desc limit 10) latest
                where state in ('failed', 'timed_out') and finished_at > o.updated_at - interval '2 s') else false end,
            'last_run_failed', coalesce(s.last_run_failed, false)
                or (select obstacle from towline.halted_schedules where service_id = wanted.id) is not null,
            'drift', case when d.service_id is not null then to_json(d) end,
            'repairing', json_build_object(
                'now', now(), 'policy', policy.name,
                'is_allowed', case when policy.name = 'repair' then towline.may_repair(cluster, wanted.id)
                                   else false end,
                'is_last_in_ledger', (select id from towline.tasks where id = d.repair_task) is not null))), '[]')
        from unnest(services) wanted (id)
        cross join towline.drift_policy_of(wanted.id, pool_policy) policy (name)
        left join lateral (select * from towline.drifts where service_id = wanted.id limit 1) d on true
        left join lateral (select xmin::text as stamp, * from towline.service_states
                           where service_id = wanted.id limit 1) s on true
        left join lateral (select * from towline.observed_status where service_id = wanted.id limit 1) o on true
        where case when s.namespace is null then towline.is_in_cluster(wanted.id, cluster)
                   else s.cluster_number = cluster end);
end $$;

-- A release's outline, with all put back that its objects are named after.
create function towline.outline_with_names(spec jsonb) returns jsonb language plpgsql immutable as $$
declare
    outline jsonb := towline.release_outline(spec);
    bundle text;
    side jsonb;
begin
    if spec ? 'canary' then
        side := towline.outline_with_names(spec - 'canary' || (spec -> 'canary'));
        outline := outline || jsonb_build_object('canary', spec -> 'canary' || jsonb_build_object(
            'pod', side -> 'pod', 'plugin_configs', side -> 'plugin_configs', 'configs', side -> 'configs',
            'version', null));
    end if;
    foreach bundle in array '{config_map,secret}'::text[] loop
        if spec #> array['pod', bundle, 'name'] is not null then
            outline := jsonb_set(outline, array['pod', bundle], spec #> array['pod', bundle] || '{"data": {}}');
        end if;
    end loop;
    return outline || jsonb_build_object(
        'plugin_configs', (select coalesce(jsonb_object_agg(id, '{}'::jsonb), '{}')
                           from jsonb_object_keys(spec -> 'plugin_configs') id),
        'network', outline -> 'network' || jsonb_build_object(
            'http_rules', array(select rule || '{"annotations": {}}'
                                from jsonb_array_elements(spec #> '{network,http_rules}') rule),
            'certificates', array(select certificate || '{"certificate": "", "private_key": ""}'
                                  from jsonb_array_elements(spec #> '{network,certificates}') certificate)));
end $$;

create function towline.latest_outlines(services text[])
returns table (service_id text, name text, outline jsonb)
language plpgsql stable set plan_cache_mode = force_generic_plan as $$
begin
    return query
    select s.service_id collate "default", r.number || ' ' || r.task_id, towline.outline_with_names(r.spec)
    from towline.service_states s,
         lateral (select * from towline.releases r where r.service_id = s.service_id and r.number = s.release limit 1) r
    where s.service_id = any(services);
end $$;

-- The reasons to look at a service that no watch shows. `since` is in seconds since 1970.
create function towline.prompts_to_observe(cluster integer, pool_policy text, since float8) returns jsonb
language plpgsql stable set plan_cache_mode = force_generic_plan as $$
declare
    beginning timestamptz := coalesce(to_timestamp(since), now() - interval '10 s');
begin
    return jsonb_build_object(
        'now', extract(epoch from now()),
        'ended', array(select jsonb_build_array(service_id, max(finished_at))
                       from (select service_id, finished_at from towline.tasks
                             where finished_at > beginning and (runs_in = cluster) is true offset 0) ended
                       where service_id is not null group by service_id),
        'due', array(select service_id from towline.drifts
                     where look_at <= now() and towline.is_in_cluster(service_id, cluster)
                     union select service_id from towline.drifts d
                     where differences is not null and towline.is_in_cluster(service_id, cluster)
                       and policy <> towline.drift_policy_of(d.service_id, pool_policy)),
        'drifted', (select count(drift) from towline.drifts
                    where differences is not null and towline.is_in_cluster(service_id, cluster)));
end $$;

-- Nothing is repaired before the present leader has compared SQL with the cluster.
create function towline.may_repair(cluster integer, service text) returns boolean language plpgsql as $$
begin
    return towline.is_trusted(service)
       and exists (select from towline.leaders join towline.cluster_records on number = cluster_number
                   where number = cluster and role = 'mirror' and term = compared_in_term);
end $$;

-- Stores statuses and drift, and queues the repairs that come with them. It leaves out, and returns, each service that
-- a task has changed since its record was read, because the store may have shown that task's writes already.
create function towline.observe(cluster integer, held bigint, observations jsonb) returns text[]
language plpgsql as $$
declare
    seen jsonb;
    service text;
    drifted towline.drifts;
    outdated text[] := '{}';
begin
    perform towline.lead_mirror(cluster, held);
    for seen in select jsonb_array_elements(observations) loop
        service := seen ->> 'service_id';
        if seen ->> 'stamp' is distinct from (select xmin::text from towline.service_states where service_id = service)
            or seen ? 'repair'
               and (towline.head_of_line(service) is not null or not towline.may_repair(cluster, service))
        then
            outdated := outdated || service;
            continue;
        end if;

        if seen ? 'drift' then
            delete from towline.drifts where service_id = service;
        end if;
        if seen -> 'drift' <> 'null' then
            drifted := jsonb_populate_record(null::towline.drifts, seen -> 'drift');
            drifted.service_id := service;
            if seen ? 'repair' then
                drifted.repair_task := towline.enqueue(seen #>> '{repair,type}', seen #> '{repair,body}');
            end if;
            insert into towline.drifts values (drifted.*);
        end if;
        perform towline.publish_status(cluster, jsonb_populate_record(null::towline.observed_status, seen),
                                       (seen ->> 'has_new_drift')::boolean);
    end loop;
    return outdated;
end $$;
