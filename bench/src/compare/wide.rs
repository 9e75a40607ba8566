//! Everything else that a connection does, on one connection, beside tokio-postgres.

use std::pin::pin;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{SinkExt, TryStreamExt};
use tokio::sync::Mutex;

use super::field::{Address, POINT, check_item, each_key};
use super::race::Contestant;

/// The two contestants of a workload, from one operation of each. Both connections run `setup`, and then prepare `sql`.
macro_rules! pair {
    ($at:expr, $setup:expr, $data:ident, $sql:expr, $statement:ident,
     |$ours:ident, $our_key:pat_param| $our_work:expr, |$theirs:ident, $their_key:pat_param| $their_work:expr) => {{
        let (mut connection, client) = ($at.pgweir().connect().await?, $at.tokio_postgres().await?);
        connection.batch_execute($setup).await?;
        client.batch_execute($setup).await?;
        let ours = Arc::new((connection.prepare($sql).await?, Mutex::new(connection)));
        let theirs = Arc::new((client.prepare($sql).await?, client));
        Ok(vec![
            Contestant::new("pgweir", (ours, $data.clone()), |(state, $data), mut meter| async move {
                let ($statement, mut $ours) = (&state.0, state.1.lock().await);
                let _ = (&$data, $statement);
                while let Some($our_key) = meter.next() {
                    $our_work
                }
                Ok(())
            }),
            Contestant::new("tokio-postgres", (theirs, $data), |(state, $data), mut meter| async move {
                let ($statement, $theirs) = &*state;
                let _ = (&$data, $statement);
                while let Some($their_key) = meter.next() {
                    $their_work
                }
                Ok(())
            }),
        ])
    }};
}

pub async fn large_parameter(at: &Address) -> Result<Vec<Contestant>> {
    const ECHO: &str = "select $1::bytea";
    let large = Arc::new(Vec::from_iter((0..4 << 20).map(|index| index as u8)));
    pair!(
        at,
        "",
        large,
        ECHO,
        echo,
        |ours, _| ensure!(ours.query_one(echo, &[&*large]).await?.get::<_, &[u8]>(0) == *large),
        |theirs, _| ensure!(theirs.query_one(echo, &[&*large]).await?.get::<_, &[u8]>(0) == *large)
    )
}

pub async fn wide_rows(at: &Address) -> Result<Vec<Contestant>> {
    macro_rules! check {
        ($rows:expr) => {{
            let rows = $rows;
            let sum: i32 = rows.iter().flat_map(|row| (0..200).map(|column| row.get::<_, i32>(column))).sum();
            ensure!(sum == 200 * 5_050, "wrong rows");
        }};
    }
    let sql: Arc<str> = format!("select {} from generate_series(1, 100) n", ["n"; 200].join(", ")).into();
    pair!(at, "", sql, &sql, wide, |ours, _| check!(ours.query(wide, &[]).await?), |theirs, _| check!(
        theirs.query(wide, &[]).await?
    ))
}

pub async fn stream(at: &Address) -> Result<Vec<Contestant>> {
    const MILLION: &str = "select generate_series(1, 1000000)";
    macro_rules! check {
        ($rows:expr) => {{
            let mut expected = 1..=1_000_000;
            while let Some(row) = $rows.try_next().await? {
                ensure!(expected.next() == Some(row.get::<_, i32>(0)), "a wrong row");
            }
            ensure!(expected.is_empty(), "too few rows");
        }};
    }
    let nothing = Arc::new(());
    pair!(
        at,
        "",
        nothing,
        MILLION,
        million,
        |ours, _| {
            let mut rows = ours.query_stream(million, &[]).await?;
            check!(rows)
        },
        |theirs, _| {
            let mut rows = pin!(theirs.query_raw(million, [0i32; 0]).await?);
            check!(rows)
        }
    )
}

pub async fn copy_in(at: &Address) -> Result<Vec<Contestant>> {
    const COPY: &str = "copy sink from stdin where n < 0";
    let lines = Arc::new(Vec::from_iter((-1..100_000).map(|number| Bytes::from(format!("{number}\tline {number}\n")))));
    pair!(
        at,
        "create temp table sink (n int4, line text)",
        lines,
        COPY,
        statement,
        |ours, _| {
            let mut copy = ours.copy_in(COPY).await?;
            for line in lines.iter() {
                copy.send(line).await?;
            }
            ensure!(copy.finish().await? == 1, "a wrong number of rows");
        },
        |theirs, _| {
            let mut copy = pin!(theirs.copy_in(statement).await?);
            for line in lines.iter() {
                copy.feed(line.clone()).await?;
            }
            ensure!(copy.finish().await? == 1, "a wrong number of rows");
        }
    )
}

pub async fn copy_out(at: &Address) -> Result<Vec<Contestant>> {
    const COPY: &str = "copy (select id, name from items where id <= 100000) to stdout";
    macro_rules! check {
        ($copy:expr, $length:expr) => {{
            let mut received = 0;
            while let Some(data) = $copy.try_next().await? {
                received += data.len();
            }
            ensure!(received == $length, "a wrong amount of data");
        }};
    }
    let length = Arc::new((1..=100_000).map(|id| format!("{id}\titem {id}\n").len()).sum::<usize>());
    pair!(
        at,
        "",
        length,
        COPY,
        statement,
        |ours, _| {
            let mut copy = ours.copy_out(COPY).await?;
            check!(copy, *length)
        },
        |theirs, _| {
            let mut copy = pin!(theirs.copy_out(statement).await?);
            check!(copy, *length)
        }
    )
}

pub async fn pipeline(at: &Address) -> Result<Vec<Contestant>> {
    let nothing = Arc::new(());
    pair!(
        at,
        "",
        nothing,
        POINT,
        point,
        |ours, first| {
            let mut pipeline = ours.pipeline().await?;
            for key in first..first + 1_000 {
                pipeline.push(point, &[&key]).await?;
            }
            for (key, result) in (first..).zip(pipeline.finish().await?) {
                let row = &result.rows[0];
                check_item(key, (row.get(0), row.get(1), row.get(2), row.get(3)))?;
            }
        },
        |theirs, first| {
            let reads = (first..first + 1_000).map(async |key| theirs.query_one(point, &[&key]).await);
            for (key, row) in (first..).zip(try_join_all(reads).await?) {
                check_item(key, (row.get(0), row.get(1), row.get(2), row.get(3)))?;
            }
        }
    )
}

/// Each text is new, and is passed as a string.
pub async fn uncached(at: &Address) -> Result<Vec<Contestant>> {
    macro_rules! read {
        ($client:expr, $key:expr) => {{
            let row = $client.query_one(&format!("select id + {} from items where id = $1", $key), &[&$key]).await?;
            ensure!(row.get::<_, i32>(0) == 2 * $key, "a wrong row");
        }};
    }
    let nothing = Arc::new(());
    pair!(at, "", nothing, "", unused, |ours, key| read!(ours, key), |theirs, key| read!(theirs, key))
}

/// A SCRAM login and a first statement.
pub async fn connect(at: &Address) -> Result<Vec<Contestant>> {
    Ok(vec![
        each_key!("pgweir", at.pgweir().build()?, |pool, _| {
            ensure!(pool.acquire().await?.detach().simple_query("select 1").await?.len() == 1, "no row")
        }),
        each_key!("tokio-postgres", at.clone(), |at, _| {
            ensure!(at.tokio_postgres().await?.simple_query("select 1").await?.len() == 3, "no row")
        }),
    ])
}
