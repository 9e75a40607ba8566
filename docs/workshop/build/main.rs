//! The build script. From each track's solution it makes that solution as it stood after each step, for the
//! `workshop` program, and a copy with each known bug, for the tests of the tests.

mod bugs;
mod stages;

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=solution");
    println!("cargo::rerun-if-changed=tests/bugs");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    // Writes a module's file, and returns its declaration. Code that is cut or has a bug need not be tidy.
    let module = |name: &str, source: &str| {
        let path = out.join(format!("{name}.rs"));
        fs::write(&path, source).map(|()| format!("#[allow(warnings, clippy::all)] #[path = {path:?}] mod {name};\n"))
    };

    let (mut all_stages, mut all_bugs) = (String::new(), String::new());
    for (noun, adapter, adapted) in [("pool", "subject", "Subject"), ("connection", "driver", "Driver")] {
        let solution = fs::read_to_string(format!("solution/{noun}.rs"))?;
        let (mut entries, steps) = (Vec::new(), stages::steps(&solution));
        for step in &steps[..steps.len() - 1] {
            let (name, source) = (format!("{noun}_after_{step}"), stages::after(step, &solution));
            all_stages += &module(&name, &source)?;
            entries.push(format!("({source:?}, {adapter}!({name}))"));
        }
        // The last is the file itself, so that the compiler and clippy speak of that.
        entries.push(format!("({solution:?}, {adapter}!({noun}))"));
        all_stages += &format!("const {}S: &[(&str, {adapted})] = &[{}];\n", noun.to_uppercase(), entries.join(",\n"));

        let mut entries = Vec::new();
        for bug in bugs::parse(&fs::read_to_string(format!("tests/bugs/{noun}.txt"))?) {
            let bugs::Bug { name, test, says, .. } = &bug;
            all_bugs += &module(name, &bug.put_into(&solution))?;
            entries.push(format!("Bug {{ name: {name:?}, test: {test:?}, says: {says:?}, code: {adapter}!({name}) }}"));
        }
        all_bugs += &format!("const {}S: &[Bug<{adapted}>] = &[{}];\n", noun.to_uppercase(), entries.join(",\n"));
    }
    fs::write(out.join("stages.rs"), all_stages)?;
    Ok(fs::write(out.join("bugs.rs"), all_bugs)?)
}
