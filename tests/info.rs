//! `farside info`, and what `farside doctor` and `farside where` share with it.

#![cfg(feature = "cli")]

mod common;

use std::process::Command;

use common::{FARSIDE, farside, run};
use serde_json::{Value, json};

fn report(command: &mut Command) -> Value {
    serde_json::from_str(&run(command).stdout).unwrap()
}

#[test]
fn the_text_has_the_version_conduits_limits_and_settings() {
    let outcome = run(farside("info").env("FARSIDE_SEGMENT_SIZE", "2 MiB"));
    let lines = outcome.expect(0, "").stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    let lines: Vec<String> = lines.collect();
    assert_eq!(lines[0], concat!("farside ", env!("CARGO_PKG_VERSION")));
    for start in ["Launcher: none", "smp ", "udp ", "ibv ", "medium payload ", "FARSIDE_SEGMENT_SIZE 2 MiB environment"]
    {
        assert!(lines.iter().any(|line| line.starts_with(start)), "no {start:?} in {lines:#?}");
    }
}

#[test]
fn each_setting_says_where_its_value_came_from() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "# site\nFARSIDE_LOG=error\nFARSIDE_STATS=off\n").unwrap();
    let report = report(farside("info --json").env("FARSIDE_CONFIG", file.path()).env("FARSIDE_STATS", "on"));
    let setting = |name: &str| json!([report["settings"][name]["value"], report["settings"][name]["origin"]]);
    assert_eq!(setting("FARSIDE_LOG"), json!(["error", format!("{}:2", file.path().display())]));
    assert_eq!(setting("FARSIDE_STATS"), json!(["on", "environment"]));
    assert_eq!(setting("FARSIDE_CONDUIT"), json!(["auto", "default"]));
}

#[test]
fn the_limits_are_those_of_a_real_job() {
    let job = farside::Builder::new().set("FARSIDE_CONDUIT", "smp").init().unwrap();
    assert_eq!(report(&mut farside("info --json"))["limits"]["medium_payload_bytes"], job.max_medium());
    job.finalize().unwrap();
}

#[test]
fn an_unknown_name_is_one_warning() {
    let outcome = run(farside("info").env("FARSIDE_CONDIUT", "udp"));
    outcome
        .expect(0, "farside: warning: unknown setting FARSIDE_CONDIUT (environment); the nearest is FARSIDE_CONDUIT");
}

#[test]
fn a_bad_value_is_listed_and_fails() {
    let outcome = run(farside("info").env("FARSIDE_CONDUIT", "tcp"));
    assert!(outcome.status == 1 && outcome.stdout.contains("tcp"), "{outcome:?}");
    assert_eq!(outcome.stderr.matches("BAD_SETTING: FARSIDE_CONDUIT accepts").count(), 1, "{outcome:?}");
    let report = report(farside("info --json").env("FARSIDE_CONDUIT", "tcp"));
    assert_eq!(report["error"]["code"], "BAD_SETTING");
}

#[test]
fn inside_a_job_it_joins_nothing_and_hides_the_key() {
    let outcome = run(&mut common::script("-n 2", &format!("[ $FARSIDE_RANK = 0 ] || {FARSIDE} info --json")));
    let report: Value = serde_json::from_str(&outcome.expect(0, "").stdout).unwrap();
    assert_eq!(report["settings"]["FARSIDE_RANK"]["value"], "1");
    assert_eq!(report["settings"]["FARSIDE_JOB_KEY"]["value"], "(hidden)");
    assert_eq!(report["launcher"], "farside run");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (_, writer) = std::io::pipe().unwrap();
    run(farside("info").stdout(writer)).expect(0, "");
}

#[test]
fn info_and_the_doctor_describe_conduits_alike() {
    let [info, doctor] = ["info --json", "doctor --json"]
        .map(|words| report(farside(words).env("FARSIDE_UDP_INTERFACE", "no-such-one"))["conduits"].clone());
    assert_eq!([&info["smp"], &info["udp"]], [&doctor["smp"], &doctor["udp"]]);
    assert_eq!(json!([info["smp"]["usable"], info["smp"]["error"]]), json!([true, null]));
    assert_eq!(json!([info["udp"]["usable"], info["udp"]["error"]["code"]]), json!([false, "UDP_NO_ADDRESS"]));
}

#[test]
fn neither_replaces_the_users_trace_nor_prints_statistics() {
    let trace = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&trace, "the last job's").unwrap();
    for words in ["info", "doctor", "doctor --hosts localhost,127.0.0.1"] {
        run(farside(words).env("FARSIDE_TRACE", trace.path()).env("FARSIDE_STATS", "on")).expect(0, "");
        assert_eq!(std::fs::read_to_string(&trace).unwrap(), "the last job's", "{words}");
    }
}

#[test]
fn a_full_disk_is_an_error() {
    for words in ["info", "doctor --json", "run -n 1 --dry-run"] {
        let outcome = run(farside(words).stdout(std::fs::File::create("/dev/full").unwrap()));
        assert!(outcome.status == 1 && outcome.stderr.contains("cannot write to standard output"), "{outcome:?}");
    }
}

#[test]
fn an_option_that_would_have_no_effect_is_refused() {
    for words in ["doctor --strict", "doctor --timeout 5", "doctor --hosts localhost --ppn 2"] {
        assert_eq!(run(&mut farside(words)).status, 2, "{words}");
    }
}

#[test]
fn a_missing_job_has_its_code_and_status_even_if_nobody_reads_the_error() {
    let words = format!("where {}", i32::MAX);
    run(&mut farside(&words)).expect(1, "farside: error NO_SUCH_JOB: there is no process 2147483647");
    let (_, writer) = std::io::pipe().unwrap();
    run(farside(&words).stderr(writer)).expect(1, "");
}
