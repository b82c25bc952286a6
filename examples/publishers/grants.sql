-- Gives a role of yours one of two kinds of access. Run it as the owner of Towline's tables, after `towline migrate`.
-- Every later migration renews the grants, and neither kind can read a secret.
--
--   psql "$DATABASE_URL" -v role=platform -f grants.sql                 it defines, enqueues, cancels and reads
--   psql "$DATABASE_URL" -v role=reports -v access=read -f grants.sql   it only reads
\set ON_ERROR_STOP on
\if :{?access}
\else
    \set access write
\endif
select towline.grant_access(:'role', :'access') \gset
