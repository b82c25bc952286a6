-- Which build a tag stands for: as a registry answers, and as pods report.

-- Has a tag asked for once for a task, or for all of one tenant's members of a group. `is_own` says that the caller is
-- to ask. It takes over from a worker that has not answered in time, and from a failure before the task's turn, which
-- the tasks before it may have mended.
create function towline.begin_lookup(task_id text, wanted text, early boolean, patience interval)
returns table (asker bigint, tenant_id text, is_own boolean, digest text, failure text) language plpgsql as $$
#variable_conflict use_column
declare
    task constant towline.tasks := (select t from towline.tasks t where id = task_id);
    place constant bigint := coalesce((select seq from towline.tasks where id = task.group_id), task.seq);
    tenant constant text := coalesce(task.tenant_id, '');
begin
    perform towline.skip_flush();
    insert into towline.tag_lookups as known (asker, tenant_id, image, is_early) values (place, tenant, wanted, early)
    on conflict (asker, tenant_id, image) do update set failure = null, is_early = early, asked_at = now()
    where known.digest is null
      and case when known.failure is null then known.asked_at < now() - patience else known.is_early and not early end;
    is_own := found;
    return query select place, tenant, is_own, digest, failure from towline.tag_lookups
                 where (asker, tenant_id, image) = (place, tenant, wanted);
end $$;

-- A pod's `builds`, with those of the reported ones that it has an image for and no digest yet.
create function towline.with_builds(pod jsonb, reported jsonb) returns jsonb language sql immutable
return (select coalesce(pod -> 'builds', '{}') || jsonb_object_agg(image, jsonb_build_object('digest', digest))
        from jsonb_each(reported) pairs (image, digest)
        where pod #> array['builds', image, 'digest'] is null
          and (pod #>> '{spec,main,image}' = image
               or jsonb_path_query_array(pod, '$.spec.plugins[*][2].image') ? image));

-- Each report has a service_id, a revision, and by image the digests that such pods run. The template stays as it is.
create function towline.learn_builds(reports jsonb) returns void language plpgsql as $$
declare
    report record;
begin
    for report in select * from jsonb_to_recordset(reports) x (service_id text, revision text, digests jsonb) loop
        update towline.releases
        set spec = jsonb_set(spec, '{pod,builds}', towline.with_builds(spec -> 'pod', report.digests))
        where service_id = report.service_id and revision = report.revision
          and towline.with_builds(spec -> 'pod', report.digests) is not null;
        update towline.releases
        set spec = jsonb_set(spec, '{canary,pod,builds}', towline.with_builds(spec #> '{canary,pod}', report.digests))
        where service_id = report.service_id and canary_release is not null
          and spec #>> '{canary,pod,revision}' = report.revision
          and towline.with_builds(spec #> '{canary,pod}', report.digests) is not null;
    end loop;
end $$;
