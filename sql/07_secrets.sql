-- Where secrets are stored, and sealing them in place.

-- Platforms' roles can read every column that is not listed here.
create function towline.secret_columns() returns text[] language sql immutable
return '{env.value, plugin_env.value, config_files.content, certificates.private_key, releases.spec,
         tasks.password, tasks.decision, inbox.body, pool.salt, resources.data}'::text[];

-- A program that knows nothing of sealing may write plain text over a sealed value. That is then a plain secret again.
create function towline.note_plain_text() returns trigger language plpgsql as $$
begin
    if to_jsonb(new) ->> tg_argv[0] !~ '^\s*-----BEGIN AGE ENCRYPTED FILE-----' then
        new := jsonb_populate_record(new, '{"sealed": false, "secret": true}');
    end if;
    return new;
end $$;

create trigger note_plain_text before update of value on towline.env
    for each row when (old.sealed and new.sealed) execute function towline.note_plain_text('value');
create trigger note_plain_text before update of value on towline.plugin_env
    for each row when (old.sealed and new.sealed) execute function towline.note_plain_text('value');
create trigger note_plain_text before update of content on towline.config_files
    for each row when (old.sealed and new.sealed) execute function towline.note_plain_text('content');
create trigger note_plain_text before update of private_key on towline.certificates
    for each row when (old.sealed and new.sealed) execute function towline.note_plain_text('private_key');

-- Every secret outside the releases, with what finds its row again.
create function towline.stored_secrets(types_with_password text[])
returns table (place text, owner text, item text, tenant_id text, value text, sealed boolean)
language sql stable as $$
    select 'env', e.service_id::text, e.name::text, s.tenant_id::text, e.value, e.sealed
    from towline.env e join towline.services s on s.id = e.service_id
    where (e.secret or e.sealed) and e.from_secret is null
    union all
    select 'plugin_env', e.service_id, e.plugin_id || '/' || e.name, s.tenant_id, e.value, e.sealed
    from towline.plugin_env e join towline.services s on s.id = e.service_id
    where (e.secret or e.sealed) and e.from_secret is null
    union all
    select 'config_files', f.service_id, f.path, s.tenant_id, f.content, f.sealed
    from towline.config_files f join towline.services s on s.id = f.service_id where f.secret or f.sealed
    union all
    select 'certificates', c.id, 'private_key', c.tenant_id, c.private_key, c.sealed from towline.certificates c
    union all
    select 'tasks', t.id, 'password', t.body ->> 'tenant_id', t.password, t.body -> 'sealed' is not distinct from 'true'
    from towline.tasks t where t.finished_at is null and t.password is not null
    union all
    select 'inbox', i.seq::text, 'password', coalesce(i.body ->> 'tenant_id', ''), i.body ->> 'password',
           i.body -> 'sealed' is not distinct from 'true'
    from towline.inbox i where i.type = any(types_with_password) and i.body ->> 'password' <> ''
$$;

-- False if the row has changed since it was read.
create function towline.seal_secret(place text, owner text, item text, earlier text, later text) returns boolean
language plpgsql as $$
begin
    case place
    when 'env' then
        update towline.env set value = later, sealed = true
        where service_id = owner and name = item and value = earlier;
    when 'plugin_env' then
        update towline.plugin_env set value = later, sealed = true
        where service_id = owner and plugin_id || '/' || name = item and value = earlier;
    when 'config_files' then
        update towline.config_files set content = later, sealed = true
        where service_id = owner and path = item and content = earlier;
    when 'certificates' then
        update towline.certificates set private_key = later, sealed = true where id = owner and private_key = earlier;
    when 'tasks' then
        update towline.tasks set password = later, body = body || '{"sealed": true}'
        where id = owner and password = earlier;
    when 'inbox' then
        update towline.inbox set body = body || jsonb_build_object('password', later, 'sealed', true)
        where seq = owner::bigint;
    end case;
    return found;
end $$;
