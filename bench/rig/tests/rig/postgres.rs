//! The private server: its life cycle, and that nothing of it is left behind.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};

use pgweir_rig::Postgres;

use crate::{eventually, psql};

fn logs_in(url: &str) -> bool {
    psql(url, "select 1").output().unwrap().status.success()
}

#[test]
fn a_server_wants_its_password_keeps_its_data_over_a_crash_and_vanishes_on_drop() {
    let postgres = Postgres::builder().setting("cluster_name", r"it's a\b").start().unwrap();
    assert!(logs_in(&postgres.url()));
    assert!(!logs_in(&postgres.url().replace(postgres.password(), "wrong")));
    assert_eq!(postgres.psql("show cluster_name").unwrap(), r"it's a\b");

    postgres.psql("create table kept as select 7").unwrap();
    postgres.crash().unwrap();
    assert!(!logs_in(&postgres.url()));
    postgres.resume().unwrap();
    postgres.restart().unwrap();
    assert_eq!(postgres.psql("table kept").unwrap(), "7");

    let (folder, address) = (postgres.socket_folder().to_owned(), postgres.address());
    drop(postgres);
    assert!(!folder.exists());
    assert!(TcpStream::connect(address).is_err());
}

#[test]
fn a_bad_setting_is_reported_in_the_servers_words() {
    let error = Postgres::builder().setting("no_such_setting", 1).start().unwrap_err();
    assert!(error.to_string().contains("no_such_setting"), "{error}");
}

#[test]
fn a_standby_follows_its_primary_and_takes_writes_once_promoted() {
    let primary = Postgres::start().unwrap();
    let standby = primary.standby().unwrap();
    primary.psql("create table copied (n int)").unwrap();
    eventually("the table is copied", || standby.psql("table copied").is_ok());
    assert!(standby.psql("insert into copied values (1)").is_err());
    standby.promote().unwrap();
    standby.psql("insert into copied values (1)").unwrap();
}

/// Runs itself as a child process, which starts a server and waits to be killed.
#[test]
fn a_server_vanishes_when_its_owner_is_killed() {
    const AS_OWNER: &str = "RIG_TEST_OWNER";
    if std::env::var_os(AS_OWNER).is_some() {
        let postgres = Postgres::start().unwrap();
        eprintln!("{} {}", postgres.address(), postgres.socket_folder().display());
        std::io::stdin().lines().next();
        return;
    }
    let mut owner = Command::new(std::env::current_exe().unwrap());
    owner.args(["a_server_vanishes_when_its_owner_is_killed", "--nocapture"]).env(AS_OWNER, "1");
    let mut owner = owner.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(owner.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let (address, folder) = line.split_once(' ').unwrap();
    let address: SocketAddr = address.parse().unwrap();
    assert!(TcpStream::connect(address).is_ok());

    owner.kill().unwrap();
    owner.wait().unwrap();
    eventually("the folder is removed", || !Path::new(folder).exists());
    assert!(TcpStream::connect(address).is_err());
}
