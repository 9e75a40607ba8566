//! Recognises the ways in which other drivers write settings, so that an error can say what to write here.
//!
//! Nothing is translated. A string that pgweir accepts should mean the same to psql.

use super::keys::Key;

/// Names from JDBC, Npgsql, Prisma, SQLAlchemy, asyncpg, pgx, sqlx and tokio-postgres, as [`simplify`] leaves them.
const ADVICE: &[(&str, &str)] = &[
    ("database db databasename initialcatalog", "write dbname"),
    ("username userid uid", "write user"),
    ("pwd pass passwd", "write password"),
    ("server hostname datasource socket unixsocket", "write host"),
    (
        "databaseurl connectionstring dsn uri",
        "give the connection string alone (in a file of settings, its key is url)",
    ),
    ("schema currentschema searchpath", "write options=-csearch_path=NAME, or use the builder's setting method"),
    (
        "statementtimeout locktimeout idleintransactionsessiontimeout timezone role",
        "it is a server setting, so write options=-cNAME=VALUE, or use the builder's setting method",
    ),
    ("keepalivesretries", "write keepalives_count"),
    ("keepalive tcpkeepalive", "write keepalives=1, or keepalives_idle in seconds"),
    ("timeout logintimeout connectiontimeout", "write connect_timeout"),
    ("targetservertype targetsessionattributes", "write target_session_attrs"),
    (
        "ssl tls usessl encrypt sslaccept sslfactory trustservercertificate uselibpqcompat",
        "write sslmode=verify-full, sslmode=require or sslmode=disable",
    ),
    ("sslca rootcertificate", "write sslrootcert"),
    ("sslidentity sslcertificate", "write sslcert and sslkey, each the path of a PEM file"),
    ("sockettimeout commandtimeout querytimeout", "set the pool's query_timeout"),
    (
        "maxsize pool poolsize maxpoolsize maximumpoolsize poolmaxconns maxconnections connectionlimit",
        "set the pool's max_size",
    ),
    ("minidle minpoolsize minimumpoolsize poolminconns minconnections", "set the pool's min_idle"),
    ("acquiretimeout pooltimeout", "set the pool's acquire_timeout"),
    ("maxlifetime connectionlifetime poolmaxconnlifetime poolrecycle", "set the pool's max_lifetime"),
    (
        "pgbouncer preparethreshold statementcachesize statementcachecapacity defaultqueryexecmode",
        "remove it, since pgweir detects a pooler by itself",
    ),
    ("charset encoding", "remove it, since the encoding is always UTF8"),
];

/// Drops letter case and punctuation, so that `User ID`, `userId` and `user_id` are one name.
fn simplify(name: &str) -> String {
    name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "")
}

/// What to write in place of `name`, if it is a setting here or elsewhere.
fn translation(name: &str) -> Option<String> {
    let name = simplify(name);
    let is_spelling_of = |key: &&Key| key.variable().into_iter().chain([key.name()]).any(|own| simplify(own) == name);
    if let Some(key) = Key::ALL.iter().find(is_spelling_of) {
        return Some(format!("write {}", key.name()));
    }
    ADVICE.iter().find(|(names, _)| names.split(' ').any(|known| known == name)).map(|&(_, advice)| advice.to_owned())
}

pub(super) fn is_setting(name: &str) -> bool {
    translation(name).is_some()
}

/// What to write in place of an unknown key. It may also be a typing slip for a key, or for one of `more_keys`.
pub(crate) fn advice_for(name: &str, more_keys: &[&str]) -> Option<String> {
    let keys = Key::ALL.iter().map(|key| key.name()).chain(more_keys.iter().copied());
    let likeness = |key| strsim::normalized_damerau_levenshtein(&simplify(name), &simplify(key));
    let (score, closest) = keys.map(|key| (likeness(key), key)).max_by(|a, b| a.0.total_cmp(&b.0))?;
    let slip = || (score >= 0.75).then(|| format!("did you mean {closest}?"));
    if score == 1.0 { Some(format!("write {closest}")) } else { translation(name).or_else(slip) }
}

/// Why text that is not one of our URIs is not `key=value` pairs either, if it is in another driver's form.
pub(super) fn form(text: &str) -> Option<&'static str> {
    let (first_key, _) = text.split_once('=').unwrap_or((text, ""));
    if let Some((scheme, _)) = first_key.split_once("://") {
        return Some(if scheme.contains(':') {
            "a prefix such as jdbc: before its scheme; remove that, so that it starts with postgresql://"
        } else if scheme.starts_with("postgres") && scheme.contains('+') {
            "a driver's name in its scheme, as SQLAlchemy writes it; remove the + and the name, to leave postgresql://"
        } else {
            "a scheme other than postgres:// or postgresql://"
        });
    }
    let (first_pair, others) = text.split_once(';')?;
    let may_hold_semicolons = first_pair.contains('\'') || Key::named(first_key.trim()).is_some_and(Key::is_free_text);
    let more_pairs = others.split(';').any(|pair| pair.split_once('=').is_some_and(|(name, _)| is_setting(name)));
    (more_pairs && !may_hold_semicolons && first_pair.matches('=').count() == 1).then_some(
        "semicolons between its settings, as Npgsql, ODBC and PDO write them; use spaces and libpq's keys, as in \
         host=db port=5432 user=app password=secret dbname=shop",
    )
}
