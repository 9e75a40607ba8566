//! The extension pgvector, with the crate of the same name.

use pgvector::Vector;
use pgweir::Pool;
use pgweir_rig::Postgres;

#[tokio::test]
async fn vectors_go_both_ways_and_find_their_neighbours() -> Result<(), pgweir::Error> {
    let folder = std::env::var_os("PGWEIR_PGVECTOR_BIN")
        .expect("set PGWEIR_PGVECTOR_BIN to the programs of a PostgreSQL with pgvector; .ci/run shows how to get them");
    let server = Postgres::builder().binaries(folder).start().unwrap();
    let pool = Pool::builder(server.url()).ignore_environment().build()?;
    pool.batch_execute("create extension vector; create table notes (embedding vector(2))").await?;
    for point in [[0.0, 0.0], [1.0, 0.5], [9.0, 9.0]] {
        pool.execute("insert into notes values ($1)", &[&Vector::from(point.to_vec())]).await?;
    }
    // The second time it goes by the types that the pool has remembered.
    for _ in 0..2 {
        let sql = "select embedding from notes order by embedding <-> $1 limit 1";
        let (nearest,): (Vector,) = pool.query_one_as(sql, &[&Vector::from(vec![1.0, 1.0])]).await?;
        assert_eq!(nearest.as_slice(), [1.0, 0.5]);
    }
    Ok(())
}
