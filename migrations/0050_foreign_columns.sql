-- Definitions are now read from whole rows, so a column that a platform has added would fail its services' tasks.
-- That is said now, while the version before still serves.

do $$
declare
    added text;
begin
    select string_agg(format('towline.%s.%I', relation, attname), ', ' order by relation, attnum) into added
    from (values
        ('autoscaling', '{service_id, min, max, cpu_percent, memory_percent}'),
        ('certificates', '{id, tenant_id, certificate, private_key, sealed}'),
        ('config_files', '{service_id, path, content, secret, executable, expand, sealed, mode, base64}'),
        ('endpoints', '{service_id, address, port}'),
        ('env', '{service_id, name, value, scope, secret, expand, sealed, from_secret}'),
        ('http_rules', '{service_id, domain, path, port, transport, certificate_id, redirect_https, annotations,
          issuer}'),
        ('plugin_env', '{service_id, plugin_id, name, value, secret, expand, sealed, from_secret}'),
        ('plugins', '{service_id, id, kind, position, image, command, args, cpu, memory, config}'),
        ('ports', '{service_id, port, protocol, transport, is_inner, is_outer, alias, service_port}'),
        ('probes', '{service_id, kind, http, tcp, command, port, initial_delay, period, timeout, failure_threshold,
          success_threshold, grpc, https, headers}'),
        ('services', '{id, tenant_id, name, kind, image, version, command, args, replicas, cpu, memory, strategy,
          timeout_seconds, grace_seconds, min_ready_seconds, run_as_user, fs_group, expand, settle_seconds,
          fail_fast, drift, cpu_request, memory_request, resources, pull_policy, labels, annotations,
          service_account, read_only_root, spread, release_command, release_timeout_seconds, schedule, time_zone,
          overlap, retries, canary}'),
        ('tcp_rules', '{service_id, port, protocol, type, node_port}'),
        ('tolerations', '{service_id, key, value, effect}'),
        ('volumes', '{service_id, name, path, type, size, storage_class, claim}')) own (relation, columns)
    join pg_catalog.pg_attribute on attrelid = ('towline.' || relation)::regclass and attnum > 0 and not attisdropped
    where attname::text <> all(columns::text[]);
    if added is not null then
        raise 'the schema can''t be migrated while the tables of definitions have columns of yours; %: %',
            'move them to tables of your own first', added;
    end if;
end $$;
