//! Compares facts about today's surface, one on a line, with the released ones. `docs/compatibility.md` has the rules.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

pub type Facts = BTreeSet<String>;

const UPDATE: &str = "UPDATE_SURFACE=1 cargo test --test surface -- --include-ignored";

/// A file in the calling package's `tests/surface`.
pub fn path(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/surface").join(file)
}

/// Fails if a fact of `released/NAME.txt` no longer holds, or if the new ones are not those of `added/NAME.txt`. It never
/// writes any file but that one.
#[track_caller]
pub fn hold(name: &str, today: Facts) {
    hold_with(name, Facts::new(), today);
}

/// The same, with more released facts than the file has.
#[track_caller]
pub fn hold_with(name: &str, mut released: Facts, today: Facts) {
    released.extend(read(&format!("released/{name}.txt")));
    let excused = read("excused.txt");
    let broken = lines("- ", released.difference(&today).filter(|&fact| !excused.contains(fact)));
    let added: Facts = today.difference(&released).cloned().collect();
    let file = format!("added/{name}.txt");
    let listed = if path(&file).exists() { read(&file) } else { Facts::new() };
    let unlisted = lines("+ ", added.difference(&listed));
    assert!(broken.is_empty(), "this was released, and must stay as it is:\n{broken}{unlisted}");
    if added != listed {
        let (file, gone) = (path(&file), lines("- ", listed.difference(&added)));
        let is_meant = std::env::var_os("UPDATE_SURFACE").is_some();
        assert!(is_meant, "{} is out of date:\n{gone}{unlisted}If that is meant, run `{UPDATE}`", file.display());
        fs::create_dir_all(path("added")).and_then(|()| fs::write(file, lines("", added.iter()))).unwrap();
    }
}

fn read(file: &str) -> Facts {
    let text = fs::read_to_string(path(file)).unwrap_or_else(|cause| panic!("cannot read {file}: {cause}"));
    text.lines().filter(|line| !line.is_empty() && !line.starts_with("# ")).map(str::to_owned).collect()
}

fn lines<'a>(prefix: &str, facts: impl Iterator<Item = &'a String>) -> String {
    facts.map(|fact| format!("{prefix}{fact}\n")).collect()
}
