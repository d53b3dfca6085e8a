//! The layers keep their order, and the manual keeps up with the code.

use std::fs;
use std::path::{Path, PathBuf};

use farside::ErrorCode;

/// From the bottom up.
const LAYERS: [&str; 8] = ["base", "bootstrap", "conduits", "am", "core", "collectives", "testing", "tools"];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

#[test]
fn a_layer_uses_only_those_below_it() {
    // Up to the collectives, a name must come from its own layer and not from the crate's root, which would hide the direction.
    for (height, layer) in LAYERS[..6].iter().enumerate() {
        for file in sources(root().join("src").join(layer)) {
            let text = fs::read_to_string(&file).unwrap();
            let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
            for path in code.flat_map(|line| line.split("crate::").skip(1)) {
                let name: String =
                    path.chars().take_while(|&letter| letter.is_alphanumeric() || letter == '_').collect();
                assert!(LAYERS[..=height].contains(&name.as_str()), "{} uses crate::{path}", file.display());
            }
        }
    }
}

#[test]
fn the_manual_lists_every_error_code() {
    let page = fs::read_to_string(root().join("docs/errors.md")).unwrap();
    for code in ErrorCode::ALL {
        let class = format!("{:?}", code.class());
        let class: String = class
            .chars()
            .flat_map(|letter| letter.is_uppercase().then_some('_').into_iter().chain(letter.to_uppercase()))
            .collect();
        let row = format!("| `{}` | {} | `{}` |", code.name(), code.number(), &class[1..]);
        assert!(page.contains(&row), "docs/errors.md lacks {row}");
    }
    assert_eq!(page.lines().filter(|line| line.starts_with("| `")).count(), ErrorCode::ALL.len());
}

/// With `UPDATE_DOCS=1`, it rewrites the table.
#[test]
#[cfg(feature = "cli")]
fn the_manual_has_the_table_of_settings() {
    let mut table = String::from("| Setting | Default | Accepts | Meaning |\n|---|---|---|---|\n");
    for (about, ..) in farside::tools::Settings::default().list() {
        let default = if about.default.is_empty() { "unset".into() } else { format!("`{}`", about.default) };
        table += &format!("| `{}` | {default} | {} | {} |\n", about.name, about.accepts, about.meaning);
    }
    let path = root().join("docs/settings.md");
    let page = fs::read_to_string(&path).unwrap();
    let expected = format!("{}{table}", page.split("| Setting |").next().unwrap());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &expected).unwrap();
    }
    assert!(fs::read_to_string(&path).unwrap() == expected, "run `UPDATE_DOCS=1 cargo test --test structure`");
}

#[test]
fn the_readme_shows_the_program_that_the_crate_docs_run() {
    let docs = fs::read_to_string(root().join("src/lib.rs")).unwrap().replace("//! ", "");
    let program = docs.split("```").nth(1).unwrap();
    assert!(fs::read_to_string(root().join("README.md")).unwrap().contains(program));
}
