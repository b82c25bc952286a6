-- A pool seals its secrets by default.

alter table towline.pool add column public_key text, add column allows_plain_secrets boolean not null default false;
comment on column towline.pool.public_key is 'The age key that seals, from the moment when every live worker had it.';
comment on column towline.pool.allows_plain_secrets is 'Its workers have TOWLINE_PLAIN_SECRETS.';

alter table towline.workers add column public_key text;
comment on column towline.workers.public_key is 'The public half of its first key.';

create table towline.inherited_secrets (digest bytea primary key);
comment on table towline.inherited_secrets is
    'The secrets that were plain text before a key was required. They stay usable, and this is emptied, with a key.';
insert into towline.inherited_secrets
select distinct sha256(convert_to(value, 'UTF8')) from (
    select value from towline.env where secret and not sealed
    union all select value from towline.plugin_env where secret and not sealed
    union all select content from towline.config_files where secret and not sealed
    union all select private_key from towline.certificates where not sealed) plain
where value <> '';

-- These find what is yet to be sealed, and are empty once that is done.
create index env_unsealed on towline.env (service_id) where (secret or sealed) and from_secret is null and not sealed;
create index plugin_env_unsealed on towline.plugin_env (service_id)
    where (secret or sealed) and from_secret is null and not sealed;
create index config_files_unsealed on towline.config_files (service_id) where (secret or sealed) and not sealed;
create index certificates_unsealed on towline.certificates (id) where not sealed;
create index tasks_with_password on towline.tasks (id) where password is not null;
create index runs_unkeyed on towline.runs (template) where template not like 'k%';
create index service_states_unkeyed on towline.service_states (prepared_template) where prepared_template not like 'k%';
create index releases_unsealed on towline.releases (service_id, number) where case
    when spec ? 'sealed' then spec @? '$.pod.spec.imports.* ? (!(@ starts with "k"))'
    else spec @? '$.pod.secret.name' or spec @? '$.canary.pod.secret.name' or spec @? '$.network.certificates[*]' end;

-- The digest of a pod's Secret let its values be guessed. Its name stands for them.
update towline.service_states set writes = (
    select jsonb_agg(case when write #>> '{key,kind}' = 'Secret' and write #>> '{key,name}' ~ '-secret-[0-9a-f]{8}$'
                          then write || '{"sent": "named"}' else write end order by place)
    from jsonb_array_elements(writes) with ordinality listed (write, place))
where writes @? '$[*].key ? (@.kind == "Secret")';
