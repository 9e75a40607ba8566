//! Opens one hint at a time. A track's hints are kept in its `hints.md`, where they can also be read.

use anyhow::{Context, Result};

use crate::Track;

impl Track {
    /// The hint that `which` names, such as "4.2", and the command for the next. "4" means the first of step 4.
    pub fn hint(&self, which: &str) -> Result<String> {
        let unknown = format!("name a hint by its step and its number, as in {}", self.command("--hint 2.1"));
        let (step, number) = which.trim().split_once('.').unwrap_or((which, "1"));
        let step = self.steps[*self.find(step).context(unknown.clone())?.start()].id;
        let number: u8 = number.parse().ok().context(unknown)?;
        let text = self.hint_text(step, number).with_context(|| format!("there is no hint {step}.{number}"))?;

        let next = if self.hint_text(step, number + 1).is_some() {
            format!("Another hint: {}", self.command(&format!("--hint {step}.{}", number + 1)))
        } else {
            format!("That was the last hint. The solution to this step: {}", self.command(&format!("--show {step}")))
        };
        Ok(format!("Hint {step}.{number}\n\n{text}\n\n{next}"))
    }

    fn hint_text(&self, step: &str, number: u8) -> Option<String> {
        let rest = self.hints.split_once(&format!("<summary>Hint {step}.{number}</summary>"))?.1;
        let lines = rest.split_once("</details>")?.0.trim().lines();
        Some(Vec::from_iter(lines.filter(|line| !line.starts_with("```") && !line.starts_with("<!--"))).join("\n"))
    }
}
