//! Opens one hint at a time. The hints are kept in `hints.md`, where they can also be read.

use anyhow::{Context, Result};

const HINTS: &str = include_str!("../hints.md");

/// The hint that `which` names, such as "3.2", and the command for the next. "3" means the first of step 3.
pub fn open(which: &str) -> Result<String> {
    let unknown = "name a hint by its step and its number, as in make workshop ARGS=\"--hint 3.1\"";
    let (step, number) = which.trim().split_once('.').unwrap_or((which.trim(), "1"));
    let (step, number): (u8, u8) = step.parse().ok().zip(number.parse().ok()).context(unknown)?;
    let text = find(step, number).with_context(|| format!("there is no hint {step}.{number}"))?;

    let next = match find(step, number + 1) {
        Some(_) => format!("Another hint: make workshop ARGS=\"--hint {step}.{}\"", number + 1),
        None => format!("That was the last hint. The solution to this step: make workshop ARGS=\"--show {step}\""),
    };
    Ok(format!("Hint {step}.{number}\n\n{text}\n\n{next}"))
}

fn find(step: u8, number: u8) -> Option<String> {
    let rest = HINTS.split_once(&format!("<summary>Hint {step}.{number}</summary>"))?.1;
    let lines = rest.split_once("</details>")?.0.trim().lines();
    Some(Vec::from_iter(lines.filter(|line| !line.starts_with("```") && !line.starts_with("<!--"))).join("\n"))
}
