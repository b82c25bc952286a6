-- Recovery from a cluster that was replaced, and from a database that was restored.

-- The services of each group, and the pairs of a service and its dependency that can be reached
-- from them. Either list is cut off one past its limit. It stops after the group with which they
-- have `batch_size` entries together.
create or replace function towline.expand_groups(groups jsonb, most_members integer, most_dependencies integer, batch_size integer)
returns table (members text[], dependencies json)
language plpgsql stable set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    wanted record;
    total integer := 0;
    reached integer;
begin
    for wanted in
        select * from jsonb_to_recordset(groups) x (listed text[], tenant text, with_open boolean, released boolean, certificate text)
    loop
        if wanted.listed is not null then
            members := wanted.listed;
        elsif wanted.certificate is not null then
            members := array(select distinct service_id::text from towline.http_rules where certificate_id = wanted.certificate
                             order by 1 limit most_members + 1);
        elsif wanted.released then
            members := array(
                select service_id from (select service_id from towline.service_states
                                        where tenant_id = wanted.tenant and release is not null limit most_members + 1) found
                order by 1);
        else
            members := array(
                (select id::text from towline.services where tenant_id = wanted.tenant limit most_members + 1)
                union (select service_id from towline.service_states
                       where tenant_id = wanted.tenant and open and wanted.with_open limit most_members + 1)
                order by 1 limit most_members + 1);
        end if;

        dependencies := '[]';
        reached := 0;
        if wanted.certificate is null and cardinality(members) between 2 and most_members then
            -- `offset 0` keeps the step a look-up for each service, where a join could read the whole table.
            with recursive closure (id) as (
                select unnest(members) collate "C"
                union select depends_on::text from closure,
                      lateral (select depends_on from towline.dependencies where service_id = closure.id offset 0) next)
            select coalesce(json_agg(json_build_array(id, depends_on)), '[]'), count(*) into dependencies, reached
            from (select id, depends_on from closure,
                  lateral (select depends_on from towline.dependencies where service_id = closure.id offset 0) next
                  limit most_dependencies + 1) pairs;
        end if;
        return next;
        total := total + cardinality(members) + reached;
        exit when total >= batch_size;
    end loop;
end $$;
