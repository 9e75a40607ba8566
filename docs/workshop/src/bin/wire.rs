//! `make wire`: real traffic between pgweir and PostgreSQL, with each message named and explained.

use std::process::ExitCode;
use std::{env, io};

use pgweir_workshop::{exit_code, traffic};

const HELP: &str = "\
make wire                       shows a login, queries, the reset, and a dropped query with its cancel
make wire ARGS=\"select 1 / 0\"   shows your own SQL, on an empty database that is then thrown away";

fn main() -> ExitCode {
    // The SQL is not given to a parser of flags, since it may well start with `--`.
    let words = Vec::from_iter(env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned())).join(" ");
    // No SQL starts with a quote, so a pair around all of it was meant for a shell.
    let unquoted = ['"', '\''].iter().find_map(|quote| words.trim().strip_prefix(*quote)?.strip_suffix(*quote));
    let shown = match unquoted.unwrap_or(&words).trim() {
        "--help" | "-h" => {
            println!("{HELP}");
            Ok(())
        }
        "" => traffic::show(None),
        sql => traffic::show(Some(sql)),
    };
    exit_code(match shown {
        // The reader was `head` or `less`, and has seen enough.
        Err(error) if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) => Ok(true),
        shown => shown.map(|()| true),
    })
}
