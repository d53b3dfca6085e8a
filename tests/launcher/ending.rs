//! Exit statuses, signals, and that no process outlives its job.

use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::common::{FARSIDE, Running, command, eventually, is_alive, process_status, run, script, start};

/// Prints the ids of a rank, its child, and a daemon of its making. All three ignore `SIGTERM`.
pub const FAMILY: &str = r#"
    trap '' TERM
    daemon=$(setsid sh -c 'sleep 100 >/dev/null & echo $!')
    sleep 100 &
    echo $$ $! $daemon"#;

fn start_families(then: &str) -> (Running, Vec<Pid>) {
    let mut job = start(script("-n 3", &format!("{FAMILY}; {then}")).process_group(0));
    let processes = job.ids(3);
    assert_eq!(processes.len(), 9);
    (job, processes)
}

pub fn parent(process: Pid) -> Pid {
    Pid::from_raw(process_status(process, "PPid").unwrap().parse().unwrap()).unwrap()
}

#[test]
fn the_first_failure_is_the_status_and_the_only_line() {
    let job = |failure| format!("trap 'exit 9' TERM; [ $FARSIDE_RANK = 2 ] && {failure}; sleep 100 & wait");
    run(&mut script("-n 4", &job("exit 7"))).expect(7, "farside: rank 2 exited with status 7");
    run(&mut script("-n 4", &job("kill -KILL $$"))).expect(137, "farside: rank 2 was killed by SIGKILL");
}

#[test]
fn a_rank_that_ends_well_does_not_end_the_others() {
    let outcome = run(&mut script("-n 2 --grace 0", "[ $FARSIDE_RANK = 0 ] || sleep 0.3; echo done"));
    assert_eq!(outcome.expect(0, "").stdout, "done\ndone\n");
}

#[test]
fn what_ranks_leave_behind_ends_with_the_job() {
    let (job, processes) = start_families("exit 0");
    job.finish().expect(0, "");
    assert!(!processes.into_iter().any(is_alive));
}

#[test]
fn a_rank_that_dies_ends_even_processes_that_ignore_sigterm() {
    let (job, processes) = start_families("wait");
    kill_process(processes[0], Signal::KILL).unwrap();
    assert_eq!(job.finish().status, 137);
    assert!(!processes.into_iter().any(is_alive));
}

#[test]
fn nothing_survives_sigkill_to_the_launcher_or_its_process_group() {
    for kill in [kill_process, kill_process_group] {
        let (job, mut processes) = start_families("wait");
        processes.push(parent(processes[0]));
        kill(job.id(), Signal::KILL).unwrap();
        eventually("the job's processes end", || !processes.iter().copied().any(is_alive));
    }
}

#[test]
fn nothing_survives_sigkill_to_the_keeper() {
    let (job, processes) = start_families("wait");
    kill_process(parent(processes[0]), Signal::KILL).unwrap();
    let outcome = job.finish();
    assert!(outcome.status == 1 && outcome.stderr.contains("keeper process died"), "{outcome:?}");
    assert!(!processes.into_iter().any(is_alive));
}

#[test]
fn ranks_end_when_launcher_and_keeper_are_killed_together() {
    let mut job = start(&mut script("-n 2", "echo $$; exec sleep 100"));
    let ranks = job.ids(2);
    job.signal(Signal::STOP);
    kill_process(parent(ranks[0]), Signal::KILL).unwrap();
    job.signal(Signal::KILL);
    eventually("the ranks end", || !ranks.iter().copied().any(is_alive));
}

#[test]
fn a_child_that_the_launcher_inherited_is_not_part_of_the_job() {
    let line = r#"sleep 100 >/dev/null 2>&1 & echo $!; exec "$0" run -n 1 sh -c 'kill -KILL $PPID; sleep 100'"#;
    let mut job = start(command("sh").args(["-c", line, FARSIDE]));
    let bystander = job.ids(1)[0];
    assert_eq!(job.finish().status, 1);
    assert!(is_alive(bystander));
    kill_process(bystander, Signal::KILL).unwrap();
}

#[test]
fn signals_reach_every_rank_which_may_handle_them() {
    let signals = [("HUP", Signal::HUP), ("INT", Signal::INT), ("QUIT", Signal::QUIT), ("TERM", Signal::TERM)];
    for (name, signal) in signals.into_iter().chain([("USR1", Signal::USR1), ("USR2", Signal::USR2)]) {
        let text = format!("trap 'echo got; exit 0' {name}; echo ready; while :; do sleep 0.05 & wait; done");
        let mut command = script("-n 2", &text);
        // The tests themselves may run under `nohup`.
        // SAFETY: the closure makes one system call, and the default action runs no code.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGHUP, libc::SIG_DFL);
                Ok(())
            })
        };
        let mut job = start(&mut command);
        assert_eq!([job.line(), job.line()], ["ready"; 2]);
        job.signal(signal);
        assert_eq!(job.finish().expect(0, "").stdout, "got\ngot\n", "{name}");
    }
}

#[test]
fn an_unhandled_signal_is_the_status_even_if_the_shell_ignored_it() {
    let line = r#"trap '' INT; exec "$0" run -n 2 sh -c 'echo ready; exec sleep 100'"#;
    let mut job = start(command("sh").args(["-c", line, FARSIDE]));
    assert_eq!([job.line(), job.line()], ["ready"; 2]);
    job.signal(Signal::INT);
    job.finish().expect(130, "farside: the job was ended by SIGINT");
}

#[test]
fn ranks_that_ignore_a_signal_are_killed() {
    let (mut job, processes) = start_families("wait");
    eventually("a repeated signal ends the job", || {
        job.signal(Signal::TERM);
        job.has_ended()
    });
    job.finish().expect(143, "farside: the job was ended by SIGTERM");
    assert!(!processes.into_iter().any(is_alive));
}

#[test]
fn a_signal_that_comes_as_the_launcher_exits_does_not_replace_the_status() {
    for _ in 0..5 {
        let mut job = start(&mut script("-n 1", "trap '' USR1; echo ready; sleep 0.01; exit 3"));
        assert_eq!(job.line(), "ready");
        eventually("the job ends", || {
            (0..1000).any(|_| {
                job.signal(Signal::USR1);
                job.has_ended()
            })
        });
        job.finish().expect(3, "farside: rank 0 exited with status 3");
    }
}

#[test]
fn under_nohup_a_hang_up_is_ignored() {
    let text = "trap 'exit 0' USR1; echo ready; while :; do sleep 0.05 & wait; done";
    let mut job = start(command("nohup").args([FARSIDE, "run", "-n", "1", "sh", "-c", text]));
    assert_eq!(job.line(), "ready");
    job.signal(Signal::HUP);
    job.signal(Signal::USR1);
    job.finish().expect(0, "");
}

#[test]
fn suspending_the_launcher_suspends_the_ranks() {
    let mut job = start(&mut script("-n 2", "echo $$; exec sleep 100"));
    let processes = [job.ids(2), vec![job.id()]].concat();
    let stopped = || processes.iter().filter(|&&id| process_status(id, "State").unwrap().starts_with('T')).count();
    job.signal(Signal::TSTP);
    eventually("all stop", || stopped() == 3);
    job.signal(Signal::CONT);
    eventually("all go on", || stopped() == 0);
}
