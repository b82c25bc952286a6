-- A release may have a canary: a second pod, beside the stable one.

create or replace function towline.release_outline(spec jsonb) returns jsonb language sql immutable
return spec - '{sealed,canary}'::text[] || jsonb_build_object(
    'plugin_configs', '{}'::jsonb, 'configs', '{}'::jsonb, 'version', null,
    'network', spec -> 'network' || '{"http_rules": [], "certificates": []}',
    'pod', nullif(spec -> 'pod', 'null') || '{"secret": null, "template": {}, "config_map": null}' || jsonb_build_object(
        'spec', spec #> '{pod,spec}' || '{"files": [], "configs": {}, "plugins": []}' || jsonb_build_object(
            'main', spec #> '{pod,spec,main}' || '{"env": {}, "args": [], "command": []}')));

create or replace function towline.outline_with_names(spec jsonb) returns jsonb language plpgsql immutable as $$
-- A release's outline, with all put back that its objects are named after.
declare
    outline jsonb := towline.release_outline(spec);
    bundle text;
    side jsonb;
begin
    if spec ? 'canary' then
        side := towline.outline_with_names(spec - 'canary' || (spec -> 'canary'));
        outline := outline || jsonb_build_object('canary', spec -> 'canary' || jsonb_build_object(
            'pod', side -> 'pod', 'plugin_configs', side -> 'plugin_configs', 'configs', side -> 'configs', 'version', null));
    end if;
    foreach bundle in array '{config_map,secret}'::text[] loop
        if spec #> array['pod', bundle, 'name'] is not null then
            outline := jsonb_set(outline, array['pod', bundle], spec #> array['pod', bundle] || '{"data": {}}');
        end if;
    end loop;
    return outline || jsonb_build_object(
        'plugin_configs', (select coalesce(jsonb_object_agg(id, '{}'::jsonb), '{}') from jsonb_object_keys(spec -> 'plugin_configs') id),
        'network', outline -> 'network' || jsonb_build_object(
            'http_rules', array(select rule || '{"annotations": {}}' from jsonb_array_elements(spec #> '{network,http_rules}') rule),
            'certificates', array(select certificate || '{"certificate": "", "private_key": ""}'
                                  from jsonb_array_elements(spec #> '{network,certificates}') certificate)));
end $$;

-- It begins with the mirror, so that only the releases of services with a canary are read.
create view towline.canaries as
    select d.service_id, jsonb_build_object(
        'release', canary -> 'release', 'stable_release', canary -> 'stable_release',
        'image', canary #> '{pod,spec,main,image}', 'weight', weight, 'replicas', wanted, 'ready_replicas', ready,
        'share', case when is_exact or weight in (0, 100) then weight
                      else round(100.0 * ready / greatest(ready + coalesce(o.ready_replicas, 0), 1))::integer end,
        'status', case when ready >= wanted then 'running' when has_crashed then 'abnormal' else 'starting' end) as canary
    from towline.resources d
    join towline.service_states s on s.service_id = d.service_id and s.open and s.namespace = d.namespace
    left join towline.observed_status o on o.service_id = d.service_id,
    lateral (select spec -> 'canary' as canary, spec -> 'network' ? 'gateway' as is_exact from towline.releases
             where service_id = s.service_id and number = s.release and spec ? 'canary'
               and d.data #>> '{metadata,labels,towline/part}' = 'canary' limit 1) r,
    lateral (select (canary ->> 'weight')::integer as weight, (canary ->> 'replicas')::integer as wanted,
                    count(*) filter (where data @? '$.status.conditions[*] ? (@.type == "Ready" && @.status == "True")') as ready,
                    bool_or(data @? 'lax $.status.*[*] ? (@.restartCount > 0)') as has_crashed
             from towline.resources where service_id = d.service_id and kind = 'Pod' and namespace = d.namespace
               and data #>> '{metadata,labels,towline/part}' = 'canary' and not data -> 'metadata' ? 'deletionTimestamp'
               and data #>> '{metadata,labels,towline/revision}' = canary #>> '{pod,revision}') pods
    where d.kind = 'Deployment' and d.data #>> '{metadata,labels,towline/part}' = 'canary';
comment on view towline.canaries is 'For towline.service_status.';

create or replace view towline.service_status as
    select s.id::text as service_id, coalesce(o.status, 'undeploy') as status, coalesce(o.replicas, 0) as replicas,
           coalesce(o.ready_replicas, 0) as ready_replicas, o.updated_at, d.drift,
           (select canary from towline.canaries c where c.service_id = s.id limit 1) as canary
    from towline.services s
    left join towline.observed_status o on o.service_id = s.id
    left join towline.drifts d on d.service_id = s.id
    union all
    select o.service_id, status, replicas, ready_replicas, updated_at, d.drift,
           (select canary from towline.canaries c where c.service_id = o.service_id limit 1)
    from towline.observed_status o left join towline.drifts d on d.service_id = o.service_id
    where status <> 'undeploy' and not exists (select from towline.services where id = o.service_id);
comment on column towline.service_status.canary is
    'Null, or its release, stable_release, image, weight, share, status, replicas and ready_replicas.';
