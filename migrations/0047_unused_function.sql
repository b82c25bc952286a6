-- Nothing calls this one. `fronts_of_tenant` and `interrupts` have no caller either, but they are part of schema 7,
-- whose functions stay.
drop function towline.is_released;
