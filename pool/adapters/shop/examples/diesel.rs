//! diesel-async on a pgweir pool. Load `schema.sql` into a database, and then:
//! `cargo run -p pgweir-shop --example diesel -- postgres://user@localhost/db`

// diesel makes a public type of each column.
#![allow(missing_docs)]

use diesel::deserialize::{self, FromSql, FromSqlRow};
use diesel::expression::AsExpression;
use diesel::pg::{Pg, PgValue};
use diesel::prelude::*;
use diesel::query_builder::QueryId;
use diesel::serialize::{self, Output, ToSql, WriteTuple};
use diesel::sql_types::{Integer, Record, SqlType, Text};
use diesel_async::{AsyncConnection, RunQueryDsl};
use pgweir::{BoxError, Pool};
use pgweir_diesel::PoolExt;

/// Places an order and pays for it, or does neither.
pub(crate) async fn buy(pool: &Pool, customer: &str, items: &[&str]) -> Result<Order, BoxError> {
    let ship_to = Address { city: "Oslo".into(), zip: 150 };
    let new = (orders::customer.eq(customer), orders::ship_to.eq(ship_to), orders::items.eq(items));
    let mut connection = pool.get().await?;
    let order = connection.transaction(async |connection| {
        let id: i64 = new.insert_into(orders::table).returning(orders::id).get_result(connection).await?;
        diesel::update(orders::table.find(id)).set(orders::status.eq(Status::Paid)).get_result(connection).await
    });
    Ok(order.await?)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = std::env::args().nth(1).unwrap_or_default();
    let pool = Pool::builder(url).setting("timezone", "UTC").build()?;
    println!("{:?}", buy(&pool, "the corner shop", &["tea", "rice"]).await?);
    Ok(())
}

// The rest is diesel's usual description of a schema, and is the same on any pool.

diesel::table! {
    use diesel::sql_types::*;
    use super::{AddressType, StatusType};

    orders {
        id -> Int8,
        customer -> Text,
        status -> StatusType,
        ship_to -> AddressType,
        items -> Array<Text>,
    }
}

#[derive(SqlType, QueryId)]
#[diesel(postgres_type(name = "status"), enum_type)]
pub struct StatusType;

#[derive(SqlType, QueryId)]
#[diesel(postgres_type(name = "address", schema = "public"))]
pub struct AddressType;

#[derive(Debug, PartialEq, Queryable)]
pub(crate) struct Order {
    pub id: i64,
    pub customer: String,
    pub status: Status,
    pub ship_to: Address,
    pub items: Vec<String>,
}

#[derive(Debug, PartialEq, diesel::types::Enum)]
#[diesel(sql_type = StatusType, rename_all = "snake_case")]
pub(crate) enum Status {
    Open,
    Paid,
}

#[derive(Debug, PartialEq, AsExpression, FromSqlRow)]
#[diesel(sql_type = AddressType)]
pub(crate) struct Address {
    pub city: String,
    pub zip: i32,
}

impl ToSql<AddressType, Pg> for Address {
    fn to_sql<'b>(&'b self, output: &mut Output<'b, '_, Pg>) -> serialize::Result {
        WriteTuple::<(Text, Integer)>::write_tuple(&(&self.city, self.zip), &mut output.reborrow())
    }
}

impl FromSql<AddressType, Pg> for Address {
    fn from_sql(value: PgValue<'_>) -> deserialize::Result<Self> {
        let (city, zip) = FromSql::<Record<(Text, Integer)>, Pg>::from_sql(value)?;
        Ok(Self { city, zip })
    }
}
