create type status as enum ('open', 'paid');
create type address as (city text, zip int4);

create table orders (
    id int8 generated always as identity primary key,
    customer text not null,
    status status not null default 'open',
    ship_to address not null,
    items text[] not null
);
