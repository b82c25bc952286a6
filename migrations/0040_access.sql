-- Two kinds of access for a platform's roles. Roles belong to the whole server, and the database's owner may have no
-- right to make any, so Towline only keeps the grants of those that it is told of.

create table towline.grantees (
    role text primary key,
    may_write boolean not null);
comment on table towline.grantees is 'The roles of towline.grant_access(), whose grants every migration renews.';
do $$ begin perform towline.grant_as_on_tasks('towline.grantees'); end $$;

create view towline.mirrored_objects as
select cluster_id, kind, namespace, name, service_id, updated_at,
       case when kind = 'Pod' then regexp_replace(data::text, '"message": "([^"\\]|\\.)*"', '"message": ""', 'g')::jsonb else data end as data
from towline.resources;
comment on view towline.mirrored_objects is 'The mirror without the messages of pods, in which a container may have quoted a secret.';
do $$ begin perform towline.grant_as_on_tasks('towline.mirrored_objects'); end $$;

create function towline.secret_columns() returns text[] language sql immutable
return '{env.value, plugin_env.value, config_files.content, certificates.private_key, releases.spec,
         tasks.password, tasks.decision, inbox.body, pool.salt, resources.data}'::text[];

create function towline.give_grants(role text, may_write boolean) returns void language plpgsql as $$
declare
    relation record;
begin
    execute format('grant usage on schema towline to %I', role);
    for relation in
        select relname as name, bool_or(is_secret) as has_secret,
               string_agg(quote_ident(attname), ', ') filter (where not is_secret) as open_columns
        from pg_catalog.pg_class c join pg_catalog.pg_attribute on attrelid = c.oid and attnum > 0 and not attisdropped,
             lateral (select relname || '.' || attname = any(towline.secret_columns())) judged (is_secret)
        where relnamespace = 'towline'::regnamespace and relkind in ('r', 'v') group by relname
    loop
        execute format('grant select %s on towline.%I to %I',
                       case when relation.has_secret then format('(%s)', relation.open_columns) end, relation.name, role);
    end loop;
    if may_write then
        execute format('grant insert on towline.inbox to %I', role);
        execute format('grant insert, update, delete on
            towline.tenants, towline.certificates, towline.services, towline.dependencies, towline.ports, towline.env,
            towline.config_files, towline.volumes, towline.probes, towline.node_selectors, towline.tolerations,
            towline.autoscaling, towline.http_rules, towline.tcp_rules, towline.plugins, towline.plugin_env, towline.endpoints
            to %I', role);
    end if;
end $$;

create function towline.grant_access(role text, access text) returns void language plpgsql as $$
begin
    if access is null or access not in ('write', 'read', 'none') then
        perform towline.refuse_field('access', 'the access is write, read or none');
    elsif not exists (select from pg_catalog.pg_roles where rolname = role) then
        perform towline.refuse_field('role', format('there is no role %s', role));
    elsif role = (select pg_get_userbyid(relowner) from pg_catalog.pg_class where oid = 'towline.tasks'::regclass) then
        perform towline.refuse_field('role', format('%s owns Towline''s tables, and needs all of its rights', role));
    end if;
    delete from towline.grantees g where g.role = grant_access.role;
    execute format('revoke all on all tables in schema towline from %I', role);
    if access = 'none' then
        execute format('revoke usage on schema towline from %I', role);
    else
        insert into towline.grantees values (role, access = 'write');
        perform towline.give_grants(role, access = 'write');
    end if;
end $$;

comment on function towline.grant_access is
    'Replaces a role''s rights. read: all but secrets. write: also define, enqueue and cancel. none: nothing.';

create function towline.renew_grants() returns void language plpgsql as $$
begin
    delete from towline.grantees where role not in (select rolname from pg_catalog.pg_roles);
    perform towline.give_grants(role, may_write) from towline.grantees;
end $$;
