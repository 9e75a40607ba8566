//! A whole connection against a server that logs it in and then says anything. Every call must end,
//! with no panic and no large allocation.

#![no_main]

use std::sync::LazyLock;

use pgweir::{Connection, Error, Pool, PreparedStatements, Row};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;
use tokio::runtime::Runtime;

const TAGS: &[u8] = b"123tTnDCIZENSAGHdcs?";
/// The login, and a refusal of each of the two questions that a new connection asks.
const GREETING: &[u8] = b"R\0\0\0\x08\0\0\0\0Z\0\0\0\x05I\
    E\0\0\0\x05\0Z\0\0\0\x05IE\0\0\0\x05\0Z\0\0\0\x05I";

struct Stage {
    runtime: Runtime,
    listener: UnixListener,
    folder: tempfile::TempDir,
}

static STAGE: LazyLock<Stage> = LazyLock::new(|| {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let listener = runtime.block_on(async { UnixListener::bind(folder.path().join(".s.PGSQL.5432")).unwrap() });
    Stage { runtime, listener, folder }
});

fn decode(row: &Row) {
    for index in 0..row.len() {
        drop((row.try_get::<_, i32>(index), row.try_get::<_, &str>(index), row.try_get::<_, Vec<i32>>(index)));
    }
}

async fn call(connection: &mut Connection, which: u8) -> Result<(), Error> {
    match which % 8 {
        0 => connection.query("a", &[]).await?.iter().for_each(decode),
        1 => drop(connection.execute("b", &[&1i32]).await?),
        2 => connection.simple_query("c").await?.iter().for_each(decode),
        3 => {
            let mut transaction = connection.transaction().await?;
            transaction.batch_execute("d").await?;
            transaction.commit().await?;
        }
        4 => {
            let mut pipeline = connection.pipeline().await?;
            pipeline.push("a", &[]).await?;
            pipeline.push("a", &[]).await?;
            pipeline.finish().await?;
        }
        5 => {
            let mut copy = connection.copy_in("e").await?;
            copy.send(b"data").await?;
            copy.finish().await?;
        }
        6 => drop(connection.copy_out("f").await?.try_next().await?),
        _ => drop(connection.notification().await?),
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|input: (bool, [u8; 3], Vec<(u8, &[u8])>)| {
    let (named, calls, messages) = input;
    let mut said = GREETING.to_vec();
    for (tag, body) in messages {
        said.push(TAGS[usize::from(tag) % TAGS.len()]);
        said.extend((body.len() as u32 + 4).to_be_bytes());
        said.extend(body);
    }
    let server = async {
        let (mut socket, _) = STAGE.listener.accept().await.unwrap();
        socket.write_all(&said).await.ok();
        socket.shutdown().await.ok();
        socket.read_to_end(&mut Vec::new()).await.ok();
    };
    let client = async {
        let choice = if named { PreparedStatements::Named } else { PreparedStatements::Unnamed };
        let builder = Pool::builder(format!("host={} user=u", STAGE.folder.path().display())).ignore_environment();
        let mut connection = builder.reset_session(false).prepared_statements(choice).connect().await.unwrap();
        for which in calls {
            drop(call(&mut connection, which).await.map_err(|error| error.to_string()));
        }
    };
    STAGE.runtime.block_on(async { tokio::join!(server, client) });
});
