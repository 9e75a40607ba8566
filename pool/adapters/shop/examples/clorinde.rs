//! Generated code on a pgweir pool. Load `schema.sql` into a database, and then:
//! `cargo run -p pgweir-shop --example clorinde -- postgres://user@localhost/db`

use pgweir::{Error, Pool};
use pgweir_clorinde::PoolExt;
use shop_queries::queries::orders::{self, Order};
use shop_queries::types::{AddressBorrowed, Status};

/// Places an order and pays for it, or does neither.
pub(crate) async fn buy(pool: &Pool, customer: &str, items: &[&str]) -> Result<Order, Error> {
    let mut client = pool.get().await?;
    let transaction = client.transaction().await?;
    let ship_to = AddressBorrowed { city: "Oslo", zip: 150 };
    let id = orders::place().bind(&transaction, &customer, &ship_to, &items).one().await?;
    orders::set_status().bind(&transaction, &Status::paid, &id).await?;
    transaction.commit().await?;
    orders::by_id().bind(&client, &id).one().await
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let pool = Pool::builder(std::env::args().nth(1).unwrap_or_default()).build()?;
    println!("{:?}", buy(&pool, "the corner shop", &["tea", "rice"]).await?);
    Ok(())
}
