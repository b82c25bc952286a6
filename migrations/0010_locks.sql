-- A platform's open transaction holds up only what it touches.

-- A worker soon gives up on other locks. This one is only ever held for a moment's work.
alter function towline.lock_order set lock_timeout = 0;

-- Domains.

create table towline.domain_locks (name text collate "C" primary key);
comment on table towline.domain_locks is
    'Rows to lock while a domain is claimed, and of no meaning otherwise. A bulk import would run out of advisory locks.';

-- A wildcard locks its whole zone, and any other domain only itself. It runs with its owner's
-- rights, because a platform's role may have no grant on the newer table.
create function towline.lock_domain(wanted text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    zone text := towline.zone(wanted);
    label text := towline.first_label(wanted);
begin
    if label = '*' then
        perform pg_advisory_xact_lock(hashtext('towline.domains'), hashtext(zone));
        return;
    end if;
    perform pg_advisory_xact_lock_shared(hashtext('towline.domains'), hashtext(zone));
    -- The conflict locks a row that is there already, although nothing is written to it.
    insert into towline.domain_locks values (label || zone) on conflict (name) do update set name = excluded.name where false;
end $$;

create or replace function towline.claim_domain(wanted text, tenant text) returns void
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    wanted_zone text := towline.zone(wanted);
    wanted_label text := towline.first_label(wanted);
begin
    perform towline.lock_domain(wanted);
    if exists (select from towline.domain_owners where zone = wanted_zone and label in (wanted_label, '*') and tenant_id <> tenant)
        or (wanted_label = '*' and exists (select from towline.domain_owners where zone = wanted_zone and tenant_id <> tenant))
    then
        raise exclusion_violation using message = format('domain %s belongs to another tenant', wanted);
    end if;
end $$;

-- True if there may be more.
create function towline.expire_domain_locks() returns boolean language plpgsql as $$
declare
    batch constant integer := 2000;
    deleted integer;
begin
    delete from towline.domain_locks
    where name = any(array(select name from towline.domain_locks limit batch for update skip locked));
    get diagnostics deleted = row_count;
    return deleted = batch;
end $$;

-- Naming who is in the way.

-- It leaves out the session's statement, which may hold a secret.
create function towline.describe_session(session integer) returns text language sql stable return case
    when session = 0 then 'a prepared transaction'
    else format('session %s', session) || coalesce((
        select ' (' || concat_ws(', ', 'user ' || usename, 'application ' || nullif(application_name, ''),
                                 'in a transaction since ' || towline.rfc3339(xact_start)) || ')'
        from pg_stat_activity where pid = session), '') end;

-- The session at the end of the chain that this one waits for, if it waits for a lock.
create function towline.blocking_session(waiting integer) returns integer language sql return (
    with recursive chain (pid) as (
        select unnest(pg_blocking_pids(waiting))
        union select unnest(pg_blocking_pids(pid)) from chain)
    select pid from chain left join pg_stat_activity using (pid)
    order by cardinality(pg_blocking_pids(pid)), xact_start limit 1);
