//! The layers keep their order, and the manual keeps up with the code.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use farside::ErrorCode;

/// From the bottom up.
const LAYERS: [&str; 8] = ["base", "bootstrap", "inspect", "conduits", "am", "core", "collectives", "structures"];
const LAYERS_OF_CAPI: [&str; 4] = ["base", "tools", "gasnet", "shmem"];
const LAYERS_OF_GASNET: [&str; 4] = ["objects", "completion", "calls", "start"];
const PARTS_OF_CORE: [&str; 6] = ["engine", "memory", "transfer", "messages", "sync", "job"];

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

/// A file's lines, without its comments.
fn code(file: &Path) -> Vec<String> {
    let text = fs::read_to_string(file).unwrap();
    text.lines().filter(|line| !line.trim_start().starts_with("//")).map(String::from).collect()
}

fn first_name(text: &str) -> String {
    text.chars().take_while(|&letter| letter.is_alphanumeric() || letter == '_').collect()
}

/// The names of the modules from the crate's root to a file's.
fn module_of(file: &Path) -> Vec<String> {
    let source = file.ancestors().find(|folder| folder.ends_with("src")).unwrap();
    let relative = file.strip_prefix(source).unwrap().with_extension("");
    relative.iter().map(|name| name.to_str().unwrap().to_owned()).filter(|name| name != "mod").collect()
}

/// Every path that starts at `crate`, or leaves the file's folder through `super`, as it would be from the crate's root.
fn paths_in(file: &Path) -> Vec<String> {
    let module = module_of(file);
    let module: Vec<&str> = module.iter().map(String::as_str).collect();
    let mut paths = Vec::new();
    for line in code(file).iter().filter(|line| !line.contains("pub(in ") || line.contains(" use ")) {
        paths.extend(line.split("crate::").skip(1).map(String::from));
        // An indented `use` is in a module of tests, whose `super` is the file.
        if let Some(rest) = line.split_once("use super::").filter(|_| !line.starts_with(' ')).map(|(_, rest)| rest) {
            let (levels, rest) = (rest.matches("super::").count() + 1, rest.trim_start_matches("super::"));
            paths.push([&module[..module.len() - levels], &[rest]].concat().join("::"));
        }
    }
    paths
}

/// A name must come from its own folder and not from one above that passes it on, which would hide the direction.
fn require_order(source: &str, parent: &str, folders: &[&str]) {
    for (height, folder) in folders.iter().enumerate() {
        for file in sources(root().join(source).join(parent.replace("::", "")).join(folder)) {
            for path in paths_in(&file).iter().filter_map(|path| path.strip_prefix(parent)) {
                let is_below = folders[..=height].contains(&first_name(path).as_str());
                assert!(is_below, "{} uses crate::{parent}{path}", file.display());
            }
        }
    }
}

#[test]
fn a_layer_uses_only_those_below_it() {
    require_order("src", "", &LAYERS);
}

#[test]
fn a_part_of_core_uses_only_those_below_it() {
    require_order("src", "core::", &PARTS_OF_CORE);
    let mut entries: Vec<_> =
        fs::read_dir(root().join("src/core")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    entries.retain(|name| !PARTS_OF_CORE.iter().any(|part| name == part));
    assert_eq!(entries, ["mod.rs"], "every other file of core belongs to a part");
}

#[test]
fn the_c_interface_has_layers_and_no_circle_of_files() {
    require_order("capi/src", "", &LAYERS_OF_CAPI);
    require_order("capi/src", "gasnet::", &LAYERS_OF_GASNET);
    require_order("capi/src", "shmem::", &["objects", "calls"]);
    let uses_gasnet = |file: &PathBuf| code(file).iter().any(|line| line.contains("gasnet::"));
    assert_eq!(sources(root().join("capi/src/shmem")).into_iter().find(uses_gasnet), None);
    let files: BTreeMap<String, PathBuf> =
        sources(root().join("capi/src")).into_iter().map(|file| (module_of(&file).join("::") + "::", file)).collect();
    let uses = |(module, file): (&String, &PathBuf)| {
        // A folder's first file uses those whose names it passes on.
        let passed_on = code(file).into_iter().filter_map(|line| {
            let path = line.strip_prefix("pub use ").filter(|_| file.ends_with("mod.rs"))?;
            Some(format!("{module}{}", path.trim_start_matches("self::")))
        });
        let home = |path: String| {
            let path = path.replace(';', "::");
            files.keys().rfind(|module| path.starts_with(*module)).cloned()
        };
        let homes = paths_in(file).into_iter().chain(passed_on).filter_map(home);
        (module.clone(), homes.filter(|home| home != module).collect())
    };
    let mut left: BTreeMap<String, BTreeSet<String>> = files.iter().map(uses).collect();
    assert!(
        left["gasnet::objects::client::"].contains("gasnet::objects::team::")
            && left["tools::"].contains("tools::host::")
    );
    // Without a circle, some file uses none of those that are left.
    while let Some((lowest, _)) = left.iter().find(|(_, used)| used.iter().all(|used| !left.contains_key(used))) {
        left.remove(&lowest.clone());
    }
    assert!(left.is_empty(), "these files are in a circle, or use one: {left:#?}");
}

#[test]
fn no_type_is_extended_from_more_than_ten_files() {
    let (mut homes, mut extensions) = (BTreeMap::<String, Vec<PathBuf>>::new(), BTreeSet::new());
    for file in sources(root().join("src")) {
        for line in code(&file) {
            if let Some((_, rest)) = line.split_once("struct ") {
                homes.entry(first_name(rest)).or_default().push(file.clone());
            } else if line.starts_with("impl") && !line.contains(" for ") {
                let after_parameters = line.split_once("> ").filter(|_| line.starts_with("impl<"));
                extensions.insert((first_name(after_parameters.map_or(&line[5..], |(_, rest)| rest)), file.clone()));
            }
        }
    }
    let mut files_by_type: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (name, file) in &extensions {
        // Types in different folders may share a name.
        let nearness = |home: &&PathBuf| home.iter().zip(file.iter()).take_while(|(a, b)| a == b).count();
        files_by_type
            .entry((name, homes.get(name).and_then(|homes| homes.iter().max_by_key(nearness))))
            .or_default()
            .push(file);
    }
    assert!(files_by_type.values().any(|files| files.len() > 5));
    for ((name, _), files) in files_by_type {
        assert!(files.len() <= 10, "`{name}` is extended from {files:#?}");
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
