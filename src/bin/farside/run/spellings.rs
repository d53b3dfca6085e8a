//! Turns mpirun's spellings of options into ours, which is more than clap's aliases can do.

use std::ffi::OsString;

use clap::CommandFactory;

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

/// Rewrites the options in a whole command line of `farside`. Those of a program to run stay as they are.
pub fn respell(words: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let (mut words, farside) = (words.into_iter().peekable(), crate::Command::command());
    let mut ours: Vec<OsString> = words.by_ref().take(2).collect();
    let Some(command) = ours.get(1).and_then(|name| farside.find_subcommand(name)) else {
        return ours.into_iter().chain(words).collect();
    };
    let has_program = command.get_positionals().any(clap::Arg::is_trailing_var_arg_set);
    let is_option = |word: &OsString| word.as_encoded_bytes().starts_with(b"-");
    while let Some(word) = words.next_if(|word| word != "--" && (is_option(word) || !has_program)) {
        let Some(text) = word.to_str().filter(|_| is_option(&word)) else {
            ours.push(word);
            continue;
        };
        // The whole environment is passed on anyway.
        if matches!(text, "-genvall" | "-envall") {
            continue;
        }
        let (spelling, attached) = text.split_at(text.find('=').unwrap_or(text.len()));
        let option = find(command, spelling).is_none().then(|| synonym(command, spelling)).flatten();
        let (is_respelled, option) = (option.is_some(), option.unwrap_or_else(|| spelling.into()));
        ours.push(format!("{option}{attached}").into());
        let takes_value =
            attached.is_empty() && find(command, &option).is_some_and(|it| it.get_action().takes_values());
        if let Some(mut value) = words.next_if(|_| takes_value) {
            let is_pair = is_respelled && option == "--env" && !value.as_encoded_bytes().contains(&b'=');
            if let Some(second) = words.next_if(|_| is_pair) {
                value.extend(["=".into(), second]);
            }
            ours.push(value);
        }
    }
    ours.into_iter().chain(words).collect()
}

fn synonym(command: &clap::Command, spelling: &str) -> Option<String> {
    let name = spelling.strip_prefix("--").or(spelling.strip_prefix('-'))?;
    let (long, _) = SYNONYMS.iter().find(|(_, names)| names.contains(&name))?;
    Some(format!("--{long}")).filter(|option| find(command, option).is_some())
}

fn find<'a>(command: &'a clap::Command, spelling: &str) -> Option<&'a clap::Arg> {
    command.get_arguments().find(|option| {
        option.get_long().is_some_and(|long| spelling == format!("--{long}"))
            || option.get_short().is_some_and(|short| spelling == format!("-{short}"))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn other_commands_get_only_the_spellings_of_options_that_they_have() {
        let respell = |line: &str| super::respell(line.split(' ').map(Into::into)).join(" ".as_ref());
        assert_eq!(respell("farside bench barrier -np 2 -wdir x"), "farside bench barrier --ranks 2 -wdir x");
        assert_eq!(respell("farside nonsense -np 2"), "farside nonsense -np 2");
    }
}
