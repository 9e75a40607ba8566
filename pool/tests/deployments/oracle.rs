//! Gives psql and pgweir the same string, variables and files, and insists on the same outcome.
//!
//! Each case also states what that outcome is. Otherwise a mistake in the set-up would fail both and pass.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use pgweir::Pool;
use pgweir_rig::{Postgres, binaries};
use tempfile::TempDir;

/// All that the settings can decide about a session. Each client has a default application name of its own.
const DESCRIBE: &str = "
    select format('user=%s db=%s port=%s via=%s tls=%s client=%s app=%s path=%s standby=%s zone=%s dates=%s',
        session_user, current_database(), current_setting('port'),
        case when inet_server_addr() is null then 'socket' else 'tcp' end,
        coalesce(version, 'no'), client_dn, regexp_replace(current_setting('application_name'), '^(psql|pgweir)$', ''),
        current_setting('search_path'), pg_is_in_recovery(), current_setting('timezone'), current_setting('datestyle'))
    from pg_stat_ssl where pid = pg_backend_pid()";

/// Text in braces, such as `{port}`, is replaced in the string, the variables and the expected outcome.
pub struct Case {
    text: &'static str,
    variables: Vec<(&'static str, &'static str)>,
    expected: Result<&'static str, &'static str>,
    since: u32,
    /// Where the two differ on purpose, a fragment of the session that psql gets.
    psql_connects: Option<&'static str>,
}

/// Both connect, to a session whose description holds `fragment`.
pub fn connects(text: &'static str, fragment: &'static str) -> Case {
    Case { text, variables: Vec::new(), expected: Ok(fragment), since: 0, psql_connects: None }
}

/// Both refuse, and pgweir's error holds `fragment`.
pub fn refused(text: &'static str, fragment: &'static str) -> Case {
    Case { expected: Err(fragment), ..connects(text, "") }
}

impl Case {
    pub fn with(mut self, variable: &'static str, value: &'static str) -> Case {
        self.variables.push((variable, value));
        self
    }

    /// pgweir refuses, although psql gets a session whose description holds `fragment`.
    pub fn but_psql_connects(self, fragment: &'static str) -> Case {
        Case { psql_connects: Some(fragment), ..self }
    }

    /// An older psql lacks the feature, and then only pgweir is held to the stated outcome. For instance,
    /// psql reads `HOME`, and matches the addresses in a certificate, only from version 15.
    pub fn since(self, major_version: u32) -> Case {
        Case { since: major_version, ..self }
    }
}

pub struct Oracle {
    /// `{dir}`, which is also the home folder unless a case says otherwise.
    folder: TempDir,
    placeholders: Vec<(String, String)>,
    password: String,
    psql_version: u32,
}

impl Oracle {
    /// Defines `{port}`, `{password}`, `{socket}`, and `{tcp}`, which is the pairs that reach the server.
    pub fn new(postgres: &Postgres) -> Oracle {
        let folder = tempfile::tempdir().unwrap();
        let dir = folder.path().display().to_string();
        let psql_version = postgres.major_version();
        let mut oracle =
            Oracle { folder, placeholders: Vec::new(), password: postgres.password().into(), psql_version };
        oracle.define("tcp", "host=127.0.0.1 port={port} user=postgres password={password}");
        oracle.define("port", postgres.address().port()).define("password", postgres.password());
        oracle.define("socket", postgres.socket_folder().display()).define("dir", dir);
        oracle
    }

    pub fn define(&mut self, name: &str, value: impl ToString) -> &mut Oracle {
        self.placeholders.push((format!("{{{name}}}"), value.to_string()));
        self
    }

    /// Writes a file under `{dir}` that only its owner can read.
    pub fn file(&self, name: &str, contents: &str) -> PathBuf {
        self.file_with_mode(name, contents, 0o600)
    }

    pub fn file_with_mode(&self, name: &str, contents: &str, mode: u32) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, self.expand(contents)).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        path
    }

    pub fn expand(&self, text: &str) -> String {
        self.placeholders.iter().fold(text.to_owned(), |text, (name, value)| text.replace(name, value))
    }

    /// Runs every case, and then fails with all that went wrong.
    pub async fn check(&self, cases: impl IntoIterator<Item = Case>) {
        let mut failures = Vec::new();
        for case in cases {
            let text = self.expand(case.text);
            let variables = [("HOME", "{dir}")].iter().chain(&case.variables);
            let variables: Vec<_> = variables.map(|&(name, value)| (name, self.expand(value))).collect();
            let ours = ask_pgweir(&text, &variables).await;
            let theirs = (self.psql_version >= case.since).then(|| ask_psql(&text, &variables));

            let as_stated = match (&ours, case.expected) {
                (Ok(session), Ok(fragment)) => session.contains(&self.expand(fragment)),
                (Err(error), Err(fragment)) => {
                    let shown = format!("{error} {error:?}");
                    error.to_string().contains(&self.expand(fragment)) && !shown.contains(&self.password)
                }
                _ => false,
            };
            let as_psql = theirs.as_ref().is_none_or(|theirs| match case.psql_connects {
                Some(fragment) => theirs.as_ref().is_ok_and(|session| session.contains(fragment)),
                None => theirs.as_ref().ok() == ours.as_ref().ok(),
            });
            if !(as_stated && as_psql) {
                let (Case { text, variables, expected, .. }, ours) = (case, ours.map_err(|error| error.to_string()));
                failures
                    .push(format!("{text} {variables:?}\n  wanted {expected:?}\n  pgweir {ours:?}\n  psql {theirs:?}"));
            }
        }
        assert!(failures.is_empty(), "\n{}", failures.join("\n"));
    }
}

async fn ask_pgweir(text: &str, variables: &[(&str, String)]) -> Result<String, pgweir::Error> {
    let mut connection = Pool::builder(text).environment(variables.iter().cloned()).connect().await?;
    Ok(connection.query_one(DESCRIBE, &[]).await?.get(0))
}

fn ask_psql(text: &str, variables: &[(&str, String)]) -> Result<String, String> {
    let mut psql = Command::new(binaries().unwrap().join("psql"));
    psql.env_clear().env("PGCLIENTENCODING", "UTF8").envs(variables.iter().cloned());
    let output = psql.args(["-XAtw", "-d", text, "-c", DESCRIBE]).output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).trim_end().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}
