//! Connection strings, variables, the service file and the password file mean what they mean to psql.

use pgweir_rig::Postgres;

use crate::oracle::{Oracle, connects, refused};

/// A server with a user, password and database whose names all need escaping.
fn awkward_server() -> (Postgres, Oracle) {
    let postgres = Postgres::start().unwrap();
    postgres.psql(r#"create role "me@shop" login password 'p@ss/w:rd 100%''é\'"#).unwrap();
    postgres.psql("create role plain login password 'a#b?c+d:e'").unwrap();
    postgres.psql(r#"create database "café db""#).unwrap();
    let mut oracle = Oracle::new(&postgres);
    oracle.define("escaped_socket", postgres.socket_folder().display().to_string().replace('/', "%2F"));
    (postgres, oracle)
}

#[tokio::test]
async fn uris_are_read_as_psql_reads_them() {
    let (_postgres, oracle) = awkward_server();
    let cases = [
        connects("postgres://postgres:{password}@127.0.0.1:{port}/postgres", "user=postgres db=postgres"),
        connects("postgresql://postgres:{password}@localhost:{port}", "db=postgres port={port} via=tcp"),
        connects("postgres://postgres:{password}@127.0.0.1:{port}/?", "db=postgres"),
        connects(
            "postgres://me%40shop:p%40ss%2Fw%3Ard%20100%25'%C3%A9%5C@127.0.0.1:{port}/caf%C3%A9%20db",
            "user=me@shop db=café db",
        ),
        connects("postgres://plain:a#b?c+d:e@127.0.0.1:{port}/postgres", "user=plain"),
        connects("postgres:///template1?host=127.0.0.1&port={port}&user=postgres&password={password}", "db=template1"),
        connects("postgres://plain@127.0.0.1:1/nothing?port={port}&dbname=postgres&password=a#b?c+d:e", "user=plain"),
        connects("postgres://postgres@{escaped_socket}:{port}", "via=socket"),
        connects("postgres://:{port}/postgres?host={socket}&user=me@shop", "user=me@shop"),
        connects("postgres://postgres:{password}@[::ffff:127.0.0.1]:{port}", "via=tcp"),
        connects("postgres://postgres:{password}@[::1]:{port},127.0.0.1:{port}", "via=tcp"),
        connects("postgres://postgres:{password}@127.0.0.1:{port}?application_name=a+b%20c", "app=a+b c"),
        connects("postgres://postgres:{password}@127.0.0.1:{port}?options=-c%20search_path%3Dshop", "path=shop"),
        refused("postgres://postgres:{password}@127.0.0.1:{port}?pgbouncer=true", "\"pgbouncer\""),
        refused("postgres://postgres:{password}@127.0.0.1:{port}?schema=public", "options=-csearch_path="),
        connects("postgres://postgres:{password}@127.0.0.1:{port}?options=-csearch_path%3Dshop", "path=shop"),
        refused("postgres://postgres@127.0.0.1:{port}?password={password}&amp;dbname=postgres", "write & alone"),
        refused("jdbc:postgresql://127.0.0.1:{port}/postgres?password={password}", "jdbc:"),
        refused("postgres://postgres:{password}@127.0.0.1:{port}?sslmode", "no ="),
        refused("postgres://postgres:{password}@127.0.0.1:{port}/post%00gres", "NUL"),
        refused("postgres://postgres:{password}%@127.0.0.1:{port}", "percent-encoding"),
        refused("postgres://postgres:{password}@127.0.0.1:99999", "port must be"),
        refused("postgres://postgres:{password}@[::1:{port}", "IPv6"),
        refused("postgres://postgres:{password}@127.0.0.1:{port}/absent", "\"absent\" does not exist"),
        refused("postgres://postgres:wrong@127.0.0.1:{port}", "password authentication failed"),
        refused("postgres://postgres@127.0.0.1:{port}", "password"),
    ];
    oracle.check(cases).await;
}

#[tokio::test]
async fn pairs_are_read_as_psql_reads_them() {
    let (_postgres, oracle) = awkward_server();
    let cases = [
        connects("{tcp}", "user=postgres db=postgres port={port} via=tcp tls=no"),
        connects("  {tcp}\n\tdbname = template1  ", "db=template1"),
        connects(r"{tcp} user=me@shop password='p@ss/w:rd 100%\'é\\' dbname=café\ db", "user=me@shop db=café db"),
        connects("{tcp} dbname=absent dbname=''", "db=postgres"),
        connects("host={socket} port={port} user=postgres sslmode=disable", "via=socket"),
        connects("{tcp} host=never.invalid hostaddr=127.0.0.1", "via=tcp"),
        connects("{tcp} host='' hostaddr=127.0.0.1", "via=tcp"),
        connects("{tcp} host={dir},127.0.0.1", "via=tcp"),
        connects(r"{tcp} options='-c search_path=a,\\ b -c work_mem=8MB'", "path=a, b"),
        connects("{tcp} fallback_application_name=spare application_name=chosen", "app=chosen"),
        connects("{tcp} connect_timeout=10 keepalives=1 keepalives_idle=5 keepalives_interval=2", "via=tcp"),
        connects("{tcp} connect_timeout=-1 keepalives=0 keepalives_count=2 tcp_user_timeout=5000", "via=tcp"),
        connects("{tcp} gssencmode=disable client_encoding=UTF8 sslcompression=0 krbsrvname=postgres", "via=tcp"),
        connects("{tcp} host=127.0.0.1,localhost load_balance_hosts=random", "via=tcp").since(16),
        refused("{tcp} dbnam=postgres", "\"dbnam\""),
        refused("{tcp} database=postgres", "write dbname"),
        refused("{tcp} keepalives_retries=3", "write keepalives_count"),
        refused("Host=127.0.0.1;Username=postgres;Password={password}", "semicolons"),
        connects("{tcp} application_name='a;user=b port=c'", "app=a;user=b port=c"),
        refused("{tcp} dbname='postgres", "closing quote"),
        refused("{tcp} sslmode=maybe", "sslmode must be one of"),
        refused("{tcp} connect_timeout=soon", "connect_timeout must be"),
        refused("{tcp} host=127.0.0.1,127.0.0.1,127.0.0.1 port={port},{port}", "2 entries for 3 hosts"),
        refused("{tcp} hostaddr=localhost", "numeric"),
        refused("{tcp} host={dir}", "{dir}"),
        refused("{tcp} options=--no_such_setting=1", "no_such_setting"),
        refused("{tcp} gssencmode=require", "GSSAPI"),
        refused("{tcp} channel_binding=require", "channel"),
    ];
    oracle.check(cases).await;
}

#[tokio::test]
async fn variables_and_services_fill_in_what_the_string_leaves_out() {
    let (_postgres, oracle) = awkward_server();
    let shop = "[shop]\r\n# a comment\r\nhost=127.0.0.1\r\nport={port}\r\nuser=postgres\r\npassword={password}\r\n";
    oracle.file(".pg_service.conf", &format!("{shop}dbname=template1\r\n"));
    oracle.file("etc/pg_service.conf", &shop.replace("shop", "shared"));
    let cases = [
        connects("postgres://", "user=plain db=café db port={port} via=tcp tls=no client= app=env path=env")
            .with("PGHOST", "127.0.0.1")
            .with("PGPORT", "{port}")
            .with("PGUSER", "plain")
            .with("PGPASSWORD", "a#b?c+d:e")
            .with("PGDATABASE", "café db")
            .with("PGAPPNAME", "env")
            .with("PGOPTIONS", "-c search_path=env"),
        connects("{tcp}", "user=postgres").with("PGUSER", "plain").with("PGPASSWORD", "wrong").with("PGPORT", "1"),
        connects("{tcp} dbname=''", "db=postgres").with("PGDATABASE", "template1"),
        connects("postgres://postgres:{password}@127.0.0.1", "port={port}").with("PGPORT", "{port}"),
        refused("{tcp}", "PGSSLMODE must be").with("PGSSLMODE", "maybe"),
        refused("{tcp}", "standby").with("PGTARGETSESSIONATTRS", "standby"),
        connects("service=shop", "db=template1").with("PGDATABASE", "postgres").since(15),
        connects("dbname=postgres", "db=postgres").with("PGSERVICE", "shop").since(15),
        connects("postgres://?service=shared", "db=postgres").with("PGSYSCONFDIR", "{dir}/etc"),
        connects("service=shared", "db=postgres").with("PGSERVICEFILE", "{dir}/etc/pg_service.conf"),
        refused("service=shop", "{dir}/absent").with("PGSERVICEFILE", "{dir}/absent"),
        refused("service=shop", "PGSERVICEFILE is a path").with("PGSERVICEFILE", "[shop]\npassword={password}"),
        connects("{tcp} options=-ctimezone=Europe/Oslo", "zone=Asia/Tokyo").with("PGTZ", "Asia/Tokyo"),
        connects("{tcp} options=-ctimezone=Europe/Oslo", "zone=Europe/Oslo").with("PGTZ", "Default"),
        connects("{tcp}", "dates=German").with("PGDATESTYLE", "German"),
        refused("{tcp}", "TimeZone").with("PGTZ", "Nowhere/Atall"),
        refused("{tcp} service=absent", "\"absent\" is not defined"),
    ];
    oracle.check(cases).await;
}

#[tokio::test]
async fn the_password_file_is_read_as_psql_reads_it() {
    let (_postgres, mut oracle) = awkward_server();
    oracle.define("anonymous", oracle.expand("host=127.0.0.1 port={port} user=postgres"));
    oracle.file(".pgpass", "# saved on Windows\r\nother:*:*:*:wrong\r\n127.0.0.1:{port}:*:postgres:{password}\r\n");
    oracle.file("escaped", r"*:*:café db:me@shop:p@ss/w\:rd 100%'é\\");
    oracle.file("first", "*:*:*:*:wrong\n*:*:*:*:{password}\n");
    oracle.file("blank", "*:*:*:*:\n");
    oracle.file("named", "db.invalid:*:*:*:{password}\n");
    oracle.file_with_mode("exposed", "*:*:*:*:{password}\n", 0o644);
    let cases = [
        connects("{anonymous}", "user=postgres").since(15),
        connects("{anonymous} password=''", "user=postgres").since(15),
        connects("{anonymous} host={dir},127.0.0.1", "via=tcp").since(15),
        connects("{anonymous} user=me@shop dbname='café db' passfile={dir}/escaped", "user=me@shop"),
        connects("{anonymous} host=db.invalid hostaddr=127.0.0.1", "via=tcp").with("PGPASSFILE", "{dir}/named"),
        refused("{anonymous} host=localhost", "no line of {dir}/.pgpass matches localhost:{port}:postgres:postgres"),
        refused("{anonymous}", "there is no .pgpass").with("HOME", "{dir}/nobody"),
        refused("{anonymous} passfile={dir}/absent", "{dir}/absent, cannot be used: No such file"),
        refused("{anonymous} passfile={dir}", "not a plain file"),
        refused("{anonymous} passfile={dir}/blank", "empty password"),
        refused("{anonymous}", "passfile is a path").with("PGPASSFILE", "*:*:*:*:{password}"),
        refused("{anonymous}", "passfile is a path").with("PGPASSFILE", "{password}"),
        refused("{anonymous} password=wrong", "password authentication failed"),
        refused("{anonymous} passfile={dir}/first", "came from the password file"),
        refused("{anonymous} passfile={dir}/exposed", "chmod 600"),
    ];
    oracle.check(cases).await;
}

#[tokio::test]
async fn a_socket_folder_is_matched_in_the_password_file_as_it_was_written() {
    let postgres = Postgres::builder().hba("local all app scram-sha-256").start().unwrap();
    postgres.psql("create user app password 'right'").unwrap();
    let oracle = Oracle::new(&postgres);
    oracle.file("passwords", "{socket}:*:*:*:wrong\n{socket}/:*:*:*:right\n");
    let cases = [
        connects("host={socket}/ port={port} user=app dbname=postgres passfile={dir}/passwords", "via=socket"),
        refused("host={socket} port={port} user=app passfile={dir}/passwords", "came from the password file"),
    ];
    oracle.check(cases).await;
}
