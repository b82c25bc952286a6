-- Drift: how a service's objects differ from its release. Only the mirror's leader writes here.

-- These are no columns of towline.observed_status, because earlier functions build whole rows of that.
create table towline.drifts (
    service_id text collate "C" primary key,
    policy text not null,
    differences text,
    drift text,
    repairs jsonb not null default '{}',
    repair_task text,
    repaired_at timestamptz,
    look_at timestamptz
);
create index on towline.drifts (service_id) where differences is not null;
create index on towline.drifts (look_at) where look_at is not null;
do $$ begin perform towline.grant_as_on_tasks('towline.drifts'); end $$;
comment on table towline.drifts is 'The services that differ from their release, or were repaired in the last day.';
comment on column towline.drifts.policy is 'The setting that was in force at the last look.';
comment on column towline.drifts.differences is 'What differs, also under the setting off.';
comment on column towline.drifts.drift is 'What is shown: the differences, and why they are not repaired.';
comment on column towline.drifts.repairs is 'For each thing that has differed, how often it was repaired.';
comment on column towline.drifts.look_at is 'When the leader is to look again, though nothing may have changed.';

create or replace view towline.service_status as
    select s.id::text as service_id, coalesce(o.status, 'undeploy') as status, coalesce(o.replicas, 0) as replicas,
           coalesce(o.ready_replicas, 0) as ready_replicas, o.updated_at, d.drift
    from towline.services s
    left join towline.observed_status o on o.service_id = s.id
    left join towline.drifts d on d.service_id = s.id
    union all
    select o.service_id, status, replicas, ready_replicas, updated_at, d.drift
    from towline.observed_status o left join towline.drifts d on d.service_id = o.service_id
    where status <> 'undeploy' and not exists (select from towline.services where id = o.service_id);

create function towline.publish_status(seen towline.observed_status, has_new_drift boolean) returns void
language plpgsql set enable_seqscan = off set jit = off as $$
-- Stores a status, and puts an event into the outbox if it or the drift has changed.
declare
    previous text := coalesce((select status from towline.observed_status where service_id = seen.service_id), 'undeploy');
begin
    if seen.status = 'undeploy' then
        delete from towline.drifts where service_id = seen.service_id;
        delete from towline.observed_status where service_id = seen.service_id;
    else
        insert into towline.observed_status as o values (seen.service_id, seen.status, seen.replicas, seen.ready_replicas)
        on conflict (service_id) do update
        set status = excluded.status, replicas = excluded.replicas, ready_replicas = excluded.ready_replicas, updated_at = now()
        where (o.status, o.replicas, o.ready_replicas) <> (excluded.status, excluded.replicas, excluded.ready_replicas);
    end if;
    if seen.status <> previous or has_new_drift then
        insert into towline.outbox (routing_key, payload) values (
            concat_ws('.', 'status', seen.status, seen.service_id),
            jsonb_build_object(
                'type', 'status', 'service_id', seen.service_id, 'status', seen.status, 'previous', previous,
                'tenant_id', coalesce((select tenant_id::text from towline.services where id = seen.service_id),
                                      (select tenant_id from towline.service_states where service_id = seen.service_id)),
                'replicas', seen.replicas, 'ready_replicas', seen.ready_replicas,
                'drift', (select drift from towline.drifts where service_id = seen.service_id),
                'time', towline.rfc3339(clock_timestamp())));
    end if;
end $$;

create or replace function towline.store_status(seen towline.observed_status) returns void language plpgsql as $$
begin
    perform towline.publish_status(seen, has_new_drift => false);
end $$;

create function towline.service_records(services text[]) returns json
language plpgsql stable set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
-- What the mirror's leader must know of these services to judge their status and drift.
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
            'has_drift_row', (select true from towline.drifts where service_id = wanted.id) is not null)), '[]')
        from unnest(services) wanted (id)
        left join lateral (select xmin::text as stamp, * from towline.service_states where service_id = wanted.id limit 1) s on true
        left join lateral (select * from towline.observed_status where service_id = wanted.id limit 1) o on true);
end $$;

create function towline.outline_with_names(spec jsonb) returns jsonb language plpgsql immutable as $$
-- A release's outline, with all put back that its objects are named after.
declare
    outline jsonb := towline.release_outline(spec);
    bundle text;
begin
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

create function towline.latest_outlines(services text[], known_format integer)
returns table (service_id text, name text, outline jsonb)
language plpgsql stable set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
begin
    return query
    select s.service_id collate "default", r.number || ' ' || r.task_id,
           case when s.format <= known_format then towline.outline_with_names(r.spec) end
    from towline.service_states s,
         lateral (select * from towline.releases r where r.service_id = s.service_id and r.number = s.release limit 1) r
    where s.service_id = any(services);
end $$;

create function towline.drift_policy(service text, pool_policy text) returns text
language plpgsql stable set enable_seqscan = off set jit = off as $$
begin
    return coalesce((select drift from towline.services where id = service), pool_policy);
end $$;

create function towline.prompts_to_observe(pool_policy text, since float8) returns jsonb
language plpgsql stable set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
-- The reasons to look at a service that no watch shows. `since` is in seconds since 1970.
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

create function towline.may_repair(service text) returns boolean language sql stable as $$
    -- Whether the service's release is to be trusted enough to bring it back unasked.
    select true;
$$;

create function towline.consider_repair(inout drifted towline.drifts, subjects text[], obstacle text)
language plpgsql set enable_seqscan = off set jit = off as $$
-- Queues a `converge` if one is due, or says why none is. Repairs are counted for each subject, so that something new
-- is repaired at once, while one that keeps coming back waits 5, 15 and 45 s, and then for a person.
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

create function towline.store_drift(seen jsonb, pool_policy text, out has_changed boolean, out is_repaired boolean)
language plpgsql set enable_seqscan = off set jit = off as $$
-- Records what one look has drifted. Where that could not judge, the differences stay as they were.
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

create function towline.observe(held bigint, pool_policy text, observations jsonb) returns jsonb
language plpgsql set enable_seqscan = off set jit = off as $$
-- Stores statuses and drift. It leaves out a service that a task has changed since its record was read, because the
-- store may have shown that task's writes already.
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
