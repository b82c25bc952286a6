-- What a task reads of its service: only the parts that it takes, and never more than fits a worker.

-- The variables that a service exports, and those that they name. A sealed one may name any.
create function towline.exported_env(service text) returns setof towline.env language plpgsql stable as $$
declare
    names text[];
begin
    with recursive needed (name) as (
        select e.name::text from towline.env e where e.service_id = service and e.scope <> 'inner'
        union
        select reference[1] from needed, regexp_matches(
            coalesce((select e.value from towline.env e where e.service_id = service and e.name = needed.name),
                     (select a.value from towline.services s join towline.app_env a using (tenant_id, app)
                      where s.id = service and a.name = needed.name)) collate "C",
            '\$\{([A-Za-z0-9_.-]+)', 'g') reference)
    select array(select name from needed) into names;
    if exists (select from towline.env_of(service) e where e.name = any(names) and e.sealed) then
        return query select * from towline.env_of(service);
    else
        return query select * from towline.env_of(service) e where e.name = any(names);
    end if;
end $$;

-- Each service in the shape of a definition file. The parts are `pod`, `network`, `plugin_configs` and `exports`, and
-- what they don't name is left out. Rows are read whole, less the columns that only place them, so a new column needs
-- no change here. Naming `towline.env` has PostgreSQL parse the statement anew once that table has a new column, which
-- it doesn't do for a function that only returns such rows.
create function towline.definition_parts(services text[], parts text[]) returns table (service text, definition jsonb)
language plpgsql stable strict set plan_cache_mode = force_generic_plan as $$
declare
    pod boolean := 'pod' = any(parts);
    network boolean := 'network' = any(parts);
    exports boolean := 'exports' = any(parts);
    plugin_configs boolean := 'plugin_configs' = any(parts);
begin
return query select s.id::text, jsonb_strip_nulls(case
    when pod then to_jsonb(s) - 'tenant_id'
    -- A mistake in any other column must not fail a task that leaves the pod as it is.
    else jsonb_build_object(
        'id', s.id, 'name', s.name, 'kind', s.kind, 'image', s.image, 'replicas', s.replicas, 'cpu', s.cpu,
        'memory', s.memory, 'cpu_request', s.cpu_request, 'memory_request', s.memory_request, 'strategy', s.strategy,
        'timeout_seconds', s.timeout_seconds, 'grace_seconds', s.grace_seconds,
        'min_ready_seconds', s.min_ready_seconds, 'run_as_user', s.run_as_user, 'fs_group', s.fs_group,
        'expand', s.expand, 'version', s.version) end)
|| jsonb_build_object(
    'autoscale', (select to_jsonb(a) - 'service_id' from towline.autoscaling a where service_id = s.id),

    'depends_on', case when pod then array(
        select depends_on::text from towline.dependencies where service_id = s.id order by 1) end,
    'config_files', case when pod then array(
        select jsonb_strip_nulls(to_jsonb(f) - 'service_id')
        from towline.config_files f where service_id = s.id order by path) end,
    'volumes', case when pod then array(
        select jsonb_strip_nulls(to_jsonb(v) - 'service_id')
        from towline.volumes v where service_id = s.id order by name) end,
    'node_selector', case when pod then (
        select jsonb_object_agg(key, value) from towline.node_selectors where service_id = s.id) end,
    'tolerations', case when pod then array(
        select to_jsonb(t) - 'service_id'
        from towline.tolerations t where service_id = s.id order by key, value, effect) end,
    'env', case
        when pod then array(
            select jsonb_strip_nulls(to_jsonb(e) - 'service_id') from towline.env_of(s.id) e
            where 'towline.env'::regclass is not null order by name, scope)
        when exports then array(
            select jsonb_strip_nulls(to_jsonb(e) - 'service_id') from towline.exported_env(s.id) e
            order by name, scope) end,
    'plugins', case
        when pod then array(
            select to_jsonb(p) - '{service_id,position}'::text[] || jsonb_build_object('env', array(
                select jsonb_strip_nulls(to_jsonb(e) - '{service_id,plugin_id}'::text[])
                from towline.plugin_env e where service_id = s.id and plugin_id = p.id order by name))
            from towline.plugins p where service_id = s.id order by position, id)
        when plugin_configs then array(
            select jsonb_build_object('id', id, 'image', image, 'config', config)
            from towline.plugins where service_id = s.id order by position, id) end,

    'ports', case when network or exports then array(
        select jsonb_strip_nulls(to_jsonb(p) - '{service_id,transport,is_inner,is_outer}'::text[])
               || jsonb_build_object('inner', is_inner, 'outer', is_outer)
        from towline.ports p where service_id = s.id order by port, transport) end,
    'endpoints', case when network or exports then array(
        select to_jsonb(e) - 'service_id' from towline.endpoints e where service_id = s.id order by address, port) end,
    'probes', case when network then (
        select jsonb_object_agg(kind, jsonb_strip_nulls(to_jsonb(p) - '{service_id,kind}'::text[]))
        from towline.probes p where service_id = s.id) end,
    'http_rules', case when network then array(
        select to_jsonb(r) - '{service_id,transport,certificate_id}'::text[]
               || jsonb_build_object('certificate', certificate_id)
        from towline.http_rules r where service_id = s.id order by domain, path) end,
    'tcp_rules', case when network then array(
        select to_jsonb(r) - 'service_id' from towline.tcp_rules r where service_id = s.id order by port, protocol) end)
