//! Each `sslmode` and certificate set-up has the outcome that it has with psql, and the pool works over TLS.

use std::sync::Arc;
use std::time::Duration;

use pgweir::ErrorKind;
use pgweir_rig::{Authority, Identity, Postgres, PostgresBuilder};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::oracle::{Oracle, connects, refused};
use crate::{builder, eventually};

/// A server with a certificate for these names from `{dir}/root.crt`. `{dir}/stranger.crt` is another root of the
/// same name, and `{at}` reaches the server under whatever host name follows it.
fn server(postgres: PostgresBuilder, common_name: &str, names: &[&str]) -> (Postgres, Oracle, Authority) {
    let authority = Authority::new("root").unwrap();
    let identity = authority.issue(common_name, names).unwrap();
    let postgres = postgres.tls(&identity).client_root(&authority.certificate()).start().unwrap();
    let mut oracle = Oracle::new(&postgres);
    oracle.define("at", oracle.expand("{tcp} hostaddr=127.0.0.1 sslmode=verify-full sslrootcert={dir}/root.crt host"));
    oracle.file("root.crt", &authority.certificate());
    oracle.file("stranger.crt", &Authority::new("root").unwrap().certificate());
    (postgres, oracle, authority)
}

#[tokio::test]
async fn each_mode_against_a_server_without_tls() {
    let postgres = Postgres::start().unwrap();
    let cases = [
        connects("{tcp} sslmode=disable", "tls=no"),
        connects("{tcp} sslmode=allow", "tls=no"),
        connects("{tcp} sslmode=prefer", "tls=no"),
        connects("{tcp} host={socket} sslmode=verify-full", "via=socket tls=no"),
        refused("{tcp} sslmode=require", "TLS"),
        refused("postgres://postgres:{password}@127.0.0.1:{port}?ssl=true", "TLS"),
        refused("{tcp}", "TLS").with("PGREQUIRESSL", "1"),
    ];
    Oracle::new(&postgres).check(cases).await;
}

#[tokio::test]
async fn each_mode_against_a_server_with_tls() {
    let only = Postgres::builder().hba("hostnossl all secure all reject").hba("hostssl all clear all reject");
    let (postgres, oracle, authority) = server(only.hba("hostnossl all lax all trust"), "db", &["127.0.0.1"]);
    postgres.psql("create user lax password 'another'").unwrap();
    postgres
        .psql(&oracle.expand("create user secure password '{password}'; create user clear password '{password}'"))
        .unwrap();
    oracle.file("home/.postgresql/root.crt", &authority.certificate());
    oracle.file("bundle.crt", &(Authority::new("other").unwrap().certificate() + &authority.certificate()));
    oracle.file("crlf.crt", &authority.certificate().replace('\n', "\r\n"));
    oracle.file("junk.crt", "not a certificate");
    let cases = [
        connects("{tcp}", "tls=TLSv1.3"),
        connects("{tcp} sslmode=disable", "tls=no"),
        refused("{tcp} sslmode=disable user=secure dbname=postgres", "pg_hba.conf"),
        connects("{tcp} sslmode=allow", "tls=no"),
        connects("{tcp} sslmode=allow user=secure dbname=postgres", "tls=TLS"),
        connects("{tcp} sslmode=prefer user=clear dbname=postgres", "tls=no"),
        refused("{tcp} sslrootcert={dir}/stranger.crt", "must lead to a root").but_psql_connects("tls=no"),
        refused("{tcp} sslrootcert={dir}/junk.crt", "junk.crt").but_psql_connects("tls=no"),
        refused("{tcp} user=lax dbname=postgres", "password authentication failed").but_psql_connects("tls=no"),
        connects("{tcp} host=db.123 hostaddr=127.0.0.1", "tls=TLS"),
        refused("{tcp} sslmode=prefer user=secure dbname=postgres password=wrong", "password authentication failed"),
        connects("{tcp} sslmode=require", "tls=TLS"),
        refused("{tcp} sslmode=require user=clear dbname=postgres", "pg_hba.conf"),
        connects("{tcp} sslmode=require sslrootcert={dir}/absent.crt", "tls=TLS"),
        refused("{tcp} sslmode=require sslrootcert={dir}/stranger.crt", "certificate"),
        connects("{tcp} sslmode=verify-ca sslrootcert={dir}/root.crt host=localhost", "tls=TLS"),
        connects("{tcp} sslmode=verify-ca sslrootcert={dir}/bundle.crt", "tls=TLS"),
        refused("{tcp} sslmode=verify-ca sslrootcert={dir}/stranger.crt", "certificate"),
        refused("{tcp} sslmode=verify-ca sslrootcert={dir}/junk.crt", "junk.crt"),
        refused("{tcp} sslmode=verify-ca", "sslrootcert=system"),
        connects("{tcp} sslmode=verify-full sslrootcert={dir}/crlf.crt", "tls=TLS").since(15),
        connects("{tcp} sslmode=verify-full", "tls=TLS").with("HOME", "{dir}/home").since(15),
        connects("{tcp}", "tls=TLS").with("PGSSLMODE", "verify-full").with("PGSSLROOTCERT", "{dir}/root.crt").since(15),
        refused("{tcp} sslmode=verify-full sslrootcert={dir}/root.crt host=localhost", "localhost"),
        refused("{tcp} sslrootcert=system", "certificate").since(16),
        refused("{tcp} sslrootcert=system sslmode=require", "verify-full").since(16),
        connects("{tcp} ssl_max_protocol_version=TLSv1.2 channel_binding=require", "tls=TLSv1.2"),
        connects("{tcp} ssl_min_protocol_version=TLSv1.3 sslsni=0", "tls=TLSv1.3").since(14),
        connects(
            "postgresql://postgres:{password}@127.0.0.1:{port}?sslmode=require&channel_binding=require",
            "tls=TLS",
        ),
        connects("{tcp} sslmode=require channel_binding=disable", "tls=TLS"),
        refused("{tcp} sslmode=disable channel_binding=require", "channel"),
    ];
    oracle.check(cases).await;
}

