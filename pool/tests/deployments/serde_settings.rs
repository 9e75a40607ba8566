//! Settings from a file or from flat variables, through the crates that services use for that.

use std::time::Duration;

use config::{Config, Environment, File, FileFormat};
use pgweir::{Builder, ErrorKind};
use pgweir_rig::Postgres;
use serde_json::json;

fn variables(pairs: &[(&str, &str)]) -> impl Iterator<Item = (String, String)> {
    pairs.iter().map(|&(name, value)| (format!("DB_{name}"), value.to_owned()))
}

fn from_envy(pairs: &[(&str, &str)]) -> Result<Builder, String> {
    envy::prefixed("DB_").from_iter(variables(pairs)).map_err(|error| format!("{error} {error:?}"))
}

fn from_config(toml: &str, pairs: &[(&str, &str)]) -> Result<Builder, String> {
    let environment = Environment::with_prefix("DB").source(Some(variables(pairs).collect()));
    let config = Config::builder().add_source(File::from_str(toml, FileFormat::Toml)).add_source(environment);
    config.build().and_then(Config::try_deserialize).map_err(|error| format!("{error} {error:?}"))
}

#[tokio::test]
async fn a_file_and_flat_variables_give_the_same_pool() {
    let postgres = Postgres::start().unwrap();
    postgres.psql("create user app password '007 p@ss'").unwrap();
    let port = postgres.address().port();
    let flat = [
        ("URL", "postgres://wrong@127.0.0.1/template1"),
        ("PORT", &port.to_string()),
        ("USER", "app"),
        ("PASSWORD", "007 p@ss"),
        ("SSLMODE", "disable"),
        ("MAX_SIZE", "3"),
        ("MIN_IDLE", ""),
        ("QUERY_TIMEOUT", "1.5s"),
        ("RESET_SESSION", "False"),
        ("OPTIONS", "-c search_path=shop"),
    ];
    let toml = format!(
        "host = '127.0.0.1'\nport = {port}\nuser = 'app'\ndbname = 'template1'\nmax_size = 9\nreset_session = false
         query_timeout = '1s 500ms'\nsettings.search_path = 'shop'"
    );
    let layered = from_config(&toml, &[("PASSWORD", "007 p@ss"), ("MAX_SIZE", "3")]);

    let check = async |builder: Result<Builder, String>| {
        let builder = builder.unwrap().ignore_environment();
        assert!(!format!("{builder:?}").contains("p@ss"));
        let pool = builder.build().unwrap();
        assert_eq!(pool.status().max_size, 3);
        let sql = "select concat_ws(' ', session_user, current_database(), current_setting('search_path'))";
        assert_eq!(pool.query_one(sql, &[]).await.unwrap().get::<_, &str>(0), "app template1 shop");
        let error = pool.execute("select pg_sleep(600)", &[]).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::QueryTimeout);
        assert!(error.to_string().contains(&format!("{:?}", Duration::from_millis(1500))), "{error}");
    };
    tokio::join!(check(from_envy(&flat)), check(from_config("", &flat)), check(layered));
}

#[tokio::test]
async fn every_plain_setting_has_a_key() {
    let all = json!({
        "url": "postgres://db", "pool_name": "shop", "max_size": 4, "min_idle": 0, "max_waiters": "50",
        "acquire_timeout": "500ms", "max_lifetime": "30 min", "idle_timeout": "off", "keepalive": "2m",
        "leak_threshold": false, "reclaim_after": null, "query_timeout": "1h", "connect_timeout": 10,
        "reset_session": true, "validation": "always", "statement_cache": 0, "prepared_statements": "Named",
        "keepalives": true, "keepalives_idle": "1min", "tcp_user_timeout": "30s", "keepalives_count": 3,
        "settings": { "work_mem": "8MB", "statement_timeout": 5000 },
    });
    let build = |value| serde_json::from_value::<Builder>(value).unwrap().ignore_environment().build();
    assert_eq!(build(all).unwrap().status().max_size, 4);
    assert!(build(json!("postgres://u:p@db")).is_ok());

    // The builder's own checks quote what they were given, which shows that each key reached the right method.
    for (value, expected) in [
        (json!({ "min_idle": 5, "max_size": 4 }), "min_idle (5) is more than max_size (4)"),
        (json!({ "keepalive": "2m", "max_lifetime": "1m" }), "keepalive (120s) would never come round"),
        (json!({ "sslkey": "-----BEGIN PRIVATE KEY-----" }), "sslkey is a path"),
    ] {
        let error = build(value).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_mistake_names_its_key_and_what_to_write_and_never_a_value() {
    for (name, value, expected) in [
        ("PASWORD", "SECRET", "did you mean password?"),
        ("MAX_SZIE", "5", "did you mean max_size?"),
        ("DATABASE", "shop", "write dbname"),
        ("MAX_CONNECTIONS", "5", "max_size"),
        ("COLOUR", "SECRET", "the keys are those of the connection string, and url"),
        ("MAX_SIZE", "SECRET", "max_size must be a whole number"),
        ("ACQUIRE_TIMEOUT", "30", "with its unit"),
        ("IDLE_TIMEOUT", "0", "idle_timeout must be \"off\""),
        ("VALIDATION", "SECRET", "validation must be"),
        ("SETTINGS", "SECRET", "settings must be a table"),
    ] {
        for error in [from_envy(&[(name, value)]).unwrap_err(), from_config("", &[(name, value)]).unwrap_err()] {
            assert!(error.contains(expected) && !error.contains("SECRET"), "{name}: {error}");
        }
    }
    for toml in ["password = 1234.50", "password = ['1234']", "[password]\nvalue = '1234'"] {
        let error = from_config(toml, &[]).unwrap_err();
        assert!(error.contains("password must be one value") && !error.contains("1234"), "{error}");
    }
}

#[test]
fn name_is_never_taken_for_the_pools_when_it_may_be_the_databases() {
    let build = |pairs: &[_]| from_envy(pairs).unwrap().ignore_environment().build();
    for other in [("HOST", "db"), ("URL", "postgres://app@db")] {
        assert!(build(&[other, ("NAME", "shop")]).unwrap_err().to_string().contains("write dbname"));
    }
    assert_eq!(build(&[("URL", "postgres://app@db/shop"), ("NAME", "reports")]).unwrap().name(), "reports");
}

#[tokio::test]
async fn a_refused_password_that_the_file_gave_as_a_number_needs_quotes() {
    let postgres = Postgres::start().unwrap();
    postgres.psql("create user app password '0x1F'").unwrap();
    let connect = async |password| {
        let toml = format!("url = 'postgres://app@{}/postgres'\npassword = {password}", postgres.address());
        from_config(&toml, &[]).unwrap().ignore_environment().connect().await.map_err(|error| error.to_string())
    };
    assert!(connect("0x1F").await.unwrap_err().ends_with("so put it in quotes"));
    assert!(!connect("'wrong'").await.unwrap_err().contains("quotes"));
    connect("'0x1F'").await.unwrap();
}
