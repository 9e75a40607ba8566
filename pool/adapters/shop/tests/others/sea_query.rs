//! SQL and values from sea-query.

use sea_query::{Expr, ExprTrait, PostgresQueryBuilder, Query};
use sea_query_postgres::PostgresBinder;

use crate::support::pool;

#[tokio::test]
async fn a_built_query_runs_with_its_values() -> Result<(), pgweir::Error> {
    let pool = pool(1).await;
    pool.batch_execute("create table stock (name text, count int4); insert into stock values ('tea', 3), ('it''s', 9)")
        .await?;
    // The second time it goes by the types that the pool has remembered.
    for _ in 0..2 {
        let mut query = Query::select();
        query.column("name").from("stock").and_where(Expr::col("count").gt(5)).and_where(Expr::col("name").ne("tea"));
        let (sql, values) = query.limit(10).build_postgres(PostgresQueryBuilder);
        let names: Vec<(String,)> = pool.query_as(&sql, &values.as_params()).await?;
        assert_eq!(names, [("it's".into(),)]);
    }
    Ok(())
}
