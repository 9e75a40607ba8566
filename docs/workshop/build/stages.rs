//! The build script. It cuts `pool.rs` down to the pool as it stood after each earlier step.
//!
//! A comment that starts with "Step N:" marks the item, field or statement under it. Every step only adds code, so
//! leaving out what later steps added gives a pool that compiles. All of them go into one program, in one build.

use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=solution/pool.rs");
    let (solution, out) = (fs::read_to_string("solution/pool.rs")?, PathBuf::from(env::var("OUT_DIR")?));
    let last = solution.lines().filter_map(step_of).max().ok_or("the solution has no marked step")?;

    let (mut modules, mut entries) = (String::new(), String::new());
    for step in 1..last {
        let path = out.join(format!("step_{step}.rs"));
        fs::write(&path, after(step, &solution))?;
        writeln!(modules, "#[allow(unused_imports, unused_mut, clippy::all)] #[path = {path:?}] mod step_{step};")?;
        writeln!(entries, "(include_str!({path:?}), subject!(step_{step})),")?;
    }
    let list = format!("const EARLIER: [(&str, Subject); {}] = [\n{entries}];\n", last - 1);
    Ok(fs::write(out.join("stages.rs"), modules + &list)?)
}

/// The solution without what the steps after this one added.
fn after(step: usize, solution: &str) -> String {
    let (mut lines, mut kept) = (solution.lines().peekable(), Vec::new());
    while let Some(line) = lines.next() {
        if step_of(line).is_none_or(|added_by| added_by <= step) {
            kept.push(line);
            continue;
        }
        // The rest of the comment, any attributes above an item, and the first line of the code.
        let is_comment = |line: &&str| line.trim_start().starts_with("//") || line.starts_with("#[");
        while lines.next_if(is_comment).is_some() {}
        lines.next();
        // rustfmt indents the inside of anything, so only brackets at its own depth are still part of it.
        let belongs = |next: &&str| {
            let is_bracket = next.trim_start().starts_with(['{', '}', ')', ']']);
            next.is_empty() || indent(next) > indent(line) || (indent(next) == indent(line) && is_bracket)
        };
        let last_line = std::iter::from_fn(|| lines.next_if(belongs)).last();
        if last_line == Some("") {
            kept.push("");
        }
    }
    // Take out the blank lines that stood between the parts that are gone.
    kept.dedup_by(|later, earlier| later.is_empty() && earlier.is_empty());
    (kept.join("\n") + "\n").replace("\n\n}", "\n}")
}

fn step_of(line: &str) -> Option<usize> {
    let comment = line.trim_start().strip_prefix("//")?.trim_start_matches('/');
    comment.strip_prefix(" Step ")?.split_once(':')?.0.parse().ok()
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}
