//! Rows read into tuples and structs, and the typed rows of a binary `COPY`.

use pgweir::types::Type;
use pgweir::{ErrorKind, FromRow};

use crate::support::Database;

#[tokio::test]
async fn a_tuple_takes_the_columns_by_position_and_must_take_them_all() {
    let pool = Database::new().await.pool(1);
    let sql = "select n, nullif(n, 2)::text from generate_series(1, 2) n";
    let expected = [(1, Some("1".to_owned())), (2, None)];
    assert_eq!(pool.query_as::<(i32, Option<String>)>(sql, &[]).await.unwrap(), expected);
    assert_eq!(pool.batched().query_as::<(i32, Option<String>)>(sql, &[]).await.unwrap(), expected);
    assert_eq!(pool.begin().await.unwrap().query_as::<(i32, Option<String>)>(sql, &[]).await.unwrap(), expected);
    assert_eq!(<(i32,)>::from_row(&pool.query_one("select 7", &[]).await.unwrap()).unwrap(), (7,));
    for (error, words) in [
        (pool.query_as::<(i32,)>(sql, &[]).await.unwrap_err(), "a tuple of 1 cannot be read from a row of 2"),
        (pool.query_as::<(i32, String)>(sql, &[]).await.unwrap_err(), "cannot read column \"nullif\""),
    ] {
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[tokio::test]
async fn one_row_is_read_into_a_type_on_every_client_and_the_count_is_checked() {
    const SQL: &str = "select generate_series(1, $1::int4)";
    macro_rules! check {
        ($client:expr) => {
            assert_eq!($client.query_one_as::<(i32,)>(SQL, &[&1]).await.unwrap(), (1,));
            assert_eq!($client.query_opt_as::<(i32,)>(SQL, &[&1]).await.unwrap(), Some((1,)));
            assert_eq!($client.query_opt_as::<(i32,)>(SQL, &[&0]).await.unwrap(), None);
            assert_eq!($client.query_one_as::<(i32,)>(SQL, &[&0]).await.unwrap_err().row_count(), Some(0));
            assert_eq!($client.query_opt_as::<(i32,)>(SQL, &[&2]).await.unwrap_err().row_count(), Some(2));
            assert_eq!($client.query_opt_as::<(bool,)>(SQL, &[&1]).await.unwrap_err().kind(), ErrorKind::Conversion);
        };
    }
    async fn on_any(mut client: impl pgweir::Client) {
        check!(client);
    }
    let pool = Database::new().await.pool(1);
    check!(pool);
    check!(pool.batched());
    on_any(&pool).await;
    check!(pool.acquire().await.unwrap().detach());
}

#[cfg(feature = "derive")]
#[tokio::test]
async fn a_derived_struct_takes_the_columns_by_name() {
    #[derive(Debug, PartialEq, FromRow)]
    struct Item<Id, Extra = ()>
    where
        Id: Copy,
    {
        id: Id,
        r#type: Option<String>,
        #[pgweir(rename = "Unit Price")]
        price: i64,
        #[pgweir(flatten)]
        place: Place,
        #[pgweir(skip)]
        extra: Extra,
    }
    #[derive(Debug, PartialEq, FromRow)]
    struct Place {
        row: i32,
    }
    #[derive(Debug, PartialEq, FromRow)]
    struct Pair<T>(T, bool);

    let pool = Database::new().await.pool(1);
    let sql = r#"select 3 as row, 'unread' as extra, 250::int8 as "Unit Price", null as type, 1 as id"#;
    let item = Item { id: 1, r#type: None, price: 250, place: Place { row: 3 }, extra: () };
    assert_eq!(pool.query_as::<Item<i32>>(sql, &[]).await.unwrap(), [item]);
    assert_eq!(pool.query_as::<Pair<i32>>("select 1, true", &[]).await.unwrap(), [Pair(1, true)]);
    for (error, words) in [
        (
            pool.query_as::<Place>("select 1 as seat", &[]).await.unwrap_err(),
            r#"no column "row"; the row has ["seat"]"#,
        ),
        (pool.query_as::<Item<i64>>(sql, &[]).await.unwrap_err(), r#"cannot read column "id" of type int4"#),
        (pool.query_as::<Pair<i32>>("select 1, true, 2", &[]).await.unwrap_err(), "a row of 3"),
    ] {
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[tokio::test]
async fn prepare_typed_sets_the_first_types_and_leaves_the_same_text_alone() {
    let pool = Database::new().await.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    let sql = "select $1, $2::bool";
    let wide = lease.prepare_typed(sql, &[Type::INT8]).await.unwrap();
    let narrow = lease.prepare_typed(sql, &[Type::INT2]).await.unwrap();
    assert_eq!(wide.params(), [Type::INT8, Type::BOOL]);
    assert_eq!(lease.prepare_cached(sql).await.unwrap().params(), [Type::TEXT, Type::BOOL]);
    for _ in 0..2 {
        assert_eq!(lease.query_one(&wide, &[&7i64, &true]).await.unwrap().get::<_, i64>(0), 7);
        assert_eq!(lease.query_one(&narrow, &[&7i16, &true]).await.unwrap().get::<_, i16>(0), 7);
        assert_eq!(lease.query_one(sql, &[&"7", &true]).await.unwrap().get::<_, &str>(0), "7");
    }
}

#[tokio::test]
async fn a_binary_copy_gives_typed_rows_and_refuses_another_format_or_width() {
    const TYPES: [Type; 2] = [Type::INT4, Type::TEXT];
    let pool = Database::new().await.pool(1);
    let mut lease = pool.acquire().await.unwrap();
    let sql = |count, format| {
        format!(
            "copy (select n, nullif(repeat('é', n % 3 * n), '') from generate_series(1, {count}) n) to stdout {format}"
        )
    };
    for count in [0, 1, 1_000] {
        let mut copy = lease.copy_out(&sql(count, "(format binary)")).await.unwrap();
        for n in 1..=count {
            let text = (n % 3 > 0).then(|| "é".repeat((n % 3 * n) as usize));
            let row = copy.try_next_row(&TYPES).await.unwrap().unwrap();
            assert_eq!(<(i32, Option<String>)>::from_row(&row).unwrap(), (n, text));
        }
        assert!(copy.try_next_row(&TYPES).await.unwrap().is_none());
    }
    for (format, types) in [("(format csv)", &TYPES[..]), ("(format binary)", &TYPES[..1])] {
        let error = lease.copy_out(&sql(2, format)).await.unwrap().try_next_row(types).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Usage, "{error}");
    }
    assert_eq!(lease.execute("select", &[]).await.unwrap(), 1);
}
