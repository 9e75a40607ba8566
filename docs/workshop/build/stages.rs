//! Cuts a solution down to what it was after an earlier step.
//!
//! A comment that starts with "Step N:" marks the item, field or statement under it. Every step only adds code, so
//! leaving out what later steps added gives a file that compiles.

use std::collections::BTreeSet;

/// The solution's steps, in order. Their names, such as "3a" and "4", sort as text.
pub fn steps(solution: &str) -> Vec<&str> {
    BTreeSet::from_iter(solution.lines().filter_map(step_of).chain(["1"])).into_iter().collect()
}

/// The solution without what the steps after this one added.
pub fn after(step: &str, solution: &str) -> String {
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

fn step_of(line: &str) -> Option<&str> {
    let comment = line.trim_start().strip_prefix("//")?.trim_start_matches('/');
    Some(comment.strip_prefix(" Step ")?.split_once(':')?.0)
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}
