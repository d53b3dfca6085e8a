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

/// With `UPDATE_DOCS=1`, it rewrites the file.
#[track_caller]
fn require_current(file: &str, expected: &str) {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(root().join(file), expected).unwrap();
    }
    let is_current = fs::read_to_string(root().join(file)).unwrap() == expected;
    assert!(is_current, "{file} is out of date; if that is meant, run `UPDATE_DOCS=1 cargo test --test structure`");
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
fn forming_and_ending_a_job_use_only_the_clock_that_suspension_stops() {
    for file in ["src/bootstrap", "src/bin/farside/run"].into_iter().flat_map(|folder| sources(root().join(folder))) {
        let text = fs::read_to_string(&file).unwrap();
        let is_timed = ["Instant", "recv_timeout"].iter().any(|word| text.contains(word));
        assert!(!is_timed, "{} should use `base::clock`", file.display());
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

#[test]
#[cfg(feature = "cli")]
fn the_manual_has_the_table_of_settings() {
    let mut table = String::from("| Setting | Default | Accepts | Meaning |\n|---|---|---|---|\n");
    for (about, ..) in farside::tools::Settings::default().list() {
        let default = if about.default.is_empty() { "unset".into() } else { format!("`{}`", about.default) };
        table += &format!("| `{}` | {default} | {} | {} |\n", about.name, about.accepts, about.meaning);
    }
    let page = fs::read_to_string(root().join("docs/settings.md")).unwrap();
    require_current("docs/settings.md", &format!("{}{table}", page.split("| Setting |").next().unwrap()));
}

#[test]
fn the_readme_shows_the_program_that_the_crate_docs_run() {
    let docs = fs::read_to_string(root().join("src/lib.rs")).unwrap().replace("//! ", "");
    let program = docs.split("```").nth(1).unwrap();
    assert!(fs::read_to_string(root().join("README.md")).unwrap().contains(program));
}

/// A change of a private field can take a trait away. `tests/surface` sees that too, but only as a system test.
#[test]
fn handles_can_be_shown_and_go_to_other_threads() {
    use farside::raw::*;
    use farside::*;
    fn local<T: std::fmt::Debug>() {}
    fn shared<T: std::fmt::Debug + Send + Sync>() {}
    shared::<(Job, Builder, Error, Event, Group, Traffic, Lock, Handler, Message<'_>, Pattern<'_>, testing::Test)>();
    shared::<(GlobalPtr<u8>, GlobalSlice<u8>, Symmetric<u8>, GlobalArray<'_, u8>, LocalPart<'_, u8>, Buffer<'_, u8>)>();
    shared::<(Atomics<'_, u32>, Fetch<'_, u32>, Transfer<'_, u8>, Team<'_>, Pending<'_, ()>, PendingBarrier<'_>)>();
    shared::<(Aggregator<'_, u8>, RemoteFunction<'_, u8, u8>, Reply<'_, u8>, RawJob<'_>, Exposed, ExitPolicy)>();
    local::<(Token<'_>, HandlerGuard<'_>, LockGuard<'_>, Scope<'_, '_>, Draft<'_>, Waiter<'_>, RawTransfer, Reduction)>(
    );
    assert_eq!(format!("{:?}", Builder::new().set("FARSIDE_JOB_KEY", "secret")), "Builder { .. }");
}