#[tokio::test]
async fn the_host_name_is_checked_by_libpqs_rules() {
    let (_postgres, oracle, _) = server(Postgres::builder(), "127.0.0.1", &["db.test", "*.pool.test"]);
    let cases = [
        connects("{at}=db.test", "tls=TLS"),
        connects("{at}=DB.Test", "tls=TLS"),
        connects("{at}=a.pool.test", "tls=TLS"),
        connects("{at}=127.0.0.1", "tls=TLS").since(15),
        refused("{at}=pool.test", "not valid for name"),
        refused("{at}=a.b.pool.test", "not valid for name"),
        refused("{at}=db.test.other.test", "not valid for name"),
    ];
    oracle.check(cases).await;

    let (_postgres, oracle, _) = server(Postgres::builder(), "common.test", &[]);
    oracle.check([connects("{at}=common.test", "tls=TLS"), refused("{at}=other.test", "common.test")]).await;

    let (_postgres, oracle, _) = server(Postgres::builder(), "common.test", &["db.test"]);
    oracle.check([refused("{at}=common.test", "db.test")]).await;
}

#[tokio::test]
async fn a_client_certificate_logs_in() {
    let (_postgres, mut oracle, authority) = server(Postgres::builder().hba("hostssl all all all cert"), "db", &[]);
    oracle.define("secure", oracle.expand("{tcp} sslmode=require password=''"));
    let own = authority.issue("postgres", &[]).unwrap();
    let someone_else = authority.issue("someone", &[]).unwrap();
    let forged = Authority::new("root").unwrap().issue("postgres", &[]).unwrap();
    for (name, identity) in
        [("own", &own), ("home/.postgresql/postgresql", &own), ("else", &someone_else), ("forged", &forged)]
    {
        oracle.file(&format!("{name}.crt"), &identity.certificate);
        oracle.file(&format!("{name}.key"), &identity.key);
    }
    oracle.file("marked.crt", &format!("\u{feff}{}", own.certificate.replace('\n', "\r\n")));
    oracle.file("marked.key", &format!("\u{feff}{}", own.key.replace('\n', "\r\n")));
    oracle.file("both.pem", &(own.certificate + &own.key));
    oracle.file_with_mode("exposed.key", &own.key, 0o644);
    let cases = [
        connects("{secure} sslcert={dir}/own.crt sslkey={dir}/own.key", "client=/CN=postgres"),
        connects("{secure} sslcert={dir}/both.pem sslkey={dir}/both.pem", "client=/CN=postgres"),
        connects("{secure}", "client=/CN=postgres").with("HOME", "{dir}/home").since(15),
        connects("{secure}", "client=/CN=postgres")
            .with("PGSSLCERT", "{dir}/own.crt")
            .with("PGSSLKEY", "{dir}/own.key"),
        connects("{tcp} sslcert={dir}/marked.crt sslkey={dir}/marked.key", "client=/CN=postgres"),
        refused("{secure}", "client certificate"),
        refused("{tcp} sslcert={dir}/absent.crt", "client certificate").but_psql_connects("tls=no"),
        refused("{secure} sslcertmode=disable", "client certificate").with("HOME", "{dir}/home").since(16),
        refused("{secure} sslcert={dir}/else.crt sslkey={dir}/else.key", "certificate authentication failed"),
        refused("{secure} sslcert={dir}/forged.crt sslkey={dir}/forged.key", "alert"),
        refused("{secure} sslcert={dir}/own.crt sslkey={dir}/else.key", "does not belong"),
        refused("{secure} sslcert={dir}/own.crt sslkey={dir}/exposed.key", "chmod 600"),
        refused("{secure} sslcert={dir}/own.crt", "postgresql.key"),
    ];
    oracle.check(cases).await;
}

