//! Settings that are given one at a time need no quoting, and override every other source.

use pgweir::ErrorKind;
use pgweir_rig::Postgres;

use crate::builder;

#[tokio::test]
async fn fields_are_taken_as_they_are_and_override_the_string_and_the_environment() {
    let postgres = Postgres::start().unwrap();
    let (user, password, dbname) = ("me@shop;host=x", r" p@ss/w:rd 100%40'é\ user=x", "café db&sslmode=require");
    postgres.psql(&format!(r#"create role "{user}" login password $${password}$$"#)).unwrap();
    postgres.psql(&format!(r#"create database "{dbname}""#)).unwrap();

    for (text, application) in [
        ("", "env"),
        ("postgres://wrong:wrong@wrong.invalid:1/wrong?application_name=kept", "kept"),
        ("postgres://a.invalid,b.invalid", "env"),
    ] {
        let builder = builder(text).environment([("PGUSER", "wrong"), ("PGPASSWORD", "wrong"), ("PGAPPNAME", "env")]);
        let builder = builder.host("127.0.0.1").port(postgres.address().port()).user(user).dbname(dbname);
        let builder = builder.static_password(password);
        assert!(!format!("{builder:?}").contains("p@ss"));
        let sql = "select array[session_user, current_database(), current_setting('application_name')]::text[]";
        let row = builder.build().unwrap().query_one(sql, &[]).await.unwrap();
        assert_eq!(row.get::<_, Vec<&str>>(0), [user, dbname, application], "{text}");
    }
}

#[tokio::test]
async fn a_field_that_cannot_be_right_is_named() {
    for (builder, expected) in [
        (builder("").host("db:5432"), "host must be"),
        (builder("").port(0), "port must be"),
        (builder("").dbname("postgres://u:SECRET@db/shop"), "dbname must be a name"),
        (builder("").static_password("SECRET\0"), "password must be free of NUL"),
    ] {
        let error = builder.build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(expected) && !error.to_string().contains("SECRET"), "{error}");
    }
}