from towline.services s where s.id = any(services);
end $$;

-- Those parts of each definition, with all that they refer to, or else why they can't be read. Tenants are compared in
-- ways that no index serves, or a plan could walk all of a tenant's rows.
create function towline.read_definitions(services text[], parts text[], most_bytes integer)
returns table (service text, definition json, fault json)
language plpgsql stable strict set plan_cache_mode = force_generic_plan as $$
declare
    too_large constant json := towline.mistake('service', format(
        'with its certificates and what its dependencies export it has over %s MiB, the most that is read',
        most_bytes >> 20));
begin
    return query
    -- These checks spare both sides from building what would be refused anyway. PostgreSQL prints
    -- a config with spaces, so the exact limit on its size is left to the worker.
    with checked as materialized (
        select s.id::text, s.tenant_id, case
            when 'pod' = any(parts) and most_bytes <
                (select coalesce(sum(octet_length(value)), 0) from towline.env_of(s.id))
                + (select coalesce(sum(octet_length(content)), 0) from towline.config_files where service_id = s.id)
            then too_large
            when 'plugin_configs' = any(parts) then (
                select case when bool_or(huge) then towline.mistake(
                                'plugins', format('the config of %s has a number that is out of range',
                                                  min(id) filter (where huge)))
                            when sum(bytes) > 2000000 then towline.mistake(
                                'plugins', 'together their configs have over 1000000 bytes, the most that fits') end
                from (select id::text, towline.has_number_out_of_range(config) as huge,
                             case when not towline.has_number_out_of_range(config)
                                 then octet_length(config::text) end as bytes
                      from towline.plugins where service_id = s.id) configs) end as mistake
        from towline.services s where s.id = any(services)),
    built as materialized (
        select s.id, json_build_object(
            'tenant', (
                select jsonb_strip_nulls(jsonb_build_object(
                    'id', t.id, 'namespace', t.namespace, 'pod_security', t.pod_security))
                from towline.tenants t where t.id = s.tenant_id),
            'service', own.definition,
            'dependencies', array(
                select exporter.definition from towline.definition_parts((
                    select array_agg(d.depends_on::text) from towline.dependencies d
                    where 'pod' = any(parts) and d.service_id = s.id
                      and (select tenant_id from towline.services where id = d.depends_on) = s.tenant_id),
                    '{exports}') exporter
                order by exporter.service collate "C"),
            'volume_owners', array(
                select jsonb_build_object('id', o.id, 'name', o.name, 'kind', o.kind, 'shared', array(
                    select name::text from towline.volumes
                    where service_id = o.id and type = 'shared' and claim is null and "from" is null order by 1))
                from towline.services o
                where 'pod' = any(parts)
                  and o.id = any(array(select "from"::text from towline.volumes where service_id = s.id))
                  and o.tenant_id is not distinct from s.tenant_id
                order by o.id),
            'certificates', array(
                select to_jsonb(c) - 'tenant_id' from towline.certificates c
                where 'network' = any(parts)
                  and c.id = any(array(select certificate_id::text from towline.http_rules where service_id = s.id))
                  and c.tenant_id is not distinct from s.tenant_id
                order by c.id)) as whole
        from towline.definition_parts((select array_agg(id) from checked where mistake is null), parts) own
        join checked s on s.id = own.service)
    select id, case when fits then whole end, case when not fits then too_large end
    from built, lateral (select octet_length(whole::text) <= most_bytes) size (fits)
    union all
    select id, null, mistake from checked where mistake is not null;