#[tokio::test]
async fn a_key_that_is_given_in_place_of_its_path_is_never_shown() {
    let (_postgres, oracle, authority) = server(Postgres::builder(), "db", &[]);
    let own = authority.issue("postgres", &[]).unwrap();
    let url = oracle.expand(&format!("{{tcp}} sslcert={}", oracle.file("own.crt", &own.certificate).display()));
    let lines: Vec<&str> = own.key.lines().filter(|line| !line.starts_with('-')).collect();

    for text in [own.key.clone(), own.key.replace('\n', r"\n"), lines.join("\n"), lines.concat()] {
        let error = builder(&url).environment([("PGSSLKEY", &text)]).connect().await.map(drop).unwrap_err();
        let shown = format!("{error} {error:?}");
        assert!(shown.contains("sslkey is a path") && !lines.iter().any(|line| shown.contains(line)), "{shown}");
    }

    // With its line breaks lost, the file is one line, which the PEM parser's own error would quote.
    oracle.file("flat.pem", &(own.certificate + &own.key).replace('\n', ""));
    oracle.check([refused("{tcp} sslcert={dir}/flat.pem", "line breaks").but_psql_connects("tls=no")]).await;
}

#[tokio::test]
async fn roots_from_memory_verify_the_chain_and_the_name_by_default() {
    let (_postgres, oracle, authority) = server(Postgres::builder(), "db", &["db.test"]);
    let connect = async |more: &str, pem: &str| {
        let url = oracle.expand(&format!("{{tcp}} hostaddr=127.0.0.1 sslrootcert={{dir}}/stranger.crt {more}"));
        let mut connection = builder(&url).root_certificates(pem).connect().await.map_err(|error| error.to_string())?;
        let sql = "select ssl from pg_stat_ssl where pid = pg_backend_pid()";
        Ok::<bool, String>(connection.query_one(sql, &[]).await.unwrap().get(0))
    };
    let root = authority.certificate();
    for pem in [root.clone(), root.replace('\n', r"\n"), format!("\n{root}").replace('\n', "\n    ")] {
        assert_eq!(connect("host=db.test", &pem).await, Ok(true));
    }
    assert_eq!(connect("host=other.test sslmode=verify-ca", &root).await, Ok(true));
    let stranger = Authority::new("stranger").unwrap().certificate();
    for (more, pem, expected) in [
        ("host=other.test", root.as_str(), "not valid for name"),
        ("host=db.test", &stranger, "UnknownIssuer"),
        ("host=db.test sslmode=prefer", &stranger, "UnknownIssuer"),
        ("host=db.test", "", "root_certificates"),
    ] {
        let error = connect(more, pem).await.unwrap_err();
        assert!(error.contains(expected), "{more}: {error}");
    }
}

