-- What the mirror's leader reads to judge a service's status and drift, and what it writes of them.

-- What the mirror's leader must know of these services to judge their status and drift.
create function towline.service_records(services text[]) returns json
language plpgsql stable set plan_cache_mode = force_generic_plan as $$
begin
    return (
        select coalesce(json_agg(json_build_object(
            'service_id', wanted.id,
            'namespace', coalesce(s.namespace, towline.namespace_of(wanted.id)),
            'stamp', s.stamp,
            'open', coalesce(s.open, false),
            'release', (select number || ' ' || task_id from towline.releases where service_id = wanted.id and number = s.release),
            'is_candidate', s.stable is not null,
            'writes', case when towline.head_of_line(wanted.id) is null then s.writes end,
            'status', case when o.status is not null then to_json(o) end,
            'status_seconds', coalesce(extract(epoch from now() - o.updated_at), 0),
            -- The status may have been written a little after the pods came to stand as they do.
            'was_given_up', case when o.status in ('starting', 'upgrade') then exists (
                select from (select state, finished_at from towline.tasks where service_id = wanted.id
                             order by created_at desc limit 10) latest
                where state in ('failed', 'timed_out') and finished_at > o.updated_at - interval '2 s') else false end,
            'last_run_failed', coalesce(s.last_run_failed, false),
            'has_drift_row', (select true from towline.drifts where service_id = wanted.id) is not null)), '[]')
        from unnest(services) wanted (id)
        left join lateral (select xmin::text as stamp, * from towline.service_states where service_id = wanted.id limit 1) s on true
        left join lateral (select * from towline.observed_status where service_id = wanted.id limit 1) o on true);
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
            'pod', side -> 'pod', 'plugin_configs', side -> 'plugin_configs', 'configs', side -> 'configs', 'version', null));
    end if;
    foreach bundle in array '{config_map,secret}'::text[] loop
        if spec #> array['pod', bundle, 'name'] is not null then
            outline := jsonb_set(outline, array['pod', bundle], spec #> array['pod', bundle] || '{"data": {}}');
        end if;
    end loop;
    return outline || jsonb_build_object(
        'plugin_configs', (select coalesce(jsonb_object_agg(id, '{}'::jsonb), '{}') from jsonb_object_keys(spec -> 'plugin_configs') id),
        'network', outline -> 'network' || jsonb_build_object(
            'http_rules', array(select rule || '{"annotations": {}}' from jsonb_array_elements(spec #> '{network,http_rules}') rule),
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

create function towline.drift_policy(service text, pool_policy text) returns text language plpgsql stable as $$
begin
    return coalesce((select drift from towline.services where id = service), pool_policy);
end $$;

-- The reasons to look at a service that no watch shows. `since` is in seconds since 1970.
create function towline.prompts_to_observe(pool_policy text, since float8) returns jsonb
language plpgsql stable set plan_cache_mode = force_generic_plan as $$
declare
    beginning timestamptz := coalesce(to_timestamp(since), now() - interval '10 s');
begin
    return jsonb_build_object(
        'now', extract(epoch from now()),
        'ended', array(select jsonb_build_array(service_id, max(finished_at))
                       from (select service_id, finished_at from towline.tasks where finished_at > beginning offset 0) ended
                       where service_id is not null group by service_id),
        'due', array(select service_id from towline.drifts where look_at <= now()
                     union select service_id from towline.drifts d
                     where differences is not null
                       and policy <> coalesce((select drift from towline.services where id = d.service_id), pool_policy)),
        'drifted', (select count(drift) from towline.drifts where differences is not null));
end $$;

-- Nothing is repaired before the present leader has compared SQL with the cluster.
create function towline.may_repair(service text) returns boolean language plpgsql as $$
begin
    return towline.is_trusted(service)
       and exists (select from towline.leaders, towline.continuity where role = 'mirror' and term = compared_in_term);
end $$;

-- Queues a `converge` if one is due, or says why none is. Repairs are counted for each subject, so that something new
-- is repaired at once, while one that keeps coming back waits 5, 15 and 45 s, and then for a person.
create function towline.consider_repair(inout drifted towline.drifts, subjects text[], obstacle text)
language plpgsql as $$
declare
    most_repairs constant integer := 4;
    done integer := (select min(coalesce((drifted.repairs ->> subject)::integer, 0)) from unnest(subjects) subject);
    due_at timestamptz := case when done > 0 then drifted.repaired_at + interval '5 s' * 3 ^ (done - 1) end;
    -- The inbox has no index of ids. A task that the ledger lacks after an hour has expired, or was lost.
    is_in_inbox boolean := drifted.repaired_at > now() - interval '1 hour'
                           and (select id from towline.tasks where id = drifted.repair_task) is null;
begin
    if obstacle is not null then
        drifted.drift := format('%s; not repaired, because %s', drifted.differences, obstacle);
    elsif is_in_inbox or towline.head_of_line(drifted.service_id) is not null or not towline.may_repair(drifted.service_id) then
        drifted.look_at := now() + interval '5 s';
    elsif done >= most_repairs then
        drifted.drift := format('%s; no longer repaired, because %s repairs did not last', drifted.differences, most_repairs);
    elsif due_at > now() then
        drifted.look_at := due_at;
    else
        drifted.repair_task := towline.enqueue('converge', jsonb_build_object('service_id', drifted.service_id));
        drifted.repaired_at := now();
        drifted.repairs := drifted.repairs || (
            select jsonb_object_agg(subject, coalesce((drifted.repairs ->> subject)::integer, 0) + 1) from unnest(subjects) subject);
    end if;
end $$;

-- Records what one look has drifted. Where that could not judge, the differences stay as they were.
create function towline.store_drift(seen jsonb, pool_policy text, out has_changed boolean, out is_repaired boolean)
language plpgsql as $$
declare
    memory constant interval := '1 day';
    service text := seen ->> 'service_id';
    is_judged boolean := (seen ->> 'is_judged')::boolean;
    earlier towline.drifts;
    later towline.drifts;
begin
    select * into earlier from towline.drifts where service_id = service;
    if earlier.service_id is null and seen ->> 'words' is null then
        has_changed := false;
        is_repaired := false;
        return;
    end if;

    later := earlier;
    later.service_id := service;
    later.policy := towline.drift_policy(service, pool_policy);
    later.look_at := null;
    if later.policy is distinct from earlier.policy or earlier.differences is null and earlier.repaired_at <= now() - memory then
        later.repairs := '{}';
    end if;
    if is_judged then
        later.differences := seen ->> 'words';
    end if;
    if is_judged or later.policy <> earlier.policy then
        later.drift := case when later.policy <> 'off' then later.differences end;
    end if;
    if later.differences is null then
        later.look_at := later.repaired_at + memory;
    elsif is_judged and later.policy = 'repair' then
        later := towline.consider_repair(later, array(select jsonb_array_elements_text(seen -> 'subjects')), seen ->> 'obstacle');
    end if;

    if later.differences is null and later.repairs = '{}' then
        delete from towline.drifts where service_id = service;
    elsif later is distinct from earlier then
        insert into towline.drifts values (later.*) on conflict (service_id) do update
        set policy = later.policy, differences = later.differences, drift = later.drift, repairs = later.repairs,
            repair_task = later.repair_task, repaired_at = later.repaired_at, look_at = later.look_at;
    end if;
    has_changed := later.drift is distinct from earlier.drift;
    is_repaired := later.repair_task is distinct from earlier.repair_task;
end $$;

-- Stores statuses and drift. It leaves out a service that a task has changed since its record was read, because the
-- store may have shown that task's writes already.
create function towline.observe(held bigint, pool_policy text, observations jsonb) returns jsonb language plpgsql as $$
declare
    seen jsonb;
    service text;
    stored record;
    outdated text[] := '{}';
    repaired text[] := '{}';
begin
    perform towline.lead_mirror(held);
    for seen in select jsonb_array_elements(observations) loop
        service := seen ->> 'service_id';
        if seen ->> 'stamp' is distinct from (select xmin::text from towline.service_states where service_id = service) then
            outdated := outdated || service;
            continue;
        end if;
        stored := towline.store_drift(seen, pool_policy);
        perform towline.publish_status(jsonb_populate_record(null::towline.observed_status, seen), stored.has_changed);
        if stored.is_repaired then
            repaired := repaired || service;
        end if;
    end loop;
    return jsonb_build_object('outdated', outdated, 'repaired', repaired);
end $$;
