-- A definition is spread over many tables, and opening them costs more than reading a service's rows. So the readers take
-- several services at once.

drop function towline.read_service, towline.read_definition, towline.definition_parts;

create function towline.definition_parts(services text[], parts text[]) returns table (service text, definition jsonb)
language plpgsql stable strict set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
-- Each service in the shape of a definition file. Its own row and its autoscaling rule are always
-- there. The parts are `pod`, `network`, `plugin_configs` and `exports`; all else is null.
-- Older workers refuse unknown keys, so a new column may appear only where it is set, and
-- towline.definition_format() must then keep those workers from the service.
declare
    pod boolean := 'pod' = any(parts);
    network boolean := 'network' = any(parts);
    exports boolean := 'exports' = any(parts);
    plugin_configs boolean := 'plugin_configs' = any(parts);
begin
return query select s.id::text, jsonb_build_object(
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
        select jsonb_strip_nulls(jsonb_build_object(
            'path', path, 'content', content, 'secret', secret, 'executable', executable,
            'expand', expand, 'sealed', nullif(sealed, false), 'mode', mode, 'base64', nullif(base64, false)))
        from towline.config_files where service_id = s.id order by path) end,
    'volumes', case when pod then array(
        select jsonb_strip_nulls(jsonb_build_object(
            'name', name, 'path', path, 'type', type, 'size', size, 'storage_class', storage_class, 'claim', claim))
        from towline.volumes where service_id = s.id order by name) end,
    'node_selector', case when pod then (select jsonb_object_agg(key, value) from towline.node_selectors where service_id = s.id) end,
    'tolerations', case when pod then array(
        select jsonb_build_object('key', key, 'value', value, 'effect', effect)
        from towline.tolerations where service_id = s.id order by key, value, effect) end,
    'env', case
        when pod then array(
            select jsonb_strip_nulls(jsonb_build_object(
                'name', name, 'value', value, 'scope', scope, 'secret', secret,
                'expand', expand, 'sealed', nullif(sealed, false), 'from_secret', from_secret))
            from towline.env where service_id = s.id order by name)
        when exports then array(
            select jsonb_strip_nulls(jsonb_build_object(
                'name', name, 'value', value, 'scope', scope, 'secret', secret,
                'expand', expand, 'sealed', nullif(sealed, false), 'from_secret', from_secret))
            from towline.exported_env(s.id) order by name) end,
    'plugins', case
        when pod then array(
            select jsonb_build_object(
                'id', p.id, 'kind', p.kind, 'image', p.image, 'command', p.command, 'args', p.args,
                'cpu', p.cpu, 'memory', p.memory, 'config', p.config,
                'env', array(
                    select jsonb_strip_nulls(jsonb_build_object(
                        'name', name, 'value', value, 'secret', secret,
                        'expand', expand, 'sealed', nullif(sealed, false), 'from_secret', from_secret))
                    from towline.plugin_env where service_id = s.id and plugin_id = p.id order by name))
            from towline.plugins p where service_id = s.id order by position, id)
        when plugin_configs then array(
            select jsonb_build_object('id', id, 'image', image, 'config', config)
            from towline.plugins where service_id = s.id order by position, id) end,

    'ports', case when network or exports then array(
        select jsonb_strip_nulls(jsonb_build_object(
            'port', port, 'protocol', protocol, 'inner', is_inner, 'outer', is_outer, 'alias', alias, 'service_port', service_port))
        from towline.ports where service_id = s.id order by port, transport) end,
    'endpoints', case when network or exports then array(
        select jsonb_build_object('address', address, 'port', port)
        from towline.endpoints where service_id = s.id order by address, port) end,
    'probes', case when network then (
        select jsonb_object_agg(kind, jsonb_strip_nulls(jsonb_build_object(
            'http', http, 'tcp', tcp, 'command', command, 'port', port,
            'initial_delay', initial_delay, 'period', period, 'timeout', timeout,
            'failure_threshold', failure_threshold, 'success_threshold', success_threshold,
            'grpc', nullif(grpc, false), 'https', nullif(https, false), 'headers', headers)))
        from towline.probes where service_id = s.id) end,
    'http_rules', case when network then array(
        select jsonb_build_object('domain', domain, 'path', path, 'port', port, 'certificate', certificate_id,
                                  'redirect_https', redirect_https, 'annotations', annotations)
               || jsonb_strip_nulls(jsonb_build_object('issuer', issuer))
        from towline.http_rules where service_id = s.id order by domain, path) end,
    'tcp_rules', case when network then array(
        select jsonb_build_object('port', port, 'protocol', protocol, 'type', type, 'node_port', node_port)
        from towline.tcp_rules where service_id = s.id order by port, protocol) end)

    || jsonb_strip_nulls(jsonb_build_object('cpu_request', s.cpu_request, 'memory_request', s.memory_request))
    || case when pod then jsonb_strip_nulls(jsonb_build_object(
                'settle_seconds', s.settle_seconds, 'fail_fast', s.fail_fast, 'resources', s.resources,
                'pull_policy', s.pull_policy, 'labels', s.labels, 'annotations', s.annotations,
                'service_account', s.service_account, 'read_only_root', s.read_only_root, 'spread', s.spread,
                'release_command', s.release_command, 'release_timeout_seconds', s.release_timeout_seconds,
                'schedule', s.schedule, 'time_zone', s.time_zone, 'overlap', s.overlap, 'retries', s.retries,
                'canary', s.canary))
            else '{}' end
