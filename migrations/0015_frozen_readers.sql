-- Workers refuse keys that they don't know in a definition. These readers used to return whole rows,
-- so one new column would have broken every older worker. They now name each column, and return
-- exactly what they did before.

create or replace function towline.definition(service text) returns jsonb
language plpgsql stable set enable_seqscan = off set jit = off as $$
-- A service in the shape of a definition file, from one snapshot.
-- Older workers refuse unknown keys, so a new column must not be added here.
begin
return (select jsonb_build_object(
    'id', s.id, 'name', s.name, 'kind', s.kind, 'image', s.image, 'version', s.version,
    'command', s.command, 'args', s.args, 'replicas', s.replicas, 'cpu', s.cpu, 'memory', s.memory,
    'strategy', s.strategy, 'timeout_seconds', s.timeout_seconds, 'grace_seconds', s.grace_seconds,
    'min_ready_seconds', s.min_ready_seconds, 'run_as_user', s.run_as_user, 'fs_group', s.fs_group, 'expand', s.expand,
    'depends_on', array(select depends_on::text from towline.dependencies where service_id = s.id order by 1),
    'ports', array(
        select jsonb_build_object('port', port, 'protocol', protocol, 'inner', is_inner, 'outer', is_outer, 'alias', alias)
        from towline.ports where service_id = s.id order by port, transport),
    'env', array(
        select jsonb_build_object('name', name, 'value', value, 'scope', scope, 'secret', secret)
        from towline.env where service_id = s.id order by name),
    'config_files', array(
        select jsonb_build_object('path', path, 'content', content, 'secret', secret, 'executable', executable)
        from towline.config_files where service_id = s.id order by path),
    'volumes', array(
        select jsonb_build_object('name', name, 'path', path, 'type', type, 'size', size, 'storage_class', storage_class)
        from towline.volumes where service_id = s.id order by name),
    'probes', (
        select coalesce(jsonb_object_agg(kind, jsonb_build_object(
            'http', http, 'tcp', tcp, 'command', command, 'port', port,
            'initial_delay', initial_delay, 'period', period, 'timeout', timeout,
            'failure_threshold', failure_threshold, 'success_threshold', success_threshold)), '{}')
        from towline.probes where service_id = s.id),
    'node_selector', (select coalesce(jsonb_object_agg(key, value), '{}') from towline.node_selectors where service_id = s.id),
    'tolerations', array(
        select jsonb_build_object('key', key, 'value', value, 'effect', effect)
        from towline.tolerations where service_id = s.id order by key, value, effect),
    'autoscale', (
        select jsonb_build_object('min', min, 'max', max, 'cpu_percent', cpu_percent, 'memory_percent', memory_percent)
        from towline.autoscaling where service_id = s.id),
    'http_rules', array(
        select jsonb_build_object('domain', domain, 'path', path, 'port', port, 'certificate', certificate_id,
                                  'redirect_https', redirect_https, 'annotations', annotations)
        from towline.http_rules where service_id = s.id order by domain, path),
    'tcp_rules', array(
        select jsonb_build_object('port', port, 'protocol', protocol, 'type', type, 'node_port', node_port)
        from towline.tcp_rules where service_id = s.id order by port, protocol),
    'plugins', array(
        select jsonb_build_object(
            'id', p.id, 'kind', p.kind, 'image', p.image, 'command', p.command, 'args', p.args,
            'cpu', p.cpu, 'memory', p.memory, 'config', p.config,
            'env', array(
                select jsonb_build_object('name', name, 'value', value, 'secret', secret)
                from towline.plugin_env where service_id = s.id and plugin_id = p.id order by name))
        from towline.plugins p where service_id = s.id order by position, id),
    'endpoints', array(
        select jsonb_build_object('address', address, 'port', port)
        from towline.endpoints where service_id = s.id order by address, port))
from towline.services s where s.id = service);
end $$;

