-- A table in a publication, such as one `for all tables`, can be updated or deleted from only if its rows can be
-- told apart by columns that are published. Generated ones aren't.

alter table towline.tolerations replica identity full;
alter table towline.endpoints replica identity full;
alter table towline.wake_ups replica identity full;

create unique index ports_as_published on towline.ports (service_id, port, protocol);
alter table towline.ports replica identity using index ports_as_published;
