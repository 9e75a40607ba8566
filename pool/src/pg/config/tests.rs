//! What the settings are read as, and that no mistake brings a password to light. Whether a connection then behaves
//! as psql's does is checked in `tests/deployments`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn parse_in(text: &str, variables: &[(&str, &str)]) -> Result<Config, ConfigError> {
    let variables = variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned()));
    Config::parse(text, Fields::default(), &variables.collect())
}

fn parse(text: &str) -> Config {
    parse_in(text, &[]).unwrap()
}

fn password(config: &Config) -> Option<String> {
    let secret = config.password.clone().or_else(|| config.password_from_file(&config.hosts[0]).ok());
    secret.map(|secret| String::from_utf8(secret.0).unwrap())
}

fn summary(config: &Config) -> String {
    let hosts: Vec<String> = config.hosts.iter().map(Host::to_string).collect();
    format!("{} {} {} {}", config.user, password(config).unwrap_or("-".into()), hosts.join(","), config.database)
}

#[test]
fn both_forms_give_the_user_password_hosts_and_database() {
    for (text, expected) in [
        ("postgres://u:p@h:1/d", "u p h:1 d"),
        ("postgresql://u@h", "u - h:5432 u"),
        ("postgres://u:a:b#c?d+e@h/d", "u a:b#c?d+e h:5432 d"),
        ("postgres://u%40x:p%2F%40%25@h/caf%C3%A9", "u@x p/@% h:5432 café"),
        ("postgres://u@[::1]:1,b,[::2]/d", "u - [::1]:1,b:5432,[::2]:5432 d"),
        ("postgres://u@%2Frun%2Fpg:7/d", "u - /run/pg/.s.PGSQL.7 d"),
        ("postgres://u@ignored/d?host=/run/pg&port=7&", "u - /run/pg/.s.PGSQL.7 d"),
        ("postgres://h:1?user=me@server&password=a@b", "me@server a@b h:1 me@server"),
        ("host = a,b port=1 user=u dbname='my db'", "u - a:1,b:1 my db"),
        (r"host=h user=x user=u password='it\'s \\'", r"u it's \ h:5432 u"),
        (r"hostaddr=::1 user=u password=a\ b dbname=''", "u a b [::1]:5432 u"),
        ("\u{feff} \"postgres://u:p@h/d\"\r\n", "u p h:5432 d"),
        ("psql 'postgres://u:p@h/d'", "u p h:5432 d"),
        ("'host=h user=u'", "u - h:5432 u"),
        ("password=a;user=b host=h user=u sslkey=/keys/user=u/key", "u a;user=b h:5432 u"),
    ] {
        assert_eq!(summary(&parse(text)), expected, "{text}");
    }
}

#[test]
#[cfg(feature = "tls")]
fn a_hosted_providers_string_keeps_its_demands() {
    let config =
        parse("postgresql://u:p@ep-1.example/d?sslmode=require&channel_binding=require&options=endpoint%3Dep-1");
    assert_eq!((config.tls.mode, config.channel_binding), (SslMode::Require, ChannelBinding::Require));
    assert_eq!(config.options.as_deref(), Some("endpoint=ep-1"));
    assert_eq!(parse("postgres://h?ssl=true").tls.mode, SslMode::Require);
    assert_eq!(parse("sslrootcert=system").tls.mode, SslMode::VerifyFull);
    assert_eq!(parse_in("", &[("PGREQUIRESSL", "1")]).unwrap().tls.mode, SslMode::Require);
    assert_eq!(parse_in("sslmode=verify-ca", &[("PGREQUIRESSL", "0")]).unwrap().tls.mode, SslMode::VerifyCa);
}

#[test]
#[cfg(not(feature = "tls"))]
fn a_build_without_tls_refuses_to_pretend() {
    assert_eq!(parse_in("sslmode=require", &[]).unwrap_err(), ConfigError::TlsNotBuilt);
}

