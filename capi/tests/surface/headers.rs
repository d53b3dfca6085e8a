//! Asks the C compiler what a folder of headers gives to a client.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use regex_lite::Regex;

use crate::facts::Facts;
use crate::{debug_info, output};

/// Between them, they have each conduit and thread mode. The first is the default.
const BUILDS: [&[&str]; 4] = [
    &[],
    &["-DGASNET_SEQ", "-DGASNET_CONDUIT_SMP=1"],
    &["-DGASNET_PARSYNC", "-DGASNET_CONDUIT_UDP=1"],
    &["-DGASNET_SEQ", "-DGASNET_CONDUIT_IBV=1"],
];

/// Of the names that begin with `farside_`, clients may use those of `farside.h`, and binaries the `exported` ones.
pub fn facts(folder: &Path, exported: &Facts) -> Facts {
    let files = ["", "farside/openshmem/"].into_iter().flat_map(|part| {
        let entries = std::fs::read_dir(folder.join(part)).into_iter().flatten();
        entries.map(move |entry| format!("{part}{}", entry.unwrap().file_name().display()))
    });
    let includes = String::from_iter(Facts::from_iter(
        files.filter(|file| file.ends_with(".h")).map(|file| format!("#include <{file}>\n")),
    ));
    let headers = Headers { folder, includes };
    let usual = headers.macros(BUILDS[0]);
    let mut facts = headers.declarations(exported);
    for flags in &BUILDS[1..] {
        let macros = headers.macros(flags);
        facts.extend(macros.difference(&usual).map(|fact| format!("{fact} with {}", flags.join(" "))));
    }
    facts.extend(usual);
    facts
}

struct Headers<'a> {
    folder: &'a Path,
    includes: String,
}

impl Headers<'_> {
    fn compile(&self, flags: &[&str], source: &str) -> String {
        let mut compiler = Command::new("cc");
        output(
            compiler.arg("-I").arg(self.folder).args(flags).args(["-xc", "-"]),
            &format!("{}{source}", self.includes),
        )
    }

    /// The preprocessor's lines that come from these headers and not the system's, each with its file.
    fn own_lines(&self, flags: &[&str]) -> Vec<(String, String)> {
        let (text, mut file) = (self.compile(&[flags, &["-E"]].concat(), ""), None);
        let mut lines = vec![];
        for line in text.lines() {
            match line.strip_prefix("# ") {
                Some(marker) => file = marker.split('"').nth(1).filter(|file| Path::new(file).starts_with(self.folder)),
                None => lines.extend(file.map(|file| (file.to_owned(), line.to_owned()))),
            }
        }
        lines
    }

    /// A macro with parameters is held to their number, and any other to its full expansion, unless that is a call of
    /// the library's own.
    fn macros(&self, flags: &[&str]) -> Facts {
        let definition = Regex::new(r"^#(define|undef) (\w+)(\([^)]*\))?").unwrap();
        let mut defined = BTreeMap::new();
        for (_, line) in self.own_lines(&[flags, &["-dD"]].concat()) {
            match definition.captures(&line) {
                Some(found) if &found[1] == "undef" => _ = defined.remove(&found[2]),
                Some(found) => {
                    _ = defined.insert(found[2].to_owned(), found.get(3).map_or("", |list| list.as_str()).to_owned())
                }
                None => {}
            }
        }
        defined.retain(|name, _| !name.starts_with("FARSIDE_"));
        let parameter = Regex::new(r"\w+").unwrap();
        let line = |(name, parameters): (&String, &String)| match parameters.as_str() {
            "" | "()" => format!("@\"{name}{parameters}\" = {name}{parameters}\n"),
            _ => format!("@\"{name}{}\"\n", parameter.replace_all(parameters, "_")),
        };
        let expanded = self.compile(&[flags, &["-E", "-P"]].concat(), &String::from_iter(defined.iter().map(line)));
        let fact = |text: &str| {
            let text = Vec::from_iter(text.split_whitespace()).join(" ").replacen('"', "", 2);
            format!("macro {}", if text.contains("farside_") { text.split(' ').next().unwrap() } else { &text })
        };
        expanded.split('@').skip(1).map(fact).collect()
    }

    /// A compiler describes only the functions that are used, so each gets a pointer of its type.
    fn declarations(&self, exported: &Facts) -> Facts {
        let called = Regex::new(r"\b((?:gex|gasnet|farside)\w+) *\(").unwrap();
        let (lines, mut names) = (self.own_lines(&[]), Facts::new());
        for (file, line) in &lines {
            let is_held = |name: &String| !name.starts_with("farside_") || file.ends_with("/farside.h");
            // `TYPE (*name)(...)` has the name of a type before its parenthesis.
            let calls = called.captures_iter(line).filter(|found| !found[1].ends_with("_t"));
            names.extend(calls.map(|found| found[1].to_owned()).filter(is_held));
            let words = line.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
            names.extend(
                words.filter(|&word| exported.contains(word) || word == "gasnett_backtrace_user").map(Into::into),
            );
        }
        let pointers =
            String::from_iter(names.iter().map(|name| format!("__typeof__({name}) *{}{name};\n", debug_info::POINTER)));
        let object = tempfile::NamedTempFile::new().unwrap();
        let flags = [
            "-g",
            "-fno-eliminate-unused-debug-types",
            "-shared",
            "-fPIC",
            "-O1",
            "-o",
            object.path().to_str().unwrap(),
        ];
        self.compile(&flags, &pointers);
        debug_info::facts(&std::fs::read(&object).unwrap())
    }
}
