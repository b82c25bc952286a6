-- Defaults that keep tenants apart and data whole. What is stored keeps its meaning.

alter table towline.tenants alter column isolated drop not null, alter column isolated drop default;
comment on column towline.tenants.isolated is
    'Null keeps other tenants out. True admits only its own and the trusted namespaces. False makes no policy.';

alter table towline.tenants drop constraint quota_has_cpu_memory_pods_or_storage,
    add constraint quota_has_known_keys check (
        case when jsonb_typeof(quota) = 'object'
            then not quota - '{cpu,memory,pods,storage,node_ports,load_balancers}'::text[]
                     @? '$.keyvalue() ? (!(@.key like_regex "/"))'
            else quota is null end);

alter table towline.applied_policies
    alter column is_isolated drop not null,
    alter column is_isolated type text using case when is_isolated then 'strict' end,
    add column is_default boolean not null default false;
alter table towline.applied_policies rename column is_isolated to isolation;
alter table towline.applied_policies add check (isolation in ('from_tenants', 'strict'));
comment on column towline.applied_policies.isolation is 'Null while the namespace has no NetworkPolicy of the pool''s.';
comment on column towline.applied_policies.is_default is 'Neither the tenant nor the pool had set anything.';

alter table towline.used_namespaces
    drop column borrowed_claims,
    add column is_inherited boolean not null default false;
comment on column towline.used_namespaces.is_inherited is
    'The tenant used it before a namespace needed its label, and it may not have that yet.';
update towline.used_namespaces set is_inherited = true where cleared_at is null;

alter table towline.services
    alter column strategy drop not null, alter column strategy drop default,
    alter column expand drop not null, alter column expand drop default;
comment on column towline.services.strategy is
    'Null: recreate for one stateless replica with a persistent volume and no canary or autoscaling, or else rolling.';
comment on column towline.services.expand is
    'Whether ${NAME} is expanded in env, arguments and config files. Null expands it, and refuses ${NAME:text}.';
update towline.services s set strategy = null
where strategy = 'rolling' and kind = 'stateless' and replicas = 1 and coalesce(canary, '[]') = '[]'
  and exists (select from towline.volumes where service_id = s.id and type = 'persistent')
  and not exists (select from towline.autoscaling where service_id = s.id);

alter table towline.tasks add column notes text[] not null default '{}';
comment on column towline.tasks.notes is 'Remarks beside the message, such as the keys of its body that were ignored.';

alter table towline.intake add column priorities jsonb not null default '{}';
comment on column towline.intake.priorities is 'When a task last came with each AMQP priority. None counts as 4.';
