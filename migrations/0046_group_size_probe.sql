-- To tell a large group from a small one, this trigger reads at most 101 members. A bitmap scan reads all of them before
-- it returns the first, and it does so for each member that ends.
alter function towline.announce_group() set enable_bitmapscan = off;
