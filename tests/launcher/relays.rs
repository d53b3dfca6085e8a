//! Jobs on several hosts behave as on one. Two names for this host give each a relay; `tests/ssh` has real hosts.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::common::{FARSIDE, command, eventually, farside, is_alive, process_status, program, run, script, start};
use crate::ending::{FAMILY, parent};

const HOSTS: &str = "--hosts localhost,127.0.0.1";

fn across(options: &str, text: &str) -> Command {
    script(&format!("{HOSTS} {options}"), text)
}

#[test]
fn ranks_under_different_keepers_form_one_job_after_another() {
    let program = program(|| {
        (0..2).try_for_each(|_| {
            let job = farside::init()?;
            job.barrier()?;
            println!("rank {} of {}", job.rank(), job.size());
            job.finalize()
        })
    });
    let outcome = run(farside(&format!("run -n 5 {HOSTS}")).args(program));
    assert!((0..5).all(|rank| outcome.expect(0, "").stdout.matches(&format!("rank {rank} of 5")).count() == 2));
}

#[test]
fn long_lines_stay_whole_across_hosts_with_streams_apart_or_joined() {
    let text = r#"line() { head -c 1000000 /dev/zero | tr '\0' $1; echo; }; line $FARSIDE_RANK & line e >&2; wait"#;
    let lines = ["0", "1", "2", "3", "e", "e", "e", "e"].map(|letter| letter.repeat(1_000_000));
    let apart = run(&mut across("-n 4", text));
    assert!(apart.sorted_lines() == lines[..4] && apart.stderr.lines().eq(&lines[4..]));
    let line = format!(r#"exec "$0" run -n 4 {HOSTS} sh -c "$1" 2>&1"#);
    assert!(run(command("sh").args(["-c", &line, FARSIDE, text])).expect(0, "").sorted_lines() == lines);
    assert_eq!(run(&mut across("-n 3", "printf end")).expect(0, "").stdout, "end\nend\nend");
}

#[test]
fn only_rank_0_reads_standard_input_and_need_not() {
    let mut job = start(across("-n 3 --label", "wc -c").stdin(Stdio::piped()));
    job.child.stdin.take().unwrap().write_all(&[7; 1_000_000]).unwrap();
    assert_eq!(job.finish().expect(0, "").sorted_lines(), ["[0] 1000000", "[1] 0", "[2] 0"]);
    run(across("-n 2", "true").stdin(std::fs::File::open("/dev/zero").unwrap())).expect(0, "");
}

#[test]
fn a_reader_that_comes_late_loses_nothing_and_delays_no_failure() {
    let text = "case $FARSIDE_RANK in 0) exec sleep 100;; 1) seq 40000; printf dying >&2; exit 4;; esac";
    let mut job = start(&mut across("-n 2", text));
    let said = crate::common::read_until(job.child.stderr.as_mut().unwrap(), "status 4\n");
    assert_eq!(said, "dying\nfarside: rank 1 (127.0.0.1) exited with status 4\n");
    assert!(job.finish().expect(4, "").stdout == (1..=40000).map(|i| format!("{i}\n")).collect::<String>());
}

#[test]
fn a_reader_that_never_reads_holds_the_ranks_back_but_not_a_signal() {
    let mut job = start(&mut across("-n 2", "echo $$ >&2; exec yes"));
    let pipe = job.child.stdout.take().unwrap();
    eventually("the pipe fills", || rustix::io::ioctl_fionread(&pipe).unwrap() >= 32 << 10);
    job.signal(Signal::TERM);
    let outcome = job.finish();
    assert!(outcome.status == 143 && outcome.stderr.ends_with("the job was ended by SIGTERM\n"), "{outcome:?}");
}

#[test]
fn a_closed_reader_ends_the_job_quietly_and_a_full_disk_does_not() {
    let mut job = start(&mut across("-n 4", "exec cat /dev/zero"));
    job.child.stdout.take().unwrap().read_exact(&mut vec![1; 2 << 20]).unwrap();
    job.finish().expect(141, "");
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let outcome = run(across("-n 2", "echo lost").stdout(full));
    outcome.expect(1, "farside: error SYSTEM: cannot write the job's output: No space left on device (os error 28)");
}

#[test]
fn nothing_survives_sigkill_to_a_keeper_a_relay_or_the_launcher() {
    for (generations, complaint) in [(1, "keeper process died"), (2, "the connection was lost"), (3, "")] {
        let mut job = start(&mut across("-n 2", &format!("{FAMILY}; wait")));
        let mut processes = job.ids(2);
        let forebears = |rank: Pid| std::iter::successors(Some(parent(rank)), |&id| Some(parent(id))).take(3);
        let victim = forebears(processes[0]).nth(generations - 1).unwrap();
        processes.extend([processes[0], processes[3]].into_iter().flat_map(forebears));
        kill_process(victim, Signal::KILL).unwrap();
        let outcome = job.finish();
        assert!(outcome.status != 0 && outcome.stderr.contains(complaint), "{outcome:?}");
        eventually("the job's processes end", || !processes.iter().copied().any(is_alive));
    }
}

#[test]
fn a_suspended_job_outlasts_the_host_timeout() {
    let mut job = start(across("-n 2", "echo $$; exec sleep 100").env("FARSIDE_HOST_TIMEOUT", "3"));
    let processes = [job.ids(2), vec![job.id()]].concat();
    let stopped = || processes.iter().filter(|&&id| process_status(id, "State").unwrap().starts_with('T')).count();
    job.signal(Signal::TSTP);
    eventually("all stop", || stopped() == 3);
    std::thread::sleep(std::time::Duration::from_millis(3600));
    job.signal(Signal::CONT);
    eventually("all go on", || stopped() == 0);
    job.signal(Signal::INT);
    job.finish().expect(130, "farside: the job was ended by SIGINT");
}

#[test]
fn a_job_outlasts_the_host_timeout_while_its_launcher_is_stopped() {
    let mut job = start(across("-n 2", "echo $$; exec sleep 100").env("FARSIDE_HOST_TIMEOUT", "3"));
    let ranks = job.ids(2);
    job.signal(Signal::STOP);
    std::thread::sleep(std::time::Duration::from_millis(3600));
    job.signal(Signal::CONT);
    assert!(ranks.into_iter().all(is_alive));
    job.signal(Signal::INT);
    job.finish().expect(130, "farside: the job was ended by SIGINT");
}

#[test]
fn hosts_that_refuse_the_job_are_named_in_one_message() {
    for (options, status, complaint) in [
        ("./missing", 127, "CANNOT_START: cannot start \"./missing\": there is no such file on ranks "),
        ("--directory /missing true", 1, "CANNOT_START: cannot enter the working directory \"/missing\""),
    ] {
        let outcome = run(&mut farside(&format!("run -n 4 {HOSTS} {options}")));
        assert!(outcome.status == status && outcome.stderr.contains(complaint), "{outcome:?}");
        assert_eq!(outcome.stderr.matches("farside:").count(), 1, "{outcome:?}");
    }
}

/// The "ssh" is a shell script that contacts nobody.
#[test]
fn the_ssh_command_gets_a_host_and_a_fixed_line_and_its_failures_are_explained() {
    let through = |text: &str| {
        let mut command = farside("run --hosts me@127.0.0.2 --ssh");
        command.arg(format!("sh -c '{text}' sh")).args(["echo", "started"]);
        command
    };
    assert_eq!(run(&mut through(r#"printf "Welcome"; eval "$2""#)).expect(0, "").stdout, "started\n");
    for (text, complaint) in [
        (r#"echo "$#|$1|$2" >&2; exit 255"#, &*format!("2|me@127.0.0.2|exec '{FARSIDE}' run --relay")),
        ("exit 127", "FARSIDE_REMOTE_PATH"),
        (r#"echo "farside relay 9.9 (wire 7)"; cat"#, "and found 9.9 (wire 7) on rank 0 (127.0.0.2)"),
        (r#"eval "$2" | { read a; read a; echo "$a"; echo late words; cat; }"#, "garbles the data"),
    ] {
        let outcome = run(&mut through(text));
        assert!(outcome.status == 1 && outcome.stdout.is_empty() && outcome.stderr.contains(complaint), "{outcome:?}");
    }
    let outcome = run(through("exec sleep 100").env("FARSIDE_HOST_TIMEOUT", "0.2"));
    assert!(outcome.stderr.contains("HOST_UNREACHABLE: sh brought no answer in 200ms"), "{outcome:?}");

    // A relay that beats while its keeper hangs, as on a dead file server.
    let stuck = r#"(eval "$2") </dev/null; while printf "\1\0\0\0\5"; do sleep 0.01; done"#;
    let outcome = run(through(stuck).env("FARSIDE_HOST_TIMEOUT", "3"));
    assert!(outcome.stderr.contains("working directory took over 3s"), "{outcome:?}");

    run(&mut through("kill -INT $PPID; exec sleep 100")).expect(130, "farside: the job was ended by SIGINT");
}
