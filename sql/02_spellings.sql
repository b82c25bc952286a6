-- A row may spell an international domain in its own script or in ASCII, and both are one domain.
--
-- Indexes and constraints rest on these functions. A change to what one returns needs a migration that reindexes.

-- Labels in any script. Whether an international name is valid, only a worker can tell.
create or replace function towline.is_domain(name text) returns boolean language sql immutable
    return length(name) <= 253 and name ~ '^(([A-Za-z0-9-]|[^[:ascii:]]){1,63}(\.|$))+$' and name !~ '(^|\.)-|-(\.|$)';

-- One label in ASCII, as RFC 3492 has it. The numbers are that standard's.
create or replace function towline.punycode(label text) returns text language plpgsql immutable strict as $$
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

-- `lower` knows only the letters of the database's locale, which may be ASCII alone. These are the Latin, Greek,
-- Cyrillic and Armenian ones.
create or replace function towline.ascii_domain(domain text) returns text language plpgsql immutable strict as $$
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

-- Two domains can overlap only if they are the same after their first label.
create or replace function towline.zone(domain text) returns text language sql immutable
return regexp_replace(towline.ascii_domain(domain), '^[^.]*', '');

create or replace function towline.first_label(domain text) returns text language sql immutable
return split_part(towline.ascii_domain(domain), '.', 1);
