-- What a task reads of its service: only the parts that it takes, and never more than fits a worker.

-- Printing one such number takes up to 131 kB, so it is looked for before the JSON becomes text.
create function towline.has_number_out_of_range(document jsonb) returns boolean language sql immutable
    return document @? 'strict $.** ? (@.type() == "number" && (@.abs() > 1e309 || @ != 0 && @.abs() < 1e-400))';

-- The variables that a service's dependants get, and those that they are expanded from.
create function towline.exported_env(service text) returns setof towline.env
language plpgsql stable set enable_seqscan = off set jit = off as $$
begin
    return query
    with recursive needed (name) as (
        select e.name::text from towline.env e where e.service_id = service and e.scope <> 'inner'
        union
        select reference[1] from needed, regexp_matches(
            (select e.value from towline.env e where e.service_id = service and e.name = needed.name) collate "C",
            '\$\{([A-Za-z0-9_.-]+)', 'g') reference)
    select * from towline.env e where e.service_id = service and e.name = any(array(select name from needed)::text[]);
end $$;

-- A service in the shape of a definition file. Its own row and its autoscaling rule are always
-- there. The parts are `pod`, `network`, `plugin_configs` and `exports`; all else is null.
create function towline.definition_parts(service text, parts text[]) returns jsonb
language plpgsql stable set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    pod boolean := 'pod' = any(parts);
    network boolean := 'network' = any(parts);
    exports boolean := 'exports' = any(parts);
    plugin_configs boolean := 'plugin_configs' = any(parts);
begin
return (select jsonb_build_object(
    'id', s.id, 'name', s.name, 'kind', s.kind, 'image', s.image, 'replicas', s.replicas, 'cpu', s.cpu, 'memory', s.memory,
    'strategy', s.strategy, 'timeout_seconds', s.timeout_seconds, 'grace_seconds', s.grace_seconds,
    'min_ready_seconds', s.min_ready_seconds, 'run_as_user', s.run_as_user, 'fs_group', s.fs_group, 'expand', s.expand,
    'autoscale', (select to_jsonb(x) - 'service_id' from towline.autoscaling x where service_id = s.id),

    'version', case when pod then s.version end,
    'command', case when pod then s.command end,
    'args', case when pod then s.args end,
    'depends_on', case when pod then array(select depends_on::text from towline.dependencies where service_id = s.id order by 1) end,
    'config_files', case when pod then
        array(select to_jsonb(x) - 'service_id' from towline.config_files x where service_id = s.id order by path) end,
    'volumes', case when pod then array(select to_jsonb(x) - 'service_id' from towline.volumes x where service_id = s.id order by name) end,
    'node_selector', case when pod then (select jsonb_object_agg(key, value) from towline.node_selectors where service_id = s.id) end,
    'tolerations', case when pod then
        array(select to_jsonb(x) - 'service_id' from towline.tolerations x where service_id = s.id order by key, value, effect) end,
    'env', case
        when pod then array(select to_jsonb(x) - 'service_id' from towline.env x where service_id = s.id order by name)
        when exports then array(select to_jsonb(x) - 'service_id' from towline.exported_env(s.id) x order by name) end,
    'plugins', case
        when pod then array(
            select to_jsonb(p) - 'service_id' - 'position' || jsonb_build_object('env', array(
                select to_jsonb(x) - 'service_id' - 'plugin_id' from towline.plugin_env x
                where service_id = s.id and plugin_id = p.id order by name))
            from towline.plugins p where service_id = s.id order by position, id)
        when plugin_configs then array(
            select jsonb_build_object('id', id, 'image', image, 'config', config)
            from towline.plugins where service_id = s.id order by position, id) end,

    'ports', case when network or exports then array(
        select jsonb_build_object('port', port, 'protocol', protocol, 'inner', is_inner, 'outer', is_outer, 'alias', alias)
        from towline.ports where service_id = s.id order by port, transport) end,
    'endpoints', case when network or exports then
        array(select to_jsonb(x) - 'service_id' from towline.endpoints x where service_id = s.id order by address, port) end,
    'probes', case when network then
        (select jsonb_object_agg(kind, to_jsonb(x) - 'service_id' - 'kind') from towline.probes x where service_id = s.id) end,
    'http_rules', case when network then array(
        select jsonb_build_object('domain', domain, 'path', path, 'port', port, 'certificate', certificate_id,
                                  'redirect_https', redirect_https, 'annotations', annotations)
        from towline.http_rules where service_id = s.id order by domain, path) end,
    'tcp_rules', case when network then
        array(select to_jsonb(x) - 'service_id' from towline.tcp_rules x where service_id = s.id order by port, protocol) end)
from towline.services s where s.id = service);
end $$;

create function towline.mistake(field text, reason text) returns json language sql stable
    return json_build_object('field', field, 'reason', reason);