#[test]
fn the_string_beats_the_service_file_which_beats_the_environment() {
    let home = tempfile::tempdir().unwrap();
    let services = "[other]\r\nbogus=1\r\n[shop]\r\n# note\r\nhost=filed\r\n; note\r\nport = 7\r\n[last]\ruser='no'\r";
    fs::write(home.path().join(".pg_service.conf"), services).unwrap();
    let home = home.path().to_str().unwrap();
    let variables = [("HOME", home), ("PGSERVICE", "shop"), ("PGPORT", "8"), ("PGUSER", "env\r"), ("PGSSLMODE", "")];
    assert_eq!(summary(&parse_in("host=given", &variables).unwrap()), "env - given:7 env");

    let error = parse_in("service=other", &variables).unwrap_err().to_string();
    assert!(error.starts_with("line 2 of the service file") && error.contains("bogus"), "{error}");
    let error = parse_in("service=last", &variables).unwrap_err().to_string();
    assert!(error.starts_with("line 9 of") && error.contains("user must be written bare"), "{error}");
    assert_eq!(parse_in("service=absent", &variables).unwrap_err(), ConfigError::UnknownService("absent".into()));
}

#[test]
fn the_password_file_is_read_afresh_and_only_while_private() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let config = parse_in("host=::1 user=u dbname=d", &[("PGPASSFILE", file.path().to_str().unwrap())]).unwrap();
    for (contents, expected) in [
        ("#*:*:*:*:comment\r\n*:1:*:*:port\r\n\\:\\:1:5432:d:u:a\\:b\\\\:extra\r\n*:*:*:*:later", Some(r"a:b\")),
        ("\u{feff}*:*:*:u: spaced \n", Some(" spaced ")),
        ("\\*:*:*:*:literal\n*:*:*:u\n", None),
        ("*:*:*:*:rotated", Some("rotated")),
    ] {
        fs::write(&file, contents).unwrap();
        assert_eq!(password(&config).as_deref(), expected, "{contents}");
    }
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    assert_eq!(password(&config), None);
}

#[test]
fn require_auth_lists_what_is_allowed_or_what_is_not() {
    let allowed = |list: &str| {
        let allowed = parse(&format!("require_auth={list}")).allowed_auth;
        let methods = AuthMethod::WORDS.iter().filter(|(_, method)| allowed.allows(*method));
        methods.map(|&(word, _)| word).collect::<Vec<_>>()
    };
    assert_eq!(allowed("md5,gss,scram-sha-256"), ["md5", "scram-sha-256"]);
    assert_eq!(allowed("!password,!none"), ["md5", "scram-sha-256"]);
    assert_eq!(allowed("''").len(), 4);
}

#[test]
fn tcp_finds_a_vanished_server_unless_told_not_to() {
    let tcp = parse("").tcp;
    assert!(tcp.keepalive.is_some());
    assert_eq!(tcp.user_timeout, Some(Duration::from_secs(60)));
    let tcp = parse("keepalives=0 tcp_user_timeout=0").tcp;
    assert!(tcp.keepalive.is_none() && tcp.user_timeout.is_none());
}

#[test]
fn each_mistake_is_named_and_the_password_is_not() {
    for (text, expected) in [
        ("postgres://u:SECRET@h/d?pgbouncer=true", "\"pgbouncer\""),
        ("password=SECRET sslmod=require", "\"sslmod\""),
        ("password=SECRET database=shop", "\"database\": write dbname"),
        ("password=SECRET sslMode=require", "write sslmode"),
        ("password=SECRET PGHOST=db", "write host"),
        ("password=SECRET dbnmae=shop", "did you mean dbname?"),
        ("password=SECRET keepalives_retries=3", "write keepalives_count"),
        ("username=u pwd=SECRET", "write user"),
        ("postgres://h?password=SECRET&amp;sslmode=require", "write & alone"),
        ("postgres://u:SECRET@h/d?schema=public&application_name=a@b", "options=-csearch_path="),
        ("postgres://u:SECRET@h/d?connection_limit=5", "max_size"),
        ("postgres://u:SECRET@h/d?currentSchema=shop", "search_path"),
        ("postgres://u:SECRET@h/d?ApplicationName=shop", "write application_name"),
        ("postgres://u:SECRET@h/d?statement-cache-capacity=0", "remove it"),
        ("postgres://u:SECRET@h/d?ssl=require", "sslmode=require"),
        ("postgres://u:SECRET@h/d&sslmode=require", "dbname runs on into another setting"),
        ("postgres://u:SECRET@h/d?sslmode=require?connect_timeout=1", "sslmode runs on"),
        (r"postgres://u:SECRET@h/d?sslmode=require\u0026channel_binding=require", "sslmode runs on"),
        ("host=h,user=u,pwd=SECRET", "host runs on"),
        ("Host=a;Username=b;Password=SECRET", "semicolons"),
        ("User ID=b; Password=SECRET; SSL Mode=Require;", "semicolons"),
        ("Password=SECRET;Host=a", "semicolons"),
        ("host=a; user=b", "semicolons"),
        ("pgsql:host=a;dbname=b;password=SECRET", "semicolons"),
        ("jdbc:postgresql://h/d?user=u&password=SECRET", "jdbc:"),
        ("postgresql+asyncpg://u:SECRET@h/d", "remove the +"),
        ("DATABASE_URL=postgres://u:SECRET@h/d", "connection string alone"),
        ("dbname=postgres://u:SECRET@h/d", "not a whole URI"),
        ("sslkey=-----BEGIN PRIVATE KEY-----\nSECRET=", "sslkey is a path"),
        ("sslcert=LS0tLS1CRUdJTiSECRET", "sslcert is a path"),
        ("sslrootcert='-----BEGIN CERTIFICATE-----'", "root_certificates"),
        ("password='SECRET' bogus=1", "\"bogus\""),
        ("postgres://u:SECRET@SECRET@h/d", "%40"),
        ("postgres://u:1/SECRET@h/d", "%2F"),
        ("postgres://u:1/a?SECRET=b@h/d", "%2F"),
        ("postgres://u:1?SECRET=a&password=b/@h/d", "%2F"),
        ("postgres://u:SECRET%@h/d", "%25"),
        ("postgres://h/d?password=a&SECRET=b", "%26"),
        ("password=a SECRET", "single quotes"),
        ("password='a'SECRET=b'", "single quotes"),
        ("user= password=SECRET", "user runs on into the password"),
        ("password='SECRET", "closing quote"),
        ("postgres://u:SECRET", "port must be a number"),
        ("mysql://u:SECRET@h/d?a=b", "postgres://"),
        ("postgres:/u:SECRET@h", "postgres://"),
        ("host=postgres://u:SECRET@h", "host must be a host name"),
        ("host=db:5432", "no user or port"),
        ("postgres://::1/d", "[ ]"),
        ("postgres://h/a%00b", "NUL"),
        ("host=a,b,c port=1,2", "port has 2 entries for 3 hosts"),
        ("sslmode=", "sslmode must be one of disable, allow"),
        ("sslmode=prefer sslrootcert=system", "verify-full"),
        ("connect_timeout=5s", "connect_timeout must be a whole number of seconds"),
        ("keepalives_idle=99999", "keepalives_idle must be at most 32767"),
        ("keepalives_count=500", "keepalives_count must be at most 127"),
        ("require_auth=md5,!none", "require_auth must be"),
        ("sslpassword=SECRET", "encrypted client key"),
        ("sslcrl=list.pem", "revocation"),
        ("gssencmode=require", "GSSAPI"),
        ("client_encoding=LATIN1", "UTF8"),
    ] {
        let error = parse_in(text, &[]).expect_err(text);
        assert!(error.to_string().contains(expected), "{text}: {error}");
        assert!(!format!("{error} {error:?}").contains("SECRET"), "{text}: {error}");
    }
    assert!(parse_in("", &[("PGPORT", "x")]).unwrap_err().to_string().starts_with("PGPORT must be"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_password_survives_being_escaped(wanted in "[^\0]{1,20}") {
        let encoded = percent_encoding::utf8_percent_encode(&wanted, percent_encoding::NON_ALPHANUMERIC);
        let quoted = wanted.replace('\\', r"\\").replace('\'', r"\'");
        for text in [format!("postgres://u:{encoded}@h/d"), format!("password='{quoted}' host=h")] {
            prop_assert_eq!(password(&parse(&text)), Some(wanted.clone()));
        }
    }

    #[test]
    fn no_piece_of_an_unescaped_password_is_ever_shown(raw in r"(ZQ|1|[@/?&=:%#,' \[\]\\é]){1,8}") {
        for text in [
            format!("postgres://u:{raw}@h:1/d?sslmode=disable"),
            format!("postgres://u:{raw}@h"),
            format!("postgres://h/d?password={raw}&user=u"),
            format!("host=h password={raw} user=u"),
        ] {
            let outcome = parse_in(&text, &[]);
            let shown = format!("{outcome:?} {:?}", outcome.as_ref().map_err(ToString::to_string));
            prop_assert!(!shown.contains("ZQ"), "{text} gave {shown}");
        }
    }
}
