--: Order()
--: Summary()

--! place
insert into orders (customer, ship_to, items) values (:customer, :ship_to, :items) returning id;

--! set_status
update orders set status = :status where id = :id;

--! by_id : Order
select id, customer, status, ship_to, items from orders where id = :id;

--! with_status : Order
select id, customer, status, ship_to, items from orders where status = any(:statuses) order by id;

--! customer
select customer from orders where id = :id;

--! summaries : Summary
select id, customer, status from orders where id <= :last order by id;

--! up_to : Order
select id, customer, status, ship_to, items from orders where id <= :last order by id;

--! numbers
select generate_series(1, :last::int4) as n;

--! sleep
select 1 as one from pg_sleep(:seconds);
