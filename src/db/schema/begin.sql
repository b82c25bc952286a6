-- Begins a migration, on the schema of any earlier version or on none. It locks all that will change, and drops the
-- internal functions of the version before, with their triggers.
do $$
declare
    owner name;
    internal regprocedure[];
    leftover record;
begin
    -- `if not exists` would need the right to create schemas even when this one is there.
    if to_regnamespace('towline') is null then
        create schema towline;
    end if;
    select pg_get_userbyid(relowner) into owner from pg_class where oid = to_regclass('towline.pool');
    if not found then
        return;
    end if;
    if not pg_has_role(owner, 'member') then
        -- Workers take this error for an outage. They wait, and so are there as soon as the owner has migrated.
        raise cannot_connect_now using message = format(
            'the tables need an upgrade, which only their owner can make: run `towline migrate` as the role %s', owner);
    end if;
    -- What is made anew must belong to the owner, also when an administrator migrates.
    perform set_config('role', owner, true);

    -- Whoever needs a table waits behind a migration that waits for it. It gives up well before PostgreSQL looks for
    -- deadlocks, so that no platform's transaction is ended for one. The order is that in which most of them lock.
    perform pg_advisory_xact_lock(hashtext('towline.order'), 0);
    set local lock_timeout = '250ms';
    execute 'lock table ' || (
        select string_agg(oid::regclass::text, ', '
                          order by array_position('{tenants,services,task_status}'::name[], relname), relname)
        from pg_class where relnamespace = 'towline'::regnamespace and relkind in ('r', 'v')
          and pg_has_role(relowner, 'usage'));

    internal := array(
        select p.oid from pg_proc p where pronamespace = 'towline'::regnamespace
        and (select to_jsonb(pool) -> 'internal_functions' from towline.pool) ? proname);
    for leftover in select tgname, tgrelid::regclass as relation from pg_trigger where tgfoid = any(internal) loop
        execute format('drop trigger %I on %s', leftover.tgname, leftover.relation);
    end loop;
    if internal <> '{}' then
        execute 'drop function ' || array_to_string(internal, ', ');
    end if;
end $$;