from towline.services s where s.id = any(services);
end $$;

create function towline.read_definitions(services text[], parts text[], most_bytes integer)
returns table (service text, definition json, fault json)
language plpgsql stable strict set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
-- Those parts of each definition, with all that they refer to, or else why they can't be read.
-- Tenants are compared in ways that no index serves, or a plan could walk all of a tenant's rows.
declare
    too_large constant json := towline.mistake('service', format(
        'with its certificates and what its dependencies export it has over %s MiB, the most that is read', most_bytes >> 20));
begin
    return query
    -- These checks spare both sides from building what would be refused anyway. PostgreSQL prints
    -- a config with spaces, so the exact limit on its size is left to the worker.
    with checked as materialized (
        select s.id::text, s.tenant_id, case
            when 'pod' = any(parts) and most_bytes <
                (select coalesce(sum(octet_length(value)), 0) from towline.env where service_id = s.id)
                + (select coalesce(sum(octet_length(content)), 0) from towline.config_files where service_id = s.id)
            then too_large
            when 'plugin_configs' = any(parts) then (
                select case when bool_or(huge) then towline.mistake(
                                'plugins', format('the config of %s has a number that is out of range', min(id) filter (where huge)))
                            when sum(bytes) > 2000000 then towline.mistake(
                                'plugins', 'together their configs have over 1000000 bytes, the most that fits') end
                from (select id::text, towline.has_number_out_of_range(config) as huge,
                             case when not towline.has_number_out_of_range(config) then octet_length(config::text) end as bytes
                      from towline.plugins where service_id = s.id) configs) end as mistake
        from towline.services s where s.id = any(services)),
    built as materialized (
        select s.id, json_build_object(
            'tenant', (
                select jsonb_strip_nulls(jsonb_build_object('id', t.id, 'namespace', t.namespace, 'pod_security', t.pod_security))
                from towline.tenants t where t.id = s.tenant_id),
            'service', own.definition,
            'dependencies', array(
                select exporter.definition from towline.definition_parts((
                    select array_agg(d.depends_on::text) from towline.dependencies d
                    where 'pod' = any(parts) and d.service_id = s.id
                      and (select tenant_id from towline.services where id = d.depends_on) = s.tenant_id), '{exports}') exporter
                order by exporter.service collate "C"),
            'certificates', array(
                select jsonb_strip_nulls(jsonb_build_object(
                    'id', c.id, 'certificate', c.certificate, 'private_key', c.private_key, 'sealed', nullif(c.sealed, false)))
                from towline.certificates c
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
    return query select services[1], null::json, towline.mistake('service', 'it is too large, or nested too deep, to be read');
end $$;

create function towline.read_services(services text[], parts text[], whole_release boolean, most_bytes integer)
returns table (service text, snapshot json)
language plpgsql stable set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
-- One row for each of the services, in their order, whether it exists or not. Without `parts` it has no definition.
begin
    return query
    with wanted as materialized (
             select id, place, (select tenant_id::text from towline.services s where s.id = listed.id) as defined_for
             from unnest(services) with ordinality listed (id, place)),
         policies as materialized (
             select defined_for, towline.policy_state(defined_for) as policy from wanted group by defined_for)
    select wanted.id, json_build_object(
        'format', coalesce(state.format, 1),
        'salt', (select salt from towline.pool),
        'defined_for', wanted.defined_for,
        'namespace', coalesce(state.namespace, towline.namespace_of(wanted.id)),
        'policy', (select policy from policies where policies.defined_for = wanted.defined_for),
        'is_orphan', state.release is null and state.doubted_after is not null,
        'definition', defined.definition,
        'fault', defined.fault,
        'stable', case when state.stable is not null and whole_release then (
            select json_build_object('number', number, 'good', good, 'release', spec)
            from towline.releases where service_id = wanted.id and number = state.stable) end,
        'state', case when state.service_id is not null then json_build_object(
            'open', state.open, 'collected', state.collected, 'writes', state.writes,
            'tenant_id', state.tenant_id, 'namespace', state.namespace,
            'current', (select json_build_object('number', number, 'good', good, 'release',
                                                 case when whole_release then spec else towline.release_outline(spec) end)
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
