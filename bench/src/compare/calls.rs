//! pgweir's conveniences, each beside the plain call that it wraps.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::field::{Address, POINT, POOL_SIZE, THOUSAND, UPDATE, check_item, check_items, each_key, item};
use super::race::Contestant;

fn plain_read(at: &Address, sql: &'static str, count: usize) -> Result<Contestant> {
    Ok(each_key!("pool.query", at.pgweir().build()?, |pool, key| {
        check_items!(key, count, pool.query(sql, &[&key]).await?)
    }))
}

fn plain_transaction(at: &Address) -> Result<Contestant> {
    Ok(each_key!("lease.transaction", at.pgweir().build()?, |pool, key| {
        let mut lease = pool.acquire().await?;
        let mut open = lease.transaction().await?;
        ensure!(open.execute(UPDATE, &[&key]).await? == 1, "a wrong number of rows");
        open.commit().await?
    }))
}

pub async fn within(at: &Address) -> Result<Vec<Contestant>> {
    let viewed = each_key!("pgweir", at.pgweir().build()?, |pool, key| {
        let view = pool.labelled("GET /items").within(Duration::from_secs(5));
        check_items!(key, 1, view.query(POINT, &[&key]).await?)
    });
    Ok(vec![viewed, plain_read(at, POINT, 1)?])
}

pub async fn until(at: &Address) -> Result<Vec<Contestant>> {
    let viewed = each_key!("pgweir", at.pgweir().build()?.limited(POOL_SIZE), |pool, key| {
        let view = pool.until(Instant::now() + Duration::from_secs(5));
        check_items!(key, 1, view.query(POINT, &[&key]).await?)
    });
    Ok(vec![viewed, plain_read(at, POINT, 1)?])
}

pub async fn begin(at: &Address) -> Result<Vec<Contestant>> {
    let owned = each_key!("pgweir", at.pgweir().build()?, |pool, key| {
        let mut open = pool.begin().await?;
        ensure!(open.execute(UPDATE, &[&key]).await? == 1, "a wrong number of rows");
        open.commit().await?
    });
    Ok(vec![owned, plain_transaction(at)?])
}

pub async fn run(at: &Address) -> Result<Vec<Contestant>> {
    let retrying = each_key!("pgweir", at.pgweir().build()?, |pool, key| {
        let update = pool.build_transaction().run(|open| Box::pin(async move { open.execute(UPDATE, &[&key]).await }));
        ensure!(update.await? == 1, "a wrong number of rows")
    });
    Ok(vec![retrying, plain_transaction(at)?])
}

pub async fn query_as(at: &Address) -> Result<Vec<Contestant>> {
    #[derive(pgweir::FromRow)]
    struct Item {
        id: i32,
        name: String,
        price: f64,
        stocked: bool,
    }
    let mapped = each_key!("pgweir", at.pgweir().build()?, |pool, first| {
        let items: Vec<Item> = pool.query_as(THOUSAND, &[&first]).await?;
        ensure!(items.len() == 1_000, "a wrong number of rows");
        for (key, Item { id, name, price, stocked }) in (first..).zip(items) {
            check_item(key, (id, &name, price, stocked))?;
        }
    });
    Ok(vec![mapped, plain_read(at, THOUSAND, 1_000)?])
}

pub async fn owned_stream(at: &Address) -> Result<Vec<Contestant>> {
    macro_rules! check_stream {
        ($client:expr, $first:ident) => {{
            let (mut rows, mut key) = ($client.query_stream(THOUSAND, &[&$first]).await?, $first);
            while let Some(row) = rows.try_next().await? {
                check_item(key, item!(row))?;
                key += 1;
            }
            ensure!(key == $first + 1_000, "a wrong number of rows")
        }};
    }
    Ok(vec![
        each_key!("pgweir", at.pgweir().build()?, |pool, first| check_stream!(pool, first)),
        each_key!("lease.query_stream", at.pgweir().build()?, |pool, first| {
            let mut lease = pool.acquire().await?;
            check_stream!(lease, first)
        }),
    ])
}

pub async fn batched(at: &Address) -> Result<Vec<Contestant>> {
    let batched = each_key!("pgweir", at.pgweir().build()?, |pool, key| {
        check_items!(key, 1, pool.batched().query(POINT, &[&key]).await?)
    });
    Ok(vec![batched, plain_read(at, POINT, 1)?])
}
