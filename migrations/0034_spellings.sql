-- A row may spell an international domain in its own script or in ASCII, and both are one domain.

create function towline.punycode(label text) returns text language plpgsql immutable strict as $$
-- One label in ASCII, as RFC 3492 has it. The numbers are that standard's.
declare
    digits constant text := 'abcdefghijklmnopqrstuvwxyz0123456789';
    points constant integer[] := array(select ascii(letter) from regexp_split_to_table(label, '') letter);
    plain constant text := regexp_replace(label, '[^[:ascii:]]', '', 'g');
    encoded text := coalesce(nullif(plain, '') || '-', '');
    placed integer := length(plain);
    lowest_unplaced integer := 128;
    bias integer := 72;
    delta integer := 0;
    wanted integer;
    point integer;
    rest integer;
    threshold integer;
begin
    if plain = label then
        return label;
    end if;
    for wanted in select distinct each_point from unnest(points) each_point where each_point >= 128 order by 1 loop
        delta := delta + (wanted - lowest_unplaced) * (placed + 1);
        foreach point in array points loop
            delta := delta + (point < wanted)::integer;
            continue when point <> wanted;

            rest := delta;
            for place in 1 .. 20 loop
                threshold := least(greatest(36 * place - bias, 1), 26);
                exit when rest < threshold;
                encoded := encoded || substr(digits, 1 + threshold + (rest - threshold) % (36 - threshold), 1);
                rest := (rest - threshold) / (36 - threshold);
            end loop;
            encoded := encoded || substr(digits, 1 + rest, 1);

            delta := delta / case when placed = length(plain) then 700 else 2 end;
            placed := placed + 1;
            delta := delta + delta / placed;
            bias := 0;
            while delta > 455 loop
                delta := delta / 35;
                bias := bias + 36;
            end loop;
            bias := bias + 36 * delta / (delta + 38);
            delta := 0;
        end loop;
        delta := delta + 1;
        lowest_unplaced := wanted + 1;
    end loop;
    return 'xn--' || encoded;
end $$;

create function towline.ascii_domain(domain text) returns text language plpgsql immutable strict as $$
-- `lower` knows only the letters of the database's locale, which may be ASCII alone. These are the Latin, Greek,
-- Cyrillic and Armenian ones.
declare
    capitals constant text :=
        'ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÐÑÒÓÔÕÖØÙÚÛÜÝÞĀĂĄĆĈĊČĎĐĒĔĖĘĚĜĞĠĢĤĦĨĪĬĮĴĶĹĻĽŁŃŅŇŊŌŎŐŒŔŖŘŚŜŞŠŢŤŦŨŪŬŮŰŲŴŶŸŹŻŽƠƢƤƦƧƩƬƮƯȘ'
        'ȚΆΈΉΊΌΎΏΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩΪΫЀЁЂЃЄЅІЇЈЉЊЋЌЍЎЏАБВГДЕЖЗИЙКЛМНОПРСТУФХЦЧШЩЪЫЬЭЮЯҐҒҔҖҘҚҜҞҠҢҤҦҨҪҬҮҰҲ'
        'ҴҶҸҺҼҾӀӁӃӅӇӉӋӍӐӒӔӖӘӚӜӞӠӢӤӦӨԱԲԳԴԵԶԷԸԹԺԻԼԽԾԿՀՁՂՃՄՅՆՇՈՉՊՋՌՍՎՏՐՑՒՓՔՕՖẠẢẤẦẨẪẬẮẰẲẴẶẸẺẼẾỀỂỄỆỈỊỌỎỐỒỔỖỘỚỜỞỠỢỤ'
        'ỦỨỪỬỮỰỲỴỶỸ。';
    smalls constant text :=
        'àáâãäåæçèéêëìíîïðñòóôõöøùúûüýþāăąćĉċčďđēĕėęěĝğġģĥħĩīĭįĵķĺļľłńņňŋōŏőœŕŗřśŝşšţťŧũūŭůűųŵŷÿźżžơƣƥʀƨʃƭʈưș'
        'țάέήίόύώαβγδεζηθικλμνξοπρστυφχψωϊϋѐёђѓєѕіїјљњћќѝўџабвгдежзийклмнопрстуфхцчшщъыьэюяґғҕҗҙқҝҟҡңҥҧҩҫҭүұҳ'
        'ҵҷҹһҽҿӏӂӄӆӈӊӌӎӑӓӕӗәӛӝӟӡӣӥӧөաբգդեզէըթժիլխծկհձղճմյնշոչպջռսվտրցւփքօֆạảấầẩẫậắằẳẵặẹẻẽếềểễệỉịọỏốồổỗộớờởỡợụ'
        'ủứừửữựỳỵỷỹ.';
    -- A soft hyphen, a zero-width space, a word joiner and a byte order mark.
    ignored constant text := chr(173) || chr(8203) || chr(8288) || chr(65279);
    folded text;
