-- How long a service's new pods are watched, how soon their crashes count, and what is done about drift.

alter table towline.services
    add settle_seconds towline.seconds,
    add fail_fast boolean,
    add drift text constraint drift_is_off_report_or_repair check (drift in ('off', 'report', 'repair'));
comment on column towline.services.settle_seconds is
    'How long pods that replace good ones must stay up with no restart, before their task succeeds. Null: 10.';
comment on column towline.services.fail_fast is 'False: pods that crash get the whole deadline. Null: true.';
comment on column towline.services.drift is 'In place of the pool''s setting. It takes effect at once, without a task.';

create or replace function towline.definition_format(service text) returns integer
language plpgsql stable set enable_seqscan = off set jit = off as $$
-- The format that a service's definition needs: that of the newest column which it, or a service
-- that it imports from, has set.
begin
    return coalesce((select 2 from towline.services where id = service and num_nonnulls(settle_seconds, fail_fast) > 0), 1);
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

    || case when pod then jsonb_strip_nulls(jsonb_build_object('settle_seconds', s.settle_seconds, 'fail_fast', s.fail_fast))
            else '{}' end
from towline.services s where s.id = service);
end $$;
