//! The command's flags, and what command lines do.

use regex_lite::Regex;

use crate::common::run;
use crate::facts::{Facts, hold};
use crate::farside;

/// Arguments of `farside run`, with a shell script for the ranks where one is needed. Help shows none of mpirun's
/// spellings in a form that could be listed, so each is here.
const RUNS: &[(&str, &str)] = &[
    ("--dry-run -n 3 --hosts a:2,b:2", ""),
    ("--dry-run -np 3 -hosts a:2,b:2", ""),
    ("--dry-run --np 3 -host a:2,b:2", ""),
    ("--dry-run --ranks=3 --host a:2 -H b:2", ""),
    ("--dry-run --hosts a,b --ppn 2", ""),
    ("--dry-run --hosts a,b -ppn 2", ""),
    ("--dry-run --hosts a,b -perhost 2", ""),
    ("--dry-run --hosts a,b -npernode 2", ""),
    ("--dry-run -n 5 --hosts a,b,c", ""),
    ("--dry-run -n 3 --hosts a:1,b:1", ""),
    ("--dry-run -n 3 --hosts a:1,b:1 --oversubscribe", ""),
    ("--dry-run -n 3 --hosts a:1,b:1 -oversubscribe", ""),
    ("--dry-run --hostfile hosts", ""),
    ("--dry-run -hostfile hosts", ""),
    ("--dry-run -machinefile hosts", ""),
    ("--dry-run -f hosts", ""),
    ("-n 2", "echo $FARSIDE_RANK of $FARSIDE_SIZE"),
    ("-n 1 --", "echo ${FARSIDE_ROOT:+root} ${FARSIDE_JOB_KEY:+key}"),
    ("-n 1 --conduit udp --grace 2", "echo $FARSIDE_CONDUIT $FARSIDE_GRACE"),
    ("-n 1 --env A=1 -x B=2 -genv C 3 -env D 4 -genv E=5 -genvall -envall", "echo $A $B $C $D $E"),
    ("-n 1 --directory /usr", "pwd"),
    ("-n 1 -wdir /usr", "pwd"),
    ("-n 1 -wd /usr", "pwd"),
    ("-n 1 --cpus-per-rank 1", "nproc"),
    ("-n 1 --bind none", "true"),
    ("-n 1 --bind-to none", "true"),
    ("-n 2 --label", "echo x"),
    ("-n 1 -l", "echo x"),
    ("-n 1 -prepend-rank", "echo x"),
    ("-n 1 --tag-output", "echo x"),
    ("-n 1", "exit 7"),
    ("-n 1", "kill -9 $$"),
    ("-n 1 /nonexistent", ""),
    ("-n 0", "true"),
];

#[test]
fn flags_keep_their_names_values_and_defaults() {
    let subcommand = Regex::new(r"(?m)^  ([a-z][a-z-]*)  ").unwrap();
    let overview = help("");
    let names = subcommand.captures_iter(&overview).map(|found| found[1].to_owned()).filter(|name| name != "help");
    hold("flags", names.chain([String::new()]).flat_map(|name| flags(&name)).collect());
}

#[test]
fn command_lines_keep_their_results() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("hosts"), "a:2\nb\n").unwrap();
    let fact = |&(options, script): &(&str, &str)| {
        let mut command = farside(&format!("run {options}"));
        let program = if script.is_empty() { vec![] } else { vec!["sh", "-c", script] };
        let outcome = run(command.current_dir(&folder).args(&program));
        format!("run {options} {program:?} exits with {} and prints {:?}", outcome.status, outcome.sorted_lines())
    };
    hold("command_lines", RUNS.iter().map(fact).collect());
}

fn help(subcommand: &str) -> String {
    run(&mut farside(&format!("{subcommand} -h"))).expect(0, "").stdout.clone()
}

/// Reads the short help, which has a line for each argument.
fn flags(subcommand: &str) -> Facts {
    let argument = Regex::new(r"^ +(?:(-\w), )?(--?[\w-]+|[\[<][A-Z_]+[\]>])( <[^>]+>)?").unwrap();
    let default = Regex::new(r"\[default: ([^ \]]+)\]").unwrap();
    let choices = Regex::new(r"\[possible values: ([^\]]+)\]").unwrap();
    let (mut facts, mut positions) = (Facts::new(), 1..);
    for line in help(subcommand).lines() {
        let Some(found) = argument.captures(line) else { continue };
        let (name, kind) = match found[2].as_bytes()[0] {
            b'-' => (found[2].to_owned(), if found.get(3).is_some() { "takes a value" } else { "takes no value" }),
            first => (
                format!("argument {}", positions.next().unwrap()),
                if first == b'[' { "is optional" } else { "is required" },
            ),
        };
        let mut say = |what: &str| facts.insert(format!("farside {subcommand} {name} {what}").replace("  ", " "));
        say(kind);
        found.get(1).map(|short| say(&format!("is also {}", short.as_str())));
        default.captures(line).map(|value| say(&format!("defaults to {}", &value[1])));
        for choice in choices.captures(line).iter().flat_map(|list| list[1].split(", ")) {
            say(&format!("accepts {choice}"));
        }
    }
    facts
}
