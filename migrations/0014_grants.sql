-- A grant on all tables covers only those that existed then. So that such a role keeps working, as
-- a platform's or as the workers', it gets on the newer tables what it has on towline.tasks.
do $$
declare
    granted record;
begin
    for granted in
        select privilege_type, case when grantee = 0 then 'public' else grantee::regrole::text end as role
        from pg_class, aclexplode(relacl)
        where oid = 'towline.tasks'::regclass and privilege_type in ('SELECT', 'INSERT', 'UPDATE', 'DELETE')
    loop
        execute format('grant %s on towline.used_namespaces, towline.domain_locks, towline.gates, towline.gate_waits,
                                    towline.intake, towline.rescue, towline.cancellations to %s', granted.privilege_type, granted.role);
    end loop;
end $$;