-- Those parts of a definition, with all that they refer to, or else why they can't be read.
-- Tenants are compared in ways that no index serves, or a plan could walk all of a tenant's rows.
create function towline.read_definition(service text, parts text[], most_bytes integer, out definition json, out fault json)
language plpgsql stable set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    too_large constant json := towline.mistake('service', format(
        'with its certificates and what its dependencies export it has over %s MiB, the most that is read', most_bytes >> 20));
begin
    -- These checks spare both sides from building what would be refused anyway. PostgreSQL prints
    -- a config with spaces, so the exact limit on its size is left to the worker.
    if 'plugin_configs' = any(parts) then
        select case when bool_or(huge) then towline.mistake(
                        'plugins', format('the config of %s has a number that is out of range', min(id) filter (where huge)))
                    when sum(bytes) > 2000000 then towline.mistake(
                        'plugins', 'together their configs have over 1000000 bytes, the most that fits') end
        into fault from (
            select id::text, towline.has_number_out_of_range(config) as huge,
                   case when not towline.has_number_out_of_range(config) then octet_length(config::text) end as bytes
            from towline.plugins where service_id = service) configs;
    end if;
    if 'pod' = any(parts) and most_bytes <
        (select coalesce(sum(octet_length(value)), 0) from towline.env where service_id = service)
        + (select coalesce(sum(octet_length(content)), 0) from towline.config_files where service_id = service)
    then
        fault := too_large;
    end if;
    if fault is not null then
        return;
    end if;

    select json_build_object(
        'tenant', (select to_jsonb(t) from towline.tenants t where t.id = s.tenant_id),
        'service', towline.definition_parts(s.id, parts),
        'dependencies', array(
            select towline.definition_parts(d.depends_on, '{exports}') from towline.dependencies d
            where 'pod' = any(parts) and d.service_id = s.id
              and (select tenant_id from towline.services where id = d.depends_on) = s.tenant_id
            order by d.depends_on),
        'certificates', array(
            select to_jsonb(c) - 'tenant_id' from towline.certificates c
            where 'network' = any(parts)
              and c.id = any(array(select certificate_id::text from towline.http_rules where service_id = s.id))
              and c.tenant_id is not distinct from s.tenant_id
            order by c.id))
    into definition from towline.services s where s.id = service;
    if octet_length(definition::text) > most_bytes then
        definition := null;
        fault := too_large;
    end if;
exception when program_limit_exceeded or out_of_memory or internal_error then
    definition := null;
    fault := towline.mistake('service', 'it is too large, or nested too deep, to be read');
end $$;

-- A release without its configs, variables, certificates and template. That is enough to tell what
-- a closed service keeps, and how long its pods take to go.
create function towline.release_outline(spec jsonb) returns jsonb language sql immutable return spec || jsonb_build_object(
    'plugin_configs', '{}'::jsonb, 'configs', '{}'::jsonb, 'version', null,
    'network', (spec -> 'network') || '{"certificates": [], "http_rules": []}',
    'pod', nullif(spec -> 'pod', 'null') || '{"template": {}, "config_map": null, "secret": null}' || jsonb_build_object(
        'spec', (spec #> '{pod,spec}') || '{"files": [], "plugins": [], "configs": {}}' || jsonb_build_object(
            'main', (spec #> '{pod,spec,main}') || '{"env": {}, "command": [], "args": []}')));

-- What a task needs to know about a service, from one snapshot. With null for `parts` it reads no
-- definition. It is json, because jsonb would encode the release again at each level.
create function towline.read_service(service text, parts text[], whole_release boolean, most_bytes integer) returns json
language plpgsql stable set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    definition json;
    fault json;
begin
    if parts is not null then
        select * into definition, fault from towline.read_definition(service, parts, most_bytes);
    end if;
    return json_build_object(
        'salt', (select salt from towline.pool),
        'defined_for', (select tenant_id from towline.services where id = service),
        'namespace', towline.namespace_of(service),
        'definition', definition,
        'fault', fault,
        'state', (
            select json_build_object(
                'open', s.open, 'collected', s.collected, 'writes', s.writes,
                'tenant_id', s.tenant_id, 'namespace', s.namespace,
                'current', (select json_build_object('number', number, 'good', good, 'release',
                                                     case when whole_release then spec else towline.release_outline(spec) end)
                            from towline.releases where service_id = s.service_id and number = s.release))
            from towline.service_states s where s.service_id = service),
        'dependants', (
            select coalesce(jsonb_object_agg(d.service_id, released.imported), '{}')
            from towline.dependencies d, lateral (
                select r.spec #> array['pod', 'spec', 'imports', service] as imported from towline.releases r
                where r.service_id = d.service_id and r.revision is not null
                  and r.number = (select release from towline.service_states where service_id = d.service_id and open)
                limit 1) released
            where 'exports' = any(parts) and d.depends_on = service));
end $$;