create or replace function towline.snapshot(service text) returns json
language plpgsql stable set enable_seqscan = off set jit = off as $$
-- What workers from before towline.read_service() read of a service. They refuse unknown keys.
-- Tenants are compared in ways that no index serves, or a plan could walk all of a tenant's rows.
begin
return json_build_object(
    'salt', (select salt from towline.pool),
    'defined', (
        select json_build_object(
            'tenant', (
                select jsonb_build_object('id', t.id, 'namespace', t.namespace)
                from towline.tenants t where t.id = s.tenant_id),
            'service', towline.definition(s.id),
            'dependencies', array(
                select towline.definition(d.depends_on) from towline.dependencies d
                where d.service_id = s.id and (select tenant_id from towline.services where id = d.depends_on) = s.tenant_id
                order by d.depends_on),
            'certificates', array(
                select jsonb_build_object('id', c.id, 'certificate', c.certificate, 'private_key', c.private_key)
                from towline.certificates c
                where c.id = any(array(select certificate_id::text from towline.http_rules where service_id = s.id))
                  and c.tenant_id is not distinct from s.tenant_id
                order by c.id))
        from towline.services s where s.id = service),
    'state', (
        select json_build_object(
            'open', s.open, 'collected', s.collected, 'tenant_id', s.tenant_id, 'writes', s.writes,
            'current', (select json_build_object('number', number, 'good', good, 'release', spec)
                        from towline.releases where service_id = s.service_id and number = s.release))
        from towline.service_states s where s.service_id = service),
    'dependants', (
        select coalesce(jsonb_object_agg(d.service_id, r.spec #> array['pod', 'spec', 'imports', service]), '{}')
        from towline.dependencies d
        join towline.service_states s on s.service_id = d.service_id and s.open
        join towline.releases r on r.service_id = s.service_id and r.number = s.release and r.revision is not null
        where d.depends_on = service));
end $$;

create or replace function towline.definition_parts(service text, parts text[]) returns jsonb
language plpgsql stable set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
-- A service in the shape of a definition file. Its own row and its autoscaling rule are always
-- there. The parts are `pod`, `network`, `plugin_configs` and `exports`; all else is null.
-- Older workers refuse unknown keys, so a new column may appear only where it is set, and
-- towline.definition_format() must then keep those workers from the service.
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
    'autoscale', (
        select jsonb_build_object('min', min, 'max', max, 'cpu_percent', cpu_percent, 'memory_percent', memory_percent)
        from towline.autoscaling where service_id = s.id),

    'version', case when pod then s.version end,
    'command', case when pod then s.command end,
    'args', case when pod then s.args end,
    'depends_on', case when pod then array(select depends_on::text from towline.dependencies where service_id = s.id order by 1) end,
    'config_files', case when pod then array(
        select jsonb_build_object('path', path, 'content', content, 'secret', secret, 'executable', executable)
        from towline.config_files where service_id = s.id order by path) end,
    'volumes', case when pod then array(
        select jsonb_build_object('name', name, 'path', path, 'type', type, 'size', size, 'storage_class', storage_class)
        from towline.volumes where service_id = s.id order by name) end,
    'node_selector', case when pod then (select jsonb_object_agg(key, value) from towline.node_selectors where service_id = s.id) end,
    'tolerations', case when pod then array(
        select jsonb_build_object('key', key, 'value', value, 'effect', effect)
        from towline.tolerations where service_id = s.id order by key, value, effect) end,
    'env', case
        when pod then array(
            select jsonb_build_object('name', name, 'value', value, 'scope', scope, 'secret', secret)
            from towline.env where service_id = s.id order by name)
        when exports then array(
            select jsonb_build_object('name', name, 'value', value, 'scope', scope, 'secret', secret)
            from towline.exported_env(s.id) order by name) end,
    'plugins', case
        when pod then array(
            select jsonb_build_object(
                'id', p.id, 'kind', p.kind, 'image', p.image, 'command', p.command, 'args', p.args,
                'cpu', p.cpu, 'memory', p.memory, 'config', p.config,
                'env', array(
                    select jsonb_build_object('name', name, 'value', value, 'secret', secret)
                    from towline.plugin_env where service_id = s.id and plugin_id = p.id order by name))
            from towline.plugins p where service_id = s.id order by position, id)
        when plugin_configs then array(
            select jsonb_build_object('id', id, 'image', image, 'config', config)
            from towline.plugins where service_id = s.id order by position, id) end,

    'ports', case when network or exports then array(
        select jsonb_build_object('port', port, 'protocol', protocol, 'inner', is_inner, 'outer', is_outer, 'alias', alias)
        from towline.ports where service_id = s.id order by port, transport) end,
    'endpoints', case when network or exports then array(
        select jsonb_build_object('address', address, 'port', port)
        from towline.endpoints where service_id = s.id order by address, port) end,
    'probes', case when network then (
        select jsonb_object_agg(kind, jsonb_build_object(
            'http', http, 'tcp', tcp, 'command', command, 'port', port,
            'initial_delay', initial_delay, 'period', period, 'timeout', timeout,
            'failure_threshold', failure_threshold, 'success_threshold', success_threshold))
        from towline.probes where service_id = s.id) end,
    'http_rules', case when network then array(
        select jsonb_build_object('domain', domain, 'path', path, 'port', port, 'certificate', certificate_id,
                                  'redirect_https', redirect_https, 'annotations', annotations)
        from towline.http_rules where service_id = s.id order by domain, path) end,
    'tcp_rules', case when network then array(
        select jsonb_build_object('port', port, 'protocol', protocol, 'type', type, 'node_port', node_port)
        from towline.tcp_rules where service_id = s.id order by port, protocol) end)
from towline.services s where s.id = service);
end $$;

create or replace function towline.read_definition(service text, parts text[], most_bytes integer, out definition json, out fault json)
language plpgsql stable set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
-- Those parts of a definition, with all that they refer to, or else why they can't be read.
-- Tenants are compared in ways that no index serves, or a plan could walk all of a tenant's rows.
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
        'tenant', (
            select jsonb_build_object('id', t.id, 'namespace', t.namespace)
            from towline.tenants t where t.id = s.tenant_id),
        'service', towline.definition_parts(s.id, parts),
        'dependencies', array(
            select towline.definition_parts(d.depends_on, '{exports}') from towline.dependencies d
            where 'pod' = any(parts) and d.service_id = s.id
              and (select tenant_id from towline.services where id = d.depends_on) = s.tenant_id
            order by d.depends_on),
        'certificates', array(
            select jsonb_build_object('id', c.id, 'certificate', c.certificate, 'private_key', c.private_key)
            from towline.certificates c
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
