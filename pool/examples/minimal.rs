//! The least that uses the pool: `cargo run --example minimal -- postgres://user@localhost/db`

#[tokio::main]
async fn main() -> Result<(), pgweir::Error> {
    let url = std::env::args().nth(1).unwrap_or_default();
    let pool = pgweir::Pool::builder(url).max_size(5).build()?;

    let row = pool.query_one("select $1::int4 + 1", &[&41i32]).await?;
    println!("{}", row.get::<_, i32>(0));

    let mut lease = pool.acquire().await?;
    let mut transaction = lease.transaction().await?;
    transaction.execute("create temp table notes (body text)", &[]).await?;
    transaction.commit().await?;
    println!("{}", pool.diagnose());
    Ok(())
}
