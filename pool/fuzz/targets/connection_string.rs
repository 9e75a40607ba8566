//! Any text as a connection string: no panic, and no password in the error.

#![no_main]

const PASSWORD: &str = "Qx7ZwK9vJ2";

/// Its error, if it has one. With no home folder and no service, no file is read.
fn error_of(text: &str) -> Option<String> {
    let built = pgweir::Pool::builder(text).ignore_environment().build();
    built.err().map(|error| format!("{error} {error:?}"))
}

libfuzzer_sys::fuzz_target!(|input: (&str, &str, &str)| {
    let (anything, before, after) = input;
    if [anything, before, after].iter().any(|text| text.contains("service") || text.contains(PASSWORD)) {
        return;
    }
    error_of(anything);
    // Whatever else a password holds, unescaped, no piece of it may be repeated.
    let uri = format!("postgres://user:{before}{PASSWORD}{after}@host/db");
    let keywords = format!("host=h password={PASSWORD}{after} dbname=db");
    let semicolons = format!("Host=h;Password={PASSWORD}{after};Database=db");
    for text in [uri, keywords, semicolons] {
        assert!(!error_of(&text).unwrap_or_default().contains(PASSWORD), "{text}");
    }
});