begin
    -- One that is too long is about to be refused.
    if octet_length(domain) = length(domain) or length(domain) > 255 then
        return rtrim(lower(domain), '.');
    end if;
    folded := rtrim(lower(translate(normalize(domain, nfkc), capitals || ignored, smalls)), '.');
    return (select string_agg(towline.punycode(label), '.' order by place)
            from string_to_table(folded, '.') with ordinality labels (label, place));
end $$;

create or replace function towline.zone(domain text) returns text language sql immutable
return regexp_replace(towline.ascii_domain(domain), '^[^.]*', '');

create or replace function towline.first_label(domain text) returns text language sql immutable
return split_part(towline.ascii_domain(domain), '.', 1);

reindex index towline.http_rules_zone_first_label_idx;

-- A unique index would not open a database that has two spellings already.
create function towline.refuse_second_spelling() returns trigger language plpgsql as $$
declare
    spelling text;
begin
    select domain into spelling from towline.http_rules
    where towline.zone(domain) = towline.zone(new.domain) and towline.first_label(domain) = towline.first_label(new.domain)
      and path = new.path and domain <> new.domain;
    if found then
        raise unique_violation using constraint = 'route_is_unique',
            message = format('there is a rule for this domain and path already, spelled %s', spelling);
    end if;
    return null;
end $$;

create trigger refuse_second_spelling after insert or update of domain, path on towline.http_rules
for each row execute function towline.refuse_second_spelling();

drop function towline.domain_neighbours;
create function towline.domain_neighbours(service text, tenant text, domains text[]) returns jsonb
language plpgsql stable set jit = off as $$
-- Two things. For each domain, the tenant's other services that have a certificate for it. And the domains that
-- overlap another tenant's on a Gateway, where a wildcard stands for any number of labels.
declare
    wanted text;
    sharers jsonb := '{}';
    contested text[] := '{}';
    zones text[];
begin
    for wanted in select distinct unnest(domains) order by 1 loop
        sharers := sharers || jsonb_build_object(wanted, array(
            select distinct r.service_id from towline.http_rules r
            where towline.zone(r.domain) = towline.zone(wanted) and towline.first_label(r.domain) = towline.first_label(wanted)
              and r.service_id <> service and num_nonnulls(r.certificate_id, r.issuer) > 0
              and (select tenant_id from towline.services where id = r.service_id) = tenant
            order by 1));

        zones := array(select substr(wanted, place) from generate_series(1, length(wanted)) place
                       where substr(wanted, place, 1) = '.');
        if exists (select from towline.served_domains where towline.zone(domain) = any(zones)
                   and towline.first_label(domain) = '*' and tenant_id <> tenant)
        then
            contested := contested || wanted;
        elsif starts_with(wanted, '*.') then
            -- No index helps here, and only wildcards come this way.
            if exists (select from towline.served_domains
                       where right(domain, length(wanted) - 1) = substr(wanted, 2) and tenant_id <> tenant)
            then
                contested := contested || wanted;
            end if;
        end if;
    end loop;
    return jsonb_build_array(sharers, contested);
end $$;
