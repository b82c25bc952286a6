-- More of what a pod can be, what a tenant may do, and values that are sealed.

create domain towline.object_name as text constraint name_is_a_kubernetes_name
    check (value ~ '^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$');
create domain towline.text_map as jsonb constraint map_is_an_object_of_strings
    check (jsonb_typeof(value) = 'object' and not value @? 'strict $.* ? (@.type() != "string")');
create domain towline.secret_key as jsonb constraint from_secret_has_a_name_and_a_key
    check (value is null or (jsonb_typeof(value -> 'name') = 'string' and jsonb_typeof(value -> 'key') = 'string') is true);

-- The constraint keeps its name, which programs may know. All rows have passed a stricter one.
alter domain towline.env_name drop constraint env_name_is_an_identifier;
alter domain towline.env_name add constraint env_name_is_an_identifier check (value ~ '^[ -<>-~]{1,200}$') not valid;

alter table towline.tenants
    add pod_security text constraint pod_security_is_baseline_or_restricted check (pod_security in ('baseline', 'restricted')),
    add quota jsonb constraint quota_has_cpu_memory_pods_or_storage
        check (case when jsonb_typeof(quota) = 'object' then quota - '{cpu,memory,pods,storage}'::text[] = '{}' else quota is null end),
    add isolated boolean not null default false,
    add labels towline.text_map;
comment on column towline.tenants.pod_security is 'The Pod Security level of its namespace. The pool''s holds if that is stricter.';
comment on column towline.tenants.quota is 'Such as {"cpu": 4000, "memory": 8192, "pods": 20, "storage": "50Gi"}, in millicores and MiB.';
comment on column towline.tenants.isolated is 'Its pods take traffic only from its own and the trusted namespaces, and at its TCP rules.';
comment on column towline.tenants.labels is 'For its namespace, if Towline made that.';

alter table towline.services
    add cpu_request towline.millicores,
    add memory_request towline.mebibytes,
    add resources jsonb constraint resources_are_an_object check (jsonb_typeof(resources) = 'object'),
    add pull_policy text constraint pull_policy_is_always_or_if_not_present check (pull_policy in ('always', 'if_not_present')),
    add labels towline.text_map,
    add annotations towline.text_map,
    add service_account towline.object_name,
    add read_only_root boolean,
    add spread text constraint spread_is_prefer_require_or_off check (spread in ('prefer', 'require', 'off')),
    add constraint requests_are_at_most_the_limits check (cpu_request <= cpu and memory_request <= memory);
comment on column towline.services.cpu is 'The limit in millicores, and without cpu_request also the request.';
comment on column towline.services.memory is 'The limit in MiB, and without memory_request also the request.';
comment on column towline.services.resources is 'Extended resources and ephemeral-storage, such as {"example.com/gpu": 1}.';
comment on column towline.services.pull_policy is 'Null: always for the tag latest or none, else if_not_present.';
comment on column towline.services.labels is 'For its pods; only those that the operator allows are passed on. So are annotations.';
comment on column towline.services.service_account is 'An account in the tenant''s namespace, whose token the pods get.';
comment on column towline.services.spread is 'Over nodes and zones. Null: prefer.';

alter table towline.ports add service_port towline.port;
comment on column towline.ports.service_port is 'The number under which the Service offers the port. Null: the same.';

alter table towline.tcp_rules
    drop constraint tcp_rules_service_id_node_port_key,
    add constraint tcp_rules_service_id_node_port_key unique (service_id, node_port, protocol);

alter table towline.probes
    add grpc boolean not null default false,
    add https boolean not null default false,
    add headers towline.text_map,
    drop constraint probe_is_one_of_http_tcp_command,
    add constraint probe_is_one_of_http_tcp_command check (num_nonnulls(http, nullif(tcp, false), command, nullif(grpc, false)) = 1),
    add constraint only_http_takes_https_and_headers check (http is not null or not https and headers is null);

alter table towline.env
    add expand boolean,
    add sealed boolean not null default false,
    add from_secret towline.secret_key,
    add constraint from_secret_takes_no_value check (from_secret is null or value = '' and not sealed);
alter table towline.plugin_env
    add expand boolean,
    add sealed boolean not null default false,
    add from_secret towline.secret_key,
    add constraint from_secret_takes_no_value check (from_secret is null or value = '' and not sealed);
comment on column towline.env.expand is 'In place of the service''s.';
comment on column towline.env.sealed is 'The value is an armoured age file for the pool''s key, and so a secret.';
comment on column towline.env.from_secret is 'Such as {"name": "db", "key": "password"}: a Secret in the tenant''s namespace.';

