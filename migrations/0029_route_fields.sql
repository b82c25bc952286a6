-- A rule's issuer, and a service's canary steps.

alter table towline.http_rules
    add column issuer text constraint issuer_is_a_kubernetes_name
        check (issuer ~ '^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$' and length(issuer) <= 253),
    add constraint rule_has_a_certificate_or_an_issuer check (certificate_id is null or issuer is null);
comment on table towline.http_rules is 'Ingresses, or routes on a Gateway. A rule is served while its port is outer.';
comment on column towline.http_rules.issuer is 'A ClusterIssuer of cert-manager''s that TOWLINE_ISSUERS lists.';

alter table towline.services
    add column canary jsonb constraint canary_is_a_list_of_steps
        check (jsonb_typeof(canary) = 'array' and not canary @? 'strict $[*] ? (@.type() != "object")');
comment on column towline.services.canary is 'The steps of an upgrade, such as [{"weight": 10, "seconds": 60}].';

create or replace function towline.definition_format(service text) returns integer
language plpgsql stable set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
-- The format that a service's definition needs: that of the newest column which it, its tenant, or
-- a service that it imports from has set. Only workers that are older than the schema ask.
declare
    exporters text[] := service || array(select depends_on::text from towline.dependencies where service_id = service);
    identifier constant text := '^[A-Za-z_][A-Za-z0-9_.-]*$';
begin
    if exists (select from towline.services s where id = service
               and (num_nonnulls(settle_seconds, fail_fast, cpu_request, memory_request, resources, pull_policy, labels,
                                 annotations, service_account, read_only_root, spread, release_command,
                                 release_timeout_seconds, schedule, time_zone, overlap, retries, canary) > 0
                    or (select towline.has_policy(t) from towline.tenants t where t.id = s.tenant_id)))
        or exists (select from towline.ports where service_id = any(exporters) and service_port is not null)
        or exists (select from towline.env where service_id = any(exporters)
                   and (sealed or num_nonnulls(expand, from_secret) > 0 or name !~ identifier))
        or exists (select from towline.plugin_env where service_id = service
                   and (sealed or num_nonnulls(expand, from_secret) > 0 or name !~ identifier))
        or exists (select from towline.config_files where service_id = service and (sealed or base64 or num_nonnulls(expand, mode) > 0))
        or exists (select from towline.volumes where service_id = service and (type = 'scratch' or claim is not null))
        or exists (select from towline.probes where service_id = service and (grpc or https or headers is not null))
        or exists (select from towline.tcp_rules where service_id = service and node_port is not null group by node_port having count(*) > 1)
        or exists (select from towline.http_rules where service_id = service and issuer is not null)
        or exists (select from towline.certificates
                   where id = any(array(select certificate_id::text from towline.http_rules where service_id = service)) and sealed)
        or exists (select from towline.services where id = any(exporters) and kind = 'job')
    then
        return 2;
    end if;
    return 1;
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
from towline.services s where s.id = service);
end $$;
