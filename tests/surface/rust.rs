//! The Rust API as rustdoc sees it, and the values that rustdoc does not show.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use farside::{Error, ErrorCode, Event, GlobalPtr, GlobalSlice, Lock, Symmetric};
use regex_lite::{Captures, Regex};
use serde_json::Value;

use crate::common;
use crate::facts::{Facts, hold};

/// Traits that a program cannot name on stable Rust, or gains nothing from.
const UNHELD_TRAITS: [&str; 4] = ["Drop", "Freeze", "TrivialClone", "UnsafeUnpin"];

#[test]
#[ignore = "system test: reads rustdoc's JSON, whose format is not the same in every Rust release"]
fn the_rust_api_stays() {
    let file = describe_crate();
    let json: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    let api = public_api::Builder::from_rustdoc_json(&file).omit_blanket_impls(true).build();
    let api = api.unwrap_or_else(|cause| panic!("public-api does not match this Rust's rustdoc: {cause}"));
    let texts: HashMap<u32, String> = api.items().map(|item| (item.id().0, item.to_string())).collect();
    let spelling = Spelling::new(texts.values());
    let item = |id: u32| &json["index"][id.to_string()];
    let mut facts = Facts::new();
    for public in api.items() {
        let (text, own) = (public.to_string(), item(public.id().0));
        let block = public.parent_id().map(|id| (&item(id.0)["inner"]["impl"], id.0)).filter(|it| !it.0.is_null());
        let fact = match block {
            // The trait fixes their signatures.
            Some((block, _)) if !block["trait"].is_null() && !own["inner"]["function"].is_null() => continue,
            Some((_, id)) => format!("{text} in {}", texts[&id]),
            None if own["inner"]["impl"].is_object() && !is_promise(&own["inner"]["impl"]) => continue,
            None => text,
        };
        facts.extend(member_facts(&json, own).into_iter().map(|more| spelling.plain(&format!("{fact} {more}"))));
        facts.insert(spelling.plain(&fact));
    }
    hold("rust", facts);
}

#[test]
fn errors_keep_their_names_numbers_and_classes() {
    let fact = |code: &ErrorCode| format!("{} {} {code:?} {:?}", code.number(), code.name(), code.class());
    hold("errors", ErrorCode::ALL.iter().map(fact).collect());
}

/// Programs put these types in structures that travel, and size arrays by the constant.
#[test]
fn plain_data_keeps_its_size_and_constants_their_values() {
    fn layout<T>(name: &str) -> String {
        format!("{name} has {} bytes, aligned to {}", size_of::<T>(), align_of::<T>())
    }
    let facts = [
        layout::<Event>("Event"),
        layout::<GlobalPtr<u8>>("GlobalPtr"),
        layout::<GlobalSlice<u8>>("GlobalSlice"),
        layout::<Lock>("Lock"),
        layout::<Symmetric<u8>>("Symmetric"),
        format!("MAX_ARGS = {}", farside::MAX_ARGS),
    ];
    hold("values", facts.into());
}

/// What the list cannot show is held by compiling: a default parameter, and what the sealed traits imply.
#[allow(dead_code)]
fn implied<T: farside::Atomic>(word: T, operator: impl farside::ops::Operator<T>, result: farside::Result<T>) {
    fn needs<T: farside::bytemuck::Pod + Send + Sync>(_: T, _: impl Sync, _: Result<T, Error>) {}
    needs(word, operator, result);
    let _: fn(farside::Function<T>) -> farside::Function<T, ()> = |function| function;
    let _: for<'a> fn(farside::CallContext<'a, T>) -> farside::CallContext<'a, T, ()> = |context| context;
}

fn describe_crate() -> PathBuf {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("rustdoc");
    let mut cargo = common::command(env!("CARGO"));
    cargo.args(["rustdoc", "--package=farside", "--lib", "--no-default-features", "--target-dir"]).arg(&target);
    cargo.args(["--", "-Zunstable-options", "--output-format=json"]).env("RUSTC_BOOTSTRAP", "farside");
    let output = cargo.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    target.join("doc/farside.json")
}

/// Whether an `impl` is of a trait that programs may rely on.
fn is_promise(block: &Value) -> bool {
    let name = block["trait"]["path"].as_str().and_then(|path| path.rsplit("::").next());
    block["is_negative"] == false && name.is_some_and(|name| !UNHELD_TRAITS.contains(&name))
}

