//! Turns mpirun's spellings of options into ours, which is more than clap's aliases can do.

use std::ffi::OsString;

use clap::Args;

/// Each of our options, with the names that mean it after one dash or two.
const SYNONYMS: [(&str, &[&str]); 9] = [
    ("ranks", &["np"]),
    ("ppn", &["ppn", "perhost", "npernode"]),
    ("hosts", &["hosts", "host", "H"]),
    ("hostfile", &["hostfile", "machinefile", "f"]),
    ("oversubscribe", &["oversubscribe"]),
    ("env", &["genv", "env"]),
    ("directory", &["wdir", "wd"]),
    ("bind", &["bind-to"]),
    ("label", &["l", "prepend-rank", "tag-output"]),
];

/// Rewrites the options in a whole command line, if it is one of `farside run`. The program's own stay as they are.
pub fn respell(words: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut words = words.into_iter().peekable();
    let mut ours: Vec<OsString> = words.by_ref().take(2).collect();
    if ours.get(1).is_some_and(|command| command == "run") {
        let options = super::Arguments::augment_args(clap::Command::new("run"));
        while let Some(word) = words.next_if(|word| word.as_encoded_bytes().starts_with(b"-") && word != "--") {
            let Some(text) = word.to_str() else {
                ours.push(word);
                continue;
            };
            let (spelling, attached) = text.split_at(text.find('=').unwrap_or(text.len()));
            let name = spelling.strip_prefix("--").unwrap_or(&spelling[1..]);
            // The whole environment is passed on anyway.
            if matches!(text, "-genvall" | "-envall") {
                continue;
            }
            let synonym = SYNONYMS.iter().find(|(_, names)| names.contains(&name));
            let option = synonym.map_or(spelling.into(), |(long, _)| format!("--{long}"));
            ours.push(format!("{option}{attached}").into());
            if attached.is_empty()
                && takes_value(&options, &option)
                && let Some(mut value) = words.next()
            {
                let is_pair = option == "--env" && spelling != "--env" && !value.as_encoded_bytes().contains(&b'=');
                if let Some(second) = words.next_if(|_| is_pair) {
                    value.extend(["=".into(), second]);
                }
                ours.push(value);
            }
        }
    }
    ours.into_iter().chain(words).collect()
}

fn takes_value(options: &clap::Command, spelling: &str) -> bool {
    let is_meant = |option: &&clap::Arg| {
        option.get_long().is_some_and(|long| spelling == format!("--{long}"))
            || option.get_short().is_some_and(|short| spelling == format!("-{short}"))
    };
    options.get_arguments().find(is_meant).is_some_and(|option| option.get_action().takes_values())
}
