-- From here on one version of Towline serves a database at a time, and migrations hold only tables, indexes and data.
-- Functions, views and triggers are in sql/, which is loaded after them. Those that stay here are replaced by it.

drop trigger announce_group on towline.tasks;
drop trigger carry_out_cancellation on towline.cancellations;
drop trigger check_certificate on towline.certificates;
drop trigger check_dependency on towline.dependencies;
drop trigger check_http_rule on towline.http_rules;
drop trigger check_service on towline.services;
drop trigger check_tenant on towline.tenants;
drop trigger describe_older_type on towline.tasks;
drop trigger forget_runs on towline.service_states;
drop trigger note_plain_text on towline.certificates;
drop trigger note_plain_text on towline.config_files;
drop trigger note_plain_text on towline.env;
drop trigger note_plain_text on towline.plugin_env;
drop trigger record_borrowed_claims on towline.releases;
drop trigger record_namespace on towline.service_states;
drop trigger refuse_policed_namespace on towline.tenants;
drop trigger refuse_second_spelling on towline.http_rules;
drop trigger refuse_until_compared on towline.http_rules;
drop trigger refuse_until_compared on towline.services;
drop trigger refuse_until_compared on towline.tenants;
drop trigger wake_up on towline.tasks;

drop function
    towline.admit, towline.admit_batch, towline.announce, towline.announce_all, towline.announce_group,
    towline.awaits_comparison, towline.beat, towline.begin_batch, towline.begin_job, towline.begin_scheduled_run,
    towline.behind_gates, towline.blame, towline.blocker, towline.blocking_session, towline.blocking_task_or_gate,
    towline.cancel_now, towline.cancel_restored_tasks, towline.carry_out_cancel, towline.carry_out_cancellation,
    towline.check_certificate, towline.check_dependency, towline.check_http_rule, towline.check_service,
    towline.check_tenant, towline.checkpoint, towline.claim, towline.claim_domain, towline.claim_fairly,
    towline.clear_services, towline.close_runs, towline.columns_of, towline.conclude, towline.consider_repair,
    towline.decide, towline.default_namespace, towline.definition, towline.definition_format, towline.definition_parts,
    towline.depose_leaders, towline.describe, towline.describe_lasting, towline.describe_older_type,
    towline.describe_run, towline.describe_session, towline.dispute_cluster, towline.domain_neighbours,
    towline.drift_policy, towline.end_job, towline.end_run, towline.end_task, towline.end_tasks, towline.expand_groups,
    towline.expire, towline.expire_domain_locks, towline.expire_runs, towline.exported_env, towline.find_tasks,
    towline.finish, towline.finish_all, towline.finish_comparison, towline.first_behind, towline.forget,
    towline.forget_runs, towline.format_needed, towline.fresh_count, towline.fronts_after, towline.fronts_of_tenant,
    towline.give_grants, towline.grant_as_on_tasks, towline.has_number_out_of_range, towline.has_policy,
    towline.head_of_line, towline.interrupter, towline.interrupts, towline.interrupts_of, towline.is_at_home,
    towline.is_trusted, towline.isolated_addresses, towline.items_at, towline.keep_domains, towline.keep_findings,
    towline.keep_leases, towline.keep_namespace, towline.last_rival, towline.latest_outlines, towline.lead_mirror,
    towline.list_tasks, towline.lock_domain, towline.lock_fairest, towline.lock_gates, towline.lock_held,
    towline.lock_holders, towline.lock_oldest, towline.lock_order, towline.looks_restored, towline.make_way,
    towline.may_repair, towline.members_of, towline.mistake, towline.names_wrong_tenant, towline.namespaces_of,
    towline.newest_format, towline.next_barrier, towline.note_plain_text, towline.object_at, towline.observe,
    towline.open_releases, towline.outline_with_names, towline.overlooked, towline.parts_of, towline.pass_gates,
    towline.policy_state, towline.postpone, towline.promote, towline.promote_locked, towline.promote_overlooked,
    towline.prompts_to_observe, towline.publish_status, towline.quantity, towline.read_definitions, towline.read_inbox,
    towline.read_services, towline.reconsider, towline.record_borrowed_claims, towline.record_home,
    towline.record_namespace, towline.record_orphans, towline.record_pull_secret, towline.refuse, towline.refuse_field,
    towline.refuse_policed_namespace, towline.refuse_second_spelling, towline.refuse_until_compared,
    towline.release_names, towline.release_outline, towline.release_vanished_orphans, towline.renew,
    towline.renew_grants, towline.replace_cluster, towline.requeue_orphans, towline.require_comparison, towline.rfc3339,
    towline.root_blocker, towline.rows_of, towline.seal_secret, towline.secret_columns, towline.service_records,
    towline.services_to_clear, towline.show_output, towline.skip_flush, towline.slots_held, towline.snapshot,
    towline.store_drift, towline.store_status, towline.stored_row, towline.stored_secrets, towline.stored_value,
    towline.successor, towline.take_in, towline.task_holder, towline.unclaimed, towline.unfit_key,
    towline.unmended_failures, towline.unmet_prerequisites, towline.upgrade_behind, towline.use_namespace,
    towline.wake_up, towline.witness_cluster, towline.write_documents, towline.write_resources, towline.write_row,
    towline.write_statuses;

alter table towline.pool
    -- The one version that may serve, and those that it has shut out.
    add column version text,
    add column earlier_versions text[] not null default '{}',
    -- What the next version drops before it migrates.
    add column internal_functions text[] not null default '{}';

-- Having no default, the column also keeps the workers of earlier releases from leading again.
alter table towline.leaders add column version text not null default '';
alter table towline.leaders alter column version drop default;

-- As in `pool.version`. A worker that was shut out still says that it is alive, and must not count as ready.
alter table towline.workers add column build text;

alter table towline.service_states drop column format;

alter table towline.tasks
    drop column format,
    -- Tells this claim from every other. The count in `lease` can't, since a crash may take back a claim.
    add column token integer,
    -- Why its last attempt put it back in line.
    add column postponed_for text,
    add column is_cancelled_by_restore boolean not null default false;

update towline.tasks set is_cancelled_by_restore = true
where state = 'cancelled' and starts_with(message, 'the database was restored');

-- A platform's cancellation ends tasks without the order lock, so it can miss one that stood behind them. They are
-- listed here until a worker has looked again under that lock.
create table towline.vacated_places (
    id bigint generated always as identity primary key,
    task_id text collate "C" not null);

-- A stamp no longer has the transaction that wrote a row, which maintenance such as pg_repack changes.
update towline.continuity set stamp = regexp_replace(stamp, '^([0-9]+/[0-9]+)/[0-9]+$', '\1');
update towline.inbox set stamp = regexp_replace(stamp, '^([0-9]+/[0-9]+)/[0-9]+$', '\1');
alter table towline.continuity add column beat_transaction xid8;

-- It has a row from when the tables were emptied, as for a restore of only their data, until a worker has seen that.
create table towline.truncations (truncated_at timestamptz primary key default clock_timestamp());