#[tokio::test]
async fn an_untrusted_server_fails_callers_at_once_and_a_replaced_root_file_is_picked_up() {
    let (_postgres, oracle, authority) = server(Postgres::builder(), "db.test", &[]);
    let url = oracle.expand("{at}=db.test sslrootcert={dir}/stranger.crt");
    let pool = builder(&url).acquire_timeout(Duration::from_secs(60)).build().unwrap();
    assert_eq!(pool.ready().await.unwrap_err().kind(), ErrorKind::Connect);
    assert_eq!(pool.metrics().timed_out, 0);

    oracle.file("stranger.crt", &authority.certificate());
    eventually("the new root is used", async || pool.ready().await.is_ok()).await;
}

#[tokio::test]
async fn a_dropped_query_is_cancelled_over_tls() {
    let (postgres, oracle, _) = server(Postgres::builder(), "db.test", &[]);
    let proxy = pgweir_rig::Proxy::start(postgres.address()).await.unwrap();
    let url = oracle.expand(&format!("{{at}}=db.test port={}", proxy.address().port()));
    let pool = builder(&url).max_size(1).build().unwrap();
    let sleepers = || postgres.psql("select count(*) from pg_stat_activity where wait_event = 'PgSleep'").unwrap();

    tokio::select! {
        outcome = pool.execute("select pg_sleep(600)", &[]) => panic!("the query ended: {outcome:?}"),
        () = eventually("the query runs", async || sleepers() == "1") => {}
    }
    eventually("the query is cancelled", async || sleepers() == "0").await;
    assert!(postgres.log().contains("canceling statement due to user request"));
    assert_eq!(proxy.cancels(), 0, "the cancel key crossed the network in the clear");
    assert_eq!(pool.query_one("select 1", &[]).await.unwrap().get::<_, i32>(0), 1);
}

#[tokio::test]
async fn large_values_cross_tls_and_a_terminated_idle_session_is_noticed() {
    let (postgres, oracle, _) = server(Postgres::builder(), "db.test", &[]);
    let pool = builder(&oracle.expand("{at}=db.test")).max_size(1).build().unwrap();
    let sent = "0123456789".repeat(1_000_000);
    for _ in 0..2 {
        let row = pool.query_one("select $1::text, pg_backend_pid()", &[&sent]).await.unwrap();
        assert!(row.get::<_, &str>(0) == sent);
        postgres.terminate(&format!("pid = {}", row.get::<_, i32>(1))).unwrap();
        // The runtime was blocked meanwhile, and has yet to hear of the socket's close.
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// PostgreSQL will not start with a key that is not its certificate's, so this server is a stand-in.
#[tokio::test]
async fn a_server_that_shows_a_certificate_without_holding_its_key_is_refused() {
    let authority = Authority::new("root").unwrap();
    let [Identity { certificate, .. }, Identity { key, .. }] = [(); 2].map(|()| authority.issue("db", &[]).unwrap());
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let key = provider.key_provider.load_private_key(PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap()).unwrap();
    let identity = CertifiedKey::new(vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()], key);
    let config = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let config = config.with_no_client_auth().with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();

    for version in ["TLSv1.2", "TLSv1.3"] {
        let url = format!(
            "postgres://u@{}?sslmode=require&ssl_max_protocol_version={version}",
            listener.local_addr().unwrap()
        );
        let serve = async {
            let mut socket = listener.accept().await.unwrap().0;
            socket.read_u64().await.unwrap();
            socket.write_all(b"S").await.unwrap();
            assert!(acceptor.accept(socket).await.is_err(), "the {version} handshake was completed");
        };
        let error = tokio::join!(builder(&url).connect(), serve).0.map(drop).unwrap_err();
        assert!(error.to_string().contains("BadSignature"), "{version}: {error}");
    }
}