alter table towline.config_files
    add expand boolean,
    add sealed boolean not null default false,
    add mode text constraint mode_is_octal check (mode ~ '^0?[0-7]{3}$'),
    add base64 boolean not null default false,
    drop constraint config_files_content_check,
    -- Armour makes a value longer by a little over a third.
    add constraint config_files_content_check check (octet_length(content) <= case when sealed then 1400000 else 1000000 end);
comment on column towline.config_files.mode is 'In octal, such as 0640. Null: 0644, or 0755 if it is executable.';
comment on column towline.config_files.base64 is 'The content is base64, and the file gets the bytes.';

alter table towline.certificates add sealed boolean not null default false;
comment on column towline.certificates.sealed is 'The private key is an armoured age file for the pool''s key.';

alter table towline.volumes
    add claim towline.object_name,
    drop constraint volumes_type_check,
    add constraint volumes_type_check check (type in ('persistent', 'shared', 'memory', 'scratch')),
    add constraint scratch_has_no_storage_class check (type <> 'scratch' or storage_class is null),
    add constraint claim_is_taken_as_it_is
        check (claim is null or type in ('persistent', 'shared') and size is null and storage_class is null);
comment on column towline.volumes.type is
    'persistent: a ReadWriteOnce claim, one a replica if stateful. shared: one ReadWriteMany claim. memory: a tmpfs. scratch: a folder on the node.';
comment on column towline.volumes.claim is 'A claim that exists in the tenant''s namespace. Towline never changes or deletes it.';

create function towline.has_policy(tenant towline.tenants) returns boolean language sql immutable
return tenant.isolated or num_nonnulls(tenant.pod_security, tenant.quota, tenant.labels) > 0;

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
                                 annotations, service_account, read_only_root, spread) > 0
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
        or exists (select from towline.certificates
                   where id = any(array(select certificate_id::text from towline.http_rules where service_id = service)) and sealed)
    then
        return 2;
    end if;
    return 1;
end $$;

create or replace function towline.exported_env(service text) returns setof towline.env
language plpgsql stable set enable_seqscan = off set jit = off as $$
-- The variables that a service exports, and those that they name. A sealed one may name any.
declare
    names text[];
begin
    with recursive needed (name) as (
        select e.name::text from towline.env e where e.service_id = service and e.scope <> 'inner'
        union
        select reference[1] from needed, regexp_matches(
            (select e.value from towline.env e where e.service_id = service and e.name = needed.name) collate "C",
            '\$\{([A-Za-z0-9_.-]+)', 'g') reference)
    select array(select name from needed) into names;
    if exists (select from towline.env e where e.service_id = service and e.name = any(names) and e.sealed) then
        return query select * from towline.env e where e.service_id = service;
    else
        return query select * from towline.env e where e.service_id = service and e.name = any(names);
    end if;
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
        from towline.http_rules where service_id = s.id order by domain, path) end,
    'tcp_rules', case when network then array(
        select jsonb_build_object('port', port, 'protocol', protocol, 'type', type, 'node_port', node_port)
        from towline.tcp_rules where service_id = s.id order by port, protocol) end)

    || jsonb_strip_nulls(jsonb_build_object('cpu_request', s.cpu_request, 'memory_request', s.memory_request))
    || case when pod then jsonb_strip_nulls(jsonb_build_object(
                'settle_seconds', s.settle_seconds, 'fail_fast', s.fail_fast, 'resources', s.resources,
                'pull_policy', s.pull_policy, 'labels', s.labels, 'annotations', s.annotations,
                'service_account', s.service_account, 'read_only_root', s.read_only_root, 'spread', s.spread))
            else '{}' end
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
            select jsonb_strip_nulls(jsonb_build_object('id', t.id, 'namespace', t.namespace, 'pod_security', t.pod_security))
            from towline.tenants t where t.id = s.tenant_id),
        'service', towline.definition_parts(s.id, parts),
        'dependencies', array(
            select towline.definition_parts(d.depends_on, '{exports}') from towline.dependencies d
            where 'pod' = any(parts) and d.service_id = s.id
              and (select tenant_id from towline.services where id = d.depends_on) = s.tenant_id
            order by d.depends_on),
        'certificates', array(
            select jsonb_strip_nulls(jsonb_build_object(
                'id', c.id, 'certificate', c.certificate, 'private_key', c.private_key, 'sealed', nullif(c.sealed, false)))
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
