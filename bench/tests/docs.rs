//! Keeps the pages true to the source: their links, their code, their commands, and the layering they describe.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

fn files_under(folder: &str, extension: &str) -> Vec<PathBuf> {
    let pattern = format!("{}/{folder}/**/*.{extension}", glob::Pattern::escape(&root().to_string_lossy()));
    let files: Vec<_> = glob::glob(&pattern).unwrap().map(Result::unwrap).collect();
    assert!(!files.is_empty(), "nothing under {folder}");
    files
}

fn pages() -> Vec<PathBuf> {
    [vec![root().join("README.md"), root().join("CHANGELOG.md")], files_under("docs", "md")].concat()
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

#[derive(Default)]
struct Page {
    links: Vec<String>,
    anchors: Vec<String>,
    /// Each block of Rust, with the file that the comment before it names: `<!-- from: path -->`.
    rust: Vec<(Option<String>, String)>,
    /// Inline code, and the lines of shell blocks.
    commands: Vec<String>,
}

fn parse(path: &Path) -> Page {
    let (source, mut page) = (read(path), Page::default());
    let (mut text, mut quoted_from, mut language) = (String::new(), None, String::new());
    for event in Parser::new_ext(&source, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                page.links.push(dest_url.into_string())
            }
            Event::Start(Tag::Heading { .. }) => text.clear(),
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) => {
                (text, language) = (String::new(), info.into_string())
            }
            Event::Text(more) => text.push_str(&more),
            Event::Code(code) => {
                text.push_str(&code);
                page.commands.push(code.into_string());
            }
            Event::Html(html) => {
                quoted_from = html
                    .trim()
                    .strip_prefix("<!-- from: ")
                    .and_then(|rest| rest.strip_suffix(" -->"))
                    .map(String::from);
            }
            Event::End(TagEnd::Heading(_)) => {
                let kept = text.to_lowercase().replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
                page.anchors.push(kept.replace(' ', "-"));
            }
            Event::End(TagEnd::CodeBlock) if language.starts_with("rust") => {
                page.rust.push((quoted_from.take(), text.clone()))
            }
            Event::End(TagEnd::CodeBlock) if language == "sh" => page.commands.extend(text.lines().map(String::from)),
            _ => {}
        }
    }
    page
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_that_exist() {
    for path in pages() {
        for link in parse(&path).links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(target.exists(), "{}: no {file}", path.display());
            assert!(
                anchor.is_empty() || parse(&target).anchors.iter().any(|found| found == anchor),
                "{}: no {link}",
                path.display()
            );
        }
    }
}

#[test]
fn every_alert_links_to_a_heading_of_the_runbook() {
    let anchors = parse(&root().join("docs/runbook.md")).anchors;
    let rules = read(&root().join("docs/monitoring/alerts.yml"));
    for alert in rules.split("- alert: ").skip(1) {
        let link = alert.lines().find_map(|line| line.trim().strip_prefix("runbook_url: docs/runbook.md#"));
        assert!(link.is_some_and(|link| anchors.iter().any(|anchor| anchor == link)), "{alert}");
    }
}

/// Indentation is ignored, and a line `// ...` stands for any lines that are left out.
#[test]
fn all_rust_is_quoted_from_the_source_or_compiled() {
    let flatten = |code: &str| code.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    let compiled = read(&root().join("bench/src/lib.rs"));
    for path in pages() {
        let name = path.strip_prefix(root()).unwrap().display().to_string();
        for (file, code) in parse(&path).rust {
            let Some(file) = file else {
                assert!(compiled.contains(&format!("../../{name}\"")), "{name} has code that nothing checks:\n{code}");
                continue;
            };
            let source = flatten(&read(&root().join(&file)));
            let mut rest = source.as_str();
            for piece in flatten(&code).split("// ...").map(str::trim) {
                rest = rest.split_once(piece).unwrap_or_else(|| panic!("{name} quotes what {file} lacks:\n{piece}")).1;
            }
        }
    }
}

#[test]
fn every_make_target_that_a_page_names_is_in_the_help() {
    let makefile = read(&root().join("Makefile"));
    for path in pages() {
        for command in parse(&path).commands {
            let target = command.strip_prefix("make ").and_then(|rest| rest.split_whitespace().next());
            if let Some(target) = target.filter(|target| !["NAME", "help"].contains(target)) {
                assert!(makefile.contains(&format!("'make {target} ")), "{}: {command}", path.display());
            }
        }
    }
}

/// The engine is a crate of its own, so the compiler keeps it apart. Nothing does that for folders.
#[test]
fn each_folder_of_the_connection_uses_only_those_below_it() {
    let layers = [
        "clock",
        "log",
        "config",
        "tls",
        "redact",
        "text",
        "error",
        "wire",
        "driver",
        "statements",
        "reuse",
        "query",
        "connect",
    ];
    let word = |text: &str| text.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default().to_owned();
    for (height, folder) in layers.iter().enumerate() {
        let file = root().join(format!("pool/src/pg/{folder}.rs"));
        for path in if file.exists() { vec![file] } else { files_under(&format!("pool/src/pg/{folder}"), "rs") } {
            let source = read(&path);
            // In a folder's own `mod.rs`, `super` is `pg`.
            let source =
                if path.ends_with("mod.rs") { source.replace("\nuse super::", "\nuse crate::pg::") } else { source };
            for line in source.lines().filter(|line| !line.trim_start().starts_with("//")) {
                for used in line.split("crate::").skip(1).filter(|_| !line.contains("pub(in ")) {
                    let is_below =
                        used.strip_prefix("pg::").is_some_and(|rest| layers[..=height].contains(&&*word(rest)));
                    assert!(is_below, "{}: {line}", path.display());
                }
            }
        }
    }
}
