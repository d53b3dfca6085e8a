//! Output lines are never mixed or lost.

use std::io::Read;
use std::process::Stdio;

use rustix::process::{Pid, Signal};

use crate::common::{FARSIDE, command, eventually, farside, is_alive, process_status, read_until, run, script, start};

#[test]
fn lines_written_in_pieces_stay_whole_and_in_order() {
    let text = r#"for i in $(seq 500); do printf "$FARSIDE_RANK "; printf $i; printf e >&2; echo; echo $i >&2; done"#;
    let outcome = run(&mut script("-n 8 --label", text));
    for rank in 0..8 {
        let label = format!("[{rank}] ");
        let of_rank =
            |all: &str| all.lines().filter_map(|line| line.strip_prefix(&label)).collect::<Vec<_>>().join(",");
        let counted = |start: &str| (1..=500).map(|i| format!("{start}{i}")).collect::<Vec<_>>().join(",");
        assert_eq!(of_rank(&outcome.stdout), counted(&format!("{rank} ")));
        assert_eq!(of_rank(&outcome.stderr), counted("e"));
    }
}

#[test]
fn very_long_lines_stay_whole_even_with_both_streams_in_one_pipe() {
    let text = r#"line() { head -c 3000000 /dev/zero | tr '\0' $1; echo; }; line $FARSIDE_RANK & line e >&2; wait"#;
    let outcome = run(command("sh").args(["-c", r#"exec "$0" run -n 4 sh -c "$1" 2>&1"#, FARSIDE, text]));
    let expected = ["0", "1", "2", "3", "e", "e", "e", "e"].map(|letter| letter.repeat(3_000_000));
    assert!(outcome.expect(0, "").sorted_lines() == expected);
}

#[test]
fn a_rank_in_the_middle_of_a_long_line_can_wait_for_a_rank_that_prints_and_memory_stays_bounded() {
    let directory = tempfile::tempdir().unwrap();
    let text = r#"
        if [ $FARSIDE_RANK = 0 ]; then
            head -c 1000000 /dev/zero; touch begun; until [ -e printed ]; do sleep 0.01; done; echo
        else
            until [ -e begun ]; do sleep 0.01; done
            yes $(printf %0999d 0) | head -n 64000; grep RssAnon /proc/$PPID/status >&2; touch printed
        fi"#;
    let outcome = run(script("-n 2", text).current_dir(&directory));
    assert!(outcome.stdout == "\0".repeat(1_000_000) + "\n" + &("0".repeat(999) + "\n").repeat(64_000));
    let held_kib: usize = outcome.stderr.split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!(held_kib < 32 << 10, "{held_kib} KiB");
}

#[test]
fn a_last_line_gets_a_newline_only_if_more_follows() {
    assert_eq!(run(&mut script("-n 1", r"printf 'a\n\377\0b'")).expect(0, "").stdout, "a\n\u{ff}\0b");
    assert_eq!(run(&mut script("-n 3", "printf end")).expect(0, "").stdout, "end\nend\nend");
    run(&mut script("-n 1", "printf dying >&2; exit 3")).expect(3, "dying\nfarside: rank 0 exited with status 3");
}

#[test]
fn a_reader_that_comes_late_loses_nothing_and_delays_no_failure() {
    let text = "echo $$ >&2; if [ $FARSIDE_RANK = 0 ]; then cat; seq 20000; exit 4; else exec sleep 100; fi";
    let mut job = start(script("-n 2", text).stdin(Stdio::piped()));
    let stderr = job.child.stderr.as_mut().unwrap();
    let ranks = [(); 2].map(|()| Pid::from_raw(read_until(stderr, "\n").trim().parse().unwrap()).unwrap());
    drop(job.child.stdin.take());
    assert_eq!(read_until(stderr, "\n"), "farside: rank 0 exited with status 4\n");
    assert!(!ranks.into_iter().any(is_alive));
    assert!(job.finish().expect(4, "").stdout == (1..=20000).map(|i| format!("{i}\n")).collect::<String>());
}

#[test]
fn a_reader_that_never_reads_holds_the_ranks_back_but_not_a_signal() {
    let mut job = start(&mut script("-n 1", "echo $$; exec yes"));
    let rank = job.ids(1)[0];
    let pipe = job.child.stdout.take().unwrap();
    eventually("the rank blocks", || {
        rustix::io::ioctl_fionread(&pipe).unwrap() > 0 && process_status(rank, "State").unwrap().starts_with('S')
    });
    job.signal(Signal::TERM);
    job.finish().expect(143, "farside: the job was ended by SIGTERM");
}

#[test]
fn a_closed_reader_ends_the_job_quietly() {
    let mut job = start(&mut farside("run -n 4 yes"));
    assert_eq!(job.line(), "y");
    drop(job.child.stdout.take());
    job.finish().expect(141, "");
}

#[test]
fn an_endless_line_is_passed_on_as_it_comes() {
    let mut job = start(&mut farside("run -n 2 cat /dev/zero"));
    job.child.stdout.take().unwrap().read_exact(&mut vec![1; 10 << 20]).unwrap();
    job.finish().expect(141, "");
}

#[test]
fn a_non_blocking_destination_loses_nothing() {
    let (mut reader, writer) = std::io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    let job = start(farside("run -n 4 seq 100000").stdout(writer));
    eventually("the pipe fills", || rustix::io::ioctl_fionread(&reader).unwrap() >= 4096);
    let mut text = String::new();
    reader.read_to_string(&mut text).unwrap();
    assert_eq!(text.lines().count(), 400_000);
    job.finish().expect(0, "");
}

#[test]
fn output_that_cannot_be_written_fails_the_job() {
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let outcome = run(farside("run -n 1 echo lost").stdout(full));
    outcome.expect(1, "farside: error SYSTEM: cannot write the job's output: No space left on device (os error 28)");
}
