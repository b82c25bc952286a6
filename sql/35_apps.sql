-- An app's definition: its variables, and the rules for its members.

-- A service's variables, with those of its app that it doesn't have itself. One that it only exports has a namesake.
create function towline.env_of(service text) returns setof towline.env language sql stable as $$
    select * from towline.env e where e.service_id = service
    union all
    select as_own.* from towline.services s join towline.app_env a on (a.tenant_id, a.app) = (s.tenant_id, s.app),
         jsonb_populate_record(null::towline.env,
                               to_jsonb(a) || jsonb_build_object('service_id', s.id, 'scope', 'inner')) as_own
    where s.id = service and s.app is not null
      and not exists (select from towline.env e where e.service_id = s.id and e.name = a.name and e.scope <> 'outer'
                      offset 0)
$$;

-- Writes one of an app's variables, or with a null value removes it.
create or replace function towline.set_app_env(
    tenant_id text, app text, name text, value text, secret boolean default false)
returns void language plpgsql set enable_seqscan = off set jit = off as $$
begin
    if not exists (select from towline.apps a where (a.tenant_id, a.id) = (set_app_env.tenant_id, set_app_env.app)) then
        perform towline.refuse_field('app', format('tenant %s has no app %s', left(tenant_id, 80), left(app, 80)));
    end if;
    perform towline.set_variable(
        'app_env', jsonb_build_object('tenant_id', tenant_id, 'app', app, 'name', name), value, secret);
end $$;

create function towline.check_change_of_app() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    under_way towline.cohorts;
begin
    select * into under_way from towline.cohorts c
    where c.tenant_id = new.tenant_id and c.app in (old.app, new.app) and verdict is null limit 1;
    if found then
        raise check_violation using column = 'app', message = format(
            'service %s can''t change its app while a release of %s is under way: wait for task %s, or cancel it',
            new.id, under_way.app, under_way.group_id);
    end if;
    return new;
end $$;

create trigger check_change_of_app before update of app on towline.services
    for each row when (old.app is distinct from new.app) execute function towline.check_change_of_app();

-- The dependencies by which a tenant's apps wait for something that waits for them. An app starts as one, so it counts
-- as one service here.
create function towline.loops_through_apps(tenant text) returns table (app text, service_id text, depends_on text)
language sql stable set enable_seqscan = on as $$
    with recursive units as materialized (
        select id, app, coalesce('.' || app, id) as unit from towline.services where tenant_id = tenant),
    links as materialized (
        select waiter.id, awaited.id as awaited_id, waiter.unit, awaited.unit as awaited_unit
        from units waiter, lateral (select depends_on from towline.dependencies where service_id = waiter.id
                                    union select "from" from towline.volumes where service_id = waiter.id) next
        join units awaited on awaited.id = next.depends_on
        where waiter.unit <> awaited.unit),
    ahead (app, unit) as (
        select app, unit from units where app is not null
        union select app, awaited_unit from ahead join links using (unit)),
    behind (app, unit) as (
        select app, unit from units where app is not null
        union select app, links.unit from behind join links on awaited_unit = behind.unit)
    select ahead.app::text, links.id::text, awaited_id::text
    from links join ahead using (unit) join behind on (behind.app, behind.unit) = (ahead.app, awaited_unit)
$$;

-- What keeps a tenant's apps from being released. A fault has a row for each service that has a part in it, with the
-- list and the entry of its definition that are at fault.
create function towline.faults_of_apps(tenant text)
returns table (app text, service_id text, list text, entry text, reason text) language plpgsql stable as $$
#variable_conflict use_column
declare
    most_members constant integer := 100;
begin
    if not exists (select from towline.apps where tenant_id = tenant) then
        return;
    end if;
    return query
    select app::text collate "default", id::text collate "default", 'app', null::text,
           format('app %s has %s members, and the limit is %s', app, members, most_members)
    from (select app, id, count(*) over (partition by app) as members from towline.services
          where tenant_id = tenant and app is not null) counted
    where members > most_members;

    return query
    select app::text collate "default", unnest(owners) collate "default", 'volumes', name::text collate "default",
           format('%s of app %s each have their own shared volume %s, so they would share nothing: '
                  'give all but one `from`, or another name', array_to_string(owners[:5], ' and '), app, name)
    from (select s.app, v.name, array_agg(s.id::text order by s.id) as owners
          from towline.services s join towline.volumes v on v.service_id = s.id
          where s.tenant_id = tenant and s.app is not null and v.type = 'shared' and v."from" is null and v.claim is null
          group by s.app, v.name having count(*) > 1) twice;

    return query
    select app collate "default", service_id collate "default", 'depends_on', depends_on collate "default",
           format('%s depends on %s, and so the dependencies leave app %s and return to it: '
                  'put those services in the app, or drop a dependency', service_id, depends_on, app)
    from towline.loops_through_apps(tenant) order by 1, 2, 4;
end $$;

-- The last place in these documents, which have just been written, that has a part in such a fault.
create function towline.mistake_in_apps(documents jsonb) returns jsonb language plpgsql stable as $$
begin
    return (
        with defined as materialized (
                 select d.number - 1 as document, s.number - 1 as position, s.service, s.service ->> 'id' as id
                 from jsonb_array_elements(documents) with ordinality d (content, number),
                      jsonb_path_query(d.content, '$.services[*]') with ordinality s (service, number)),
             faults as materialized (
                 select fault.* from (select distinct coalesce(value #>> '{tenant,id}', 'default')
                                      from jsonb_array_elements(documents)) tenants (id),
                                     towline.faults_of_apps(tenants.id) fault)
        select jsonb_build_object('document', document, 'code', '23514', 'constraint', '', 'reason', reason,
                   'field', format('services[%s].%s%s', position, list, (
                       select format('[%s]', number - 1)
                       from jsonb_path_query(service -> list, '$[*]') with ordinality entries (item, number)
                       where entry in (item ->> 'name', item #>> '{}') limit 1)))
        from faults join defined on id = service_id order by document desc, position desc limit 1);
end $$;
