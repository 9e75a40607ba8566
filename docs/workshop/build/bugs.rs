//! Reads a list of bugs, and puts each into a copy of the solution. `tests/bugs/main.rs` describes the list.

#[derive(Default)]
pub struct Bug {
    pub name: String,
    pub test: String,
    pub says: String,
    /// Text that the solution has once, and what takes its place.
    edits: Vec<(Vec<String>, Vec<String>)>,
}

pub fn parse(list: &str) -> Vec<Bug> {
    let paragraphs = list.split("\n\n").filter(|paragraph| !paragraph.trim().is_empty());
    Vec::from_iter(paragraphs.map(|paragraph| {
        let (mut bug, mut last) = (Bug::default(), "");
        for line in paragraph.lines() {
            let (key, text) = line.split_once(' ').map_or((line, ""), |(key, text)| (key, text.trim()));
            if key == "-" && last != "-" {
                bug.edits.push(Default::default());
            }
            match (key, bug.edits.last_mut()) {
                ("bug", _) => bug.name = text.replace(' ', "_"),
                ("test", _) => bug.test = text.into(),
                ("says", _) => bug.says = text.into(),
                ("-", Some((old, _))) => old.push(text.into()),
                ("+", Some((_, new))) => new.push(text.into()),
                _ => panic!("a list of bugs has the line {line:?}"),
            }
            last = key;
        }
        bug
    }))
}

impl Bug {
    /// An edit that no longer fits stops the tests from compiling, and leaves the workshop itself to work.
    pub fn put_into(&self, solution: &str) -> String {
        let code = solution.lines().map(str::trim).filter(|line| !line.starts_with("//"));
        let mut source = Vec::from_iter(code).join("\n");
        for (old, new) in self.edits.iter().map(|(old, new)| (old.join("\n"), new.join("\n"))) {
            match source.matches(&old).count() {
                1 => source = source.replace(&old, &new),
                count => source += &format!("\ncompile_error!({:?});", format!("{count} places have {old}")),
            }
        }
        source
    }
}
