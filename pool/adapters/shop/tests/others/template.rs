//! A database for each test, copied from a template. Every test in this folder gets its own in this way.

use std::sync::atomic::{AtomicUsize, Ordering};

use pgweir::{Builder, Error, Pool};
use tokio::sync::OnceCell;

use crate::support::{SCHEMA, count, server_url};

pub async fn fresh_database(url: &str) -> Result<Builder, Error> {
    static TEMPLATE: OnceCell<String> = OnceCell::const_new();
    static COPIES: AtomicUsize = AtomicUsize::new(0);
    let mut admin = Pool::builder(url).connect().await?;
    let make_template = async || {
        let name = format!("test_{}", std::process::id());
        admin.batch_execute(&format!("create database {name}")).await?;
        let mut connection = Pool::builder(url).dbname(&name).connect().await?;
        connection.batch_execute(SCHEMA).await?;
        // A database cannot be copied while anyone is connected to it.
        connection.close().await;
        Ok::<_, Error>(name)
    };
    let template = TEMPLATE.get_or_try_init(make_template).await?;
    let name = format!("{template}_{}", COPIES.fetch_add(1, Ordering::Relaxed));
    admin.batch_execute(&format!("create database {name} template {template}")).await?;
    Ok(Pool::builder(url).dbname(name))
}

#[tokio::test]
async fn each_copy_has_the_schema_and_none_of_anothers_rows() {
    let url = server_url();
    let (one, other) = tokio::try_join!(fresh_database(&url), fresh_database(&url)).unwrap();
    let (one, other) = (one.build().unwrap(), other.build().unwrap());
    one.execute("insert into orders (customer, ship_to, items) values ('a', ('b', 1), '{}')", &[]).await.unwrap();
    assert_eq!((count(&one).await, count(&other).await), (1, 0));
}
