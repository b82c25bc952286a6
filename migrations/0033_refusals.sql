alter table towline.outbox add column refusals smallint not null default 0;
comment on column towline.outbox.refusals is 'How often a subscriber''s queue has refused the event.';
