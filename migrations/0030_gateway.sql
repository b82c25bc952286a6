-- Routes on a Gateway, and the certificates that are being served.

create index on towline.releases (service_id, number) where spec #> '{network,certificates}' <> '[]';

create or replace view towline.sightings as
    select service_id, data #>> '{metadata,labels,towline/tenant-id}' as tenant_id, namespace, kind,
           data #>> '{metadata,creationTimestamp}' as created_at,
           data #>> '{spec,template,metadata,labels,towline/revision}' as revision,
           case when kind = 'Ingress' then data #>> '{spec,rules,0,host}'
                when kind in ('HTTPRoute', 'GRPCRoute') then data #>> '{spec,hostnames,0}' end as domain
    from towline.resources
    where kind in ('Deployment', 'StatefulSet', 'Service', 'Ingress', 'HTTPRoute', 'GRPCRoute', 'PersistentVolumeClaim')
      and service_id ~ '^[A-Za-z0-9]([A-Za-z0-9_-]{0,61}[A-Za-z0-9])?$' and data #> '{metadata,labels}' ? 'towline/tenant-id'
      and data #> '{metadata,deletionTimestamp}' is null;

create function towline.domain_neighbours(service text, tenant text, domains text[], in_unicode text[]) returns jsonb
language plpgsql stable set jit = off as $$
-- Two things. For each domain, the tenant's other services that have a certificate for it. And the domains that
-- overlap another tenant's on a Gateway, where a wildcard stands for any number of labels.
declare
    wanted record;
    sharers jsonb := '{}';
    contested text[] := '{}';
    zones text[];
begin
    for wanted in select distinct * from unnest(domains, in_unicode) spellings (ascii, unicode) order by 1 loop
        sharers := sharers || jsonb_build_object(wanted.ascii, array(
            select distinct r.service_id from unnest(array[wanted.ascii, wanted.unicode]) spelling, towline.http_rules r
            where towline.zone(r.domain) = towline.zone(spelling) and towline.first_label(r.domain) = towline.first_label(spelling)
              and r.service_id <> service and num_nonnulls(r.certificate_id, r.issuer) > 0
              and (select tenant_id from towline.services where id = r.service_id) = tenant
            order by 1));

        zones := array(select substr(wanted.ascii, place) from generate_series(1, length(wanted.ascii)) place
                       where substr(wanted.ascii, place, 1) = '.');
        if exists (select from towline.served_domains where towline.zone(domain) = any(zones)
                   and towline.first_label(domain) = '*' and tenant_id <> tenant)
        then
            contested := contested || wanted.ascii;
        elsif starts_with(wanted.ascii, '*.') then
            -- No index helps here, and only wildcards come this way.
            if exists (select from towline.served_domains
                       where right(domain, length(wanted.ascii) - 1) = substr(wanted.ascii, 2) and tenant_id <> tenant)
            then
                contested := contested || wanted.ascii;
            end if;
        end if;
    end loop;
    return jsonb_build_array(sharers, contested);
end $$;