/// What a new or moved member would break: a literal or `match` that names every member, a cast of a variant to its
/// number or their order, and a program's own `impl` of a trait.
fn member_facts(json: &Value, item: &Value) -> Vec<String> {
    let members =
        |ids: &Value| Vec::from_iter(ids.as_array().into_iter().flatten().map(|id| &json["index"][id.to_string()]));
    let name = |member: &&Value| member["name"].as_str().unwrap().to_owned();
    let all = |members: &[&Value]| {
        format!("needs exactly [{}]", Vec::from_iter(Facts::from_iter(members.iter().map(name))).join(", "))
    };
    let is_closed = !item["attrs"].as_array().is_some_and(|attributes| attributes.contains(&"non_exhaustive".into()));
    let inner = &item["inner"];
    let mut facts = vec![];
    for record in [&inner["struct"]["kind"]["plain"], &inner["variant"]["kind"]["struct"]] {
        facts.extend((is_closed && record["has_stripped_fields"] == false).then(|| all(&members(&record["fields"]))));
    }
    if inner["struct"]["kind"] == "unit" {
        facts.push(all(&[]));
    }
    if inner["enum"].is_object() {
        let variants = members(&inner["enum"]["variants"]);
        facts.extend(is_closed.then(|| all(&variants)));
        let is_counted =
            |it: &&Value| it["inner"]["variant"]["kind"] == "plain" && it["inner"]["variant"]["discriminant"].is_null();
        if variants.iter().all(is_counted) {
            facts.extend(variants.iter().enumerate().map(|(number, it)| format!("has {} = {number}", name(it))));
        }
    }
    if inner["trait"].is_object() {
        let mut required = members(&inner["trait"]["items"]);
        required.retain(|member| member["inner"]["function"]["has_body"] != true);
        facts.push(all(&required));
    }
    facts
}

/// Takes out of a signature what can change while every program stays valid: the modules in which names are defined,
/// here or in `std`, and the names of lifetimes.
struct Spelling {
    public_modules: HashSet<String>,
    path: Regex,
    declared_lifetimes: Regex,
    lifetime: Regex,
}

impl Spelling {
    fn new<'a>(items: impl Iterator<Item = &'a String>) -> Spelling {
        Spelling {
            public_modules: items.filter_map(|item| Some(format!("{}::", item.strip_prefix("pub mod ")?))).collect(),
            path: Regex::new(r"\b([a-z_][a-z0-9_]*::)+").unwrap(),
            declared_lifetimes: Regex::new(r"impl<('\w+(, |>))+").unwrap(),
            lifetime: Regex::new(r"'\w+").unwrap(),
        }
    }

    fn plain(&self, text: &str) -> String {
        let text = self
            .path
            .replace_all(text, |path: &Captures| self.public_modules.get(&path[0]).cloned().unwrap_or_default());
        let text = self
            .declared_lifetimes
            .replace_all(&text, |list: &Captures| if list[0].ends_with('>') { "impl" } else { "impl<" });
        // A method's path repeats the type that its `impl` is for.
        let text = match (text.split_once(" in impl"), text.find("farside::")) {
            (Some((member, block)), Some(start)) => {
                let owner = block.split(" where ").next().unwrap().rsplit_once(" farside::").map_or("", |it| it.1);
                let short = member[start..].replacen(
                    &format!("{owner}::"),
                    &format!("{}::", owner.split('<').next().unwrap()),
                    1,
                );
                format!("{}{short} in impl{block}", &member[..start])
            }
            _ => text.into_owned(),
        };
        let uses = Vec::from_iter(self.lifetime.find_iter(&text).map(|found| found.as_str()));
        let mut shared = vec![];
        let rename = |found: &Captures| match &found[0] {
            name @ ("'static" | "'_") => name.to_owned(),
            name if uses.iter().filter(|&&other| other == name).count() == 1 => "'_".to_owned(),
            name => {
                if !shared.iter().any(|other| other == name) {
                    shared.push(name.to_owned());
                }
                format!("'{}", char::from(b'a' + shared.iter().position(|other| other == name).unwrap() as u8))
            }
        };
        self.lifetime.replace_all(&text, rename).into_owned()
    }
}
