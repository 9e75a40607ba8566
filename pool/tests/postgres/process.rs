//! What depends on the state of a whole process. Each test runs itself again in a child, which is given a server.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use pgweir::Pool;

use crate::support::server;

const URL: &str = "PGWEIR_TEST_CHILD_URL";

/// In the parent, returns what the child wrote to its standard error.
fn in_child<F: Future<Output = ()>>(test: impl FnOnce(Pool) -> F) -> Option<String> {
    if let Ok(url) = env::var(URL) {
        let pool = Pool::builder(url).ignore_environment().max_size(1).build().unwrap();
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test(pool));
        return None;
    }
    let mut child = Command::new("sh");
    child.args(["-c", "ulimit -n 100 && exec \"$@\"", "sh"]).arg(env::current_exe().unwrap());
    child.env("PGDATABASE", OsStr::from_bytes(b"caf\xe9"));
    let output =
        child.args(["--exact", std::thread::current().name().unwrap()]).env(URL, server().url()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    Some(String::from_utf8(output.stderr).unwrap())
}

#[test]
fn a_process_with_no_spare_descriptor_keeps_its_connections() {
    in_child(async |pool| {
        pool.ready().await.unwrap();
        let _all: Vec<File> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
        // The rollback is done on the pool's thread, so each round moves the socket there and back.
        for _ in 0..5 {
            pool.acquire().await.unwrap().batch_execute("begin").await.unwrap();
        }
        assert_eq!(pool.metrics().opened, 1);
    });
}

/// These tests turn on the `log` feature of `tracing`, as actix-web does.
#[test]
fn a_healthy_pool_writes_nothing_to_env_logger_at_info() {
    let log = in_child(async |pool| {
        env_logger::builder().parse_filters("info").init();
        for number in 0..20 {
            pool.labelled("route").execute("select $1::int4", &[&number]).await.unwrap();
            pool.batched().query("select 1", &[]).await.unwrap();
            pool.begin().await.unwrap().commit().await.unwrap();
        }
        pool.batch_execute("do $$ begin raise warning 'the only line'; end $$").await.unwrap();
    });
    assert!(log.as_ref().is_none_or(|log| log.lines().count() == 1 && log.contains("the only line")), "{log:?}");
}

#[test]
fn a_variable_that_is_not_utf8_is_an_error_unless_the_string_overrides_it() {
    in_child(async |_| {
        let error = Pool::builder("host=127.0.0.1 port=1").build().unwrap_err();
        assert!(error.to_string().starts_with("PGDATABASE must be text in UTF-8"), "{error}");
        Pool::builder("host=127.0.0.1 port=1 dbname=shop").build().unwrap();
    });
}