exception when program_limit_exceeded or out_of_memory or internal_error then
    -- Only reading each alone shows whose fault it is.
    if cardinality(services) > 1 then
        raise;
    end if;
    return query select services[1], null::json,
        towline.mistake('service', 'it is too large, or nested too deep, to be read');
end $$;

-- A release without its configs, variables, routes, template and secrets. That is enough to tell what a closed service
-- keeps, and how long its pods take to go.
create function towline.release_outline(spec jsonb) returns jsonb language sql immutable
return spec - '{sealed,canary}'::text[] || jsonb_build_object(
    'plugin_configs', '{}'::jsonb, 'configs', '{}'::jsonb, 'version', null,
    'network', spec -> 'network' || '{"http_rules": [], "certificates": []}',
    'pod', nullif(spec -> 'pod', 'null') || '{"secret": null, "template": {}, "config_map": null, "formulas": {}}'
        || jsonb_build_object(
            'spec', spec #> '{pod,spec}' || '{"files": [], "configs": {}, "plugins": []}' || jsonb_build_object(
                'main', spec #> '{pod,spec,main}' || '{"env": {}, "args": [], "command": []}')));

-- All that a task needs to know about each of the services, from one snapshot, in their order, and whether they exist
-- or not. Without `parts` it has no definition. It is json, because jsonb would encode the release again at each level.
create function towline.read_services(services text[], parts text[], whole_release boolean, most_bytes integer)
returns table (service text, snapshot json) language plpgsql stable set plan_cache_mode = force_generic_plan as $$
begin
    return query
    with wanted as materialized (
             select id, place, own.* from unnest(services) with ordinality listed (id, place) left join lateral (
                 select tenant_id::text as defined_for,
                        strategy is null and coalesce(canary, '[]') = '[]' as leaves_strategy_open
                 from towline.services s where s.id = listed.id limit 1) own on true),
         policies as materialized (
             select defined_for, towline.policy_state(defined_for) as policy from wanted group by defined_for)
    select wanted.id, json_build_object(
        'salt', (select salt from towline.pool),
        'defined_for', wanted.defined_for,
        'leaves_strategy_open', wanted.leaves_strategy_open is true,
        'namespace', coalesce(state.namespace, towline.namespace_of(wanted.id)),
        'policy', (select policy from policies where policies.defined_for = wanted.defined_for),
        'is_orphan', state.release is null and state.doubted_after is not null,
        'runs_elsewhere', case when (select exists (select from towline.strays))
                               then towline.runs_elsewhere(wanted.id) end,
        'definition', defined.definition,
        'fault', defined.fault,
        'mark', (select towline.as_queued(mark) from towline.definition_marks mark
                 where 'pod' = any(parts) and service_id = wanted.id),
        'state', case when state.service_id is not null then json_build_object(
            'open', state.open, 'collected', state.collected, 'resumes', state.resumes, 'writes', state.writes,
            'tenant_id', state.tenant_id, 'namespace', state.namespace, 'withdrawn', state.withdrawn,
            'sound_paths', state.sound_paths,
            'candidate', case when state.candidate is not null then (
                select json_build_object('purpose', state.candidate,
                                         'stable', json_build_object('number', number, 'good', good, 'release', spec))
                from towline.releases where service_id = wanted.id and number = state.stable) end,
            'current', (select json_build_object(
                            'number', number, 'good', good,
                            'release', case when whole_release or state.candidate is not null then spec
                                            else towline.release_outline(spec) end)
                        from towline.releases where service_id = wanted.id and number = state.release)) end,
        'dependants', (
            select coalesce(jsonb_object_agg(d.service_id, released.imported), '{}')
            from towline.dependencies d, lateral (
                select r.spec #> array['pod', 'spec', 'imports', wanted.id] as imported from towline.releases r
                where r.service_id = d.service_id and r.revision is not null
                  and r.number = (select release from towline.service_states where service_id = d.service_id and open)
                limit 1) released
            where 'exports' = any(parts) and d.depends_on = wanted.id))
    from wanted
    left join towline.read_definitions(services, parts, most_bytes) defined on defined.service = wanted.id
    left join lateral (select * from towline.service_states where service_id = wanted.id limit 1) state on true
    order by wanted.place;
end $$;
