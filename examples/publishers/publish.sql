-- Defines a service and starts it: psql "$DATABASE_URL" -v tenant=acme -f publish.sql
-- The task exists if and only if the transaction commits, so it can never overtake its own rows.
\set ON_ERROR_STOP on
begin;
select towline.define(jsonb_build_object(
    'tenant', jsonb_build_object('id', :'tenant'),
    'services', '[{"id": "hello", "image": "localhost/web:1", "ports": [{"port": 8080, "protocol": "http"}]}]'::jsonb));
select towline.enqueue('start', '{"service_id": "hello"}', username => 'mia') as task_id;
commit;

-- From now on: select state, code, message from towline.task_status where id = '<task_id>';
