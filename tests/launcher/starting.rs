//! What each rank is given, and what happens when it cannot start.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use crate::common::{FARSIDE, command, farside, run, script, start};

#[test]
fn each_rank_knows_its_place_and_the_jobs_variables() {
    let options = "-n 3 --conduit udp --env A=old --env A=b=c";
    let outcome = run(script(options, "echo $FARSIDE_RANK/$FARSIDE_SIZE $FARSIDE_CONDUIT $A $B").env("B", "outer"));
    assert_eq!(outcome.expect(0, "").sorted_lines(), [0, 1, 2].map(|rank| format!("{rank}/3 udp b=c outer")));
}

#[test]
fn arguments_and_variables_arrive_byte_for_byte() {
    let mut command = farside("run -n 1 --env");
    command.arg(OsStr::from_bytes(b"V=a \xfe\nb")).args(["sh", "-c", r#"printf '%s|' "$V" "$@""#, "sh"]);
    command.args(["-n", "--label", "", "--", "a b"]).arg(OsStr::from_bytes(b"\xff"));
    assert_eq!(run(&mut command).expect(0, "").stdout, "a \u{fe}\nb|-n|--label||--|a b|\u{ff}|");
}

#[test]
fn a_launcher_inside_a_job_starts_a_job_of_its_own() {
    let inner = format!("echo $FARSIDE_JOB_KEY; {FARSIDE} run -n 2 printenv FARSIDE_RANK FARSIDE_JOB_KEY");
    let outcome = run(&mut script("-n 1", &inner));
    let mut lines = outcome.expect(0, "").sorted_lines();
    lines.dedup();
    lines.sort_by_key(|line| line.len());
    assert_eq!((lines.len(), &lines[..2]), (4, &["0", "1"][..]), "{lines:?}");
}

#[test]
fn only_rank_0_reads_standard_input() {
    let mut job = start(farside("run -n 3 --label wc -c").stdin(Stdio::piped()));
    job.child.stdin.take().unwrap().write_all(&[7; 1_000_000]).unwrap();
    assert_eq!(job.finish().expect(0, "").sorted_lines(), ["[0] 1000000", "[1] 0", "[2] 0"]);
}

#[test]
fn ranks_get_no_descriptor_or_blocked_signal_of_the_launchers() {
    for words in ["ls /proc/self/fd", "grep SigBlk /proc/self/status"] {
        let (program, arguments) = words.split_once(' ').unwrap();
        let alone = run(command(program).args(arguments.split(' ')));
        let launched = run(&mut farside(&format!("run -n 4 {words}")));
        let mut lines = launched.expect(0, "").sorted_lines();
        lines.dedup();
        assert_eq!(lines, alone.sorted_lines());
    }
}

#[test]
fn a_program_that_cannot_start_is_one_error() {
    let directory = tempfile::tempdir().unwrap();
    for (name, text, mode) in [("plain", "", 0o644), ("junk", "\x7fELF?", 0o755), ("orphan", "#!/no/such\n", 0o755)] {
        // Written by another process: one of our other threads might start a child while we had the file open.
        run(command("sh").args(["-c", r#"printf %s "$1" >"$0""#, name, text]).current_dir(&directory)).expect(0, "");
        std::fs::set_permissions(directory.path().join(name), PermissionsExt::from_mode(mode)).unwrap();
    }
    for (program, status, reason) in [
        ("no-such-program", 127, "not in PATH"),
        ("orphan", 127, "write ./orphan"),
        ("./missing", 127, "no such file"),
        ("./plain", 126, "no permission"),
        ("./junk", 126, "neither a program"),
        ("./orphan", 126, "interpreter"),
        ("./", 126, "a directory"),
    ] {
        let outcome = run(farside("run -n 16").arg(program).current_dir(&directory));
        assert_eq!(outcome.status, status, "{outcome:?}");
        assert!(outcome.stderr.starts_with(&format!("farside: error CANNOT_START: cannot start {program:?}")));
        assert!(outcome.stderr.contains(reason) && outcome.stderr.matches("farside:").count() == 1, "{outcome:?}");
    }
}

#[test]
fn bad_options_are_refused_before_anything_starts() {
    for (options, complaint) in [
        ("", "--ranks"),
        ("-n 0", "0 is not in"),
        ("-n two", "invalid digit"),
        ("-n 2 --conduit tcp", "smp, udp, ibv"),
        ("-n 2 --env NAME", "NAME=VALUE"),
        ("-n 2 --env FARSIDE_RANK=1", "sets this variable itself"),
        ("-n 2 --hostz a", "--hostz"),
        ("--dry-run --hosts a --hostfile b", "cannot be used with"),
        ("-n 2 --bind none --cpus-per-rank 1", "BAD_ARGUMENT"),
        ("-n 2 --cpus-per-rank 9000", "needs 18000 CPUs"),
    ] {
        let outcome = run(&mut script(options, "echo started"));
        assert!(outcome.status == 2 && outcome.stdout.is_empty() && outcome.stderr.contains(complaint), "{outcome:?}");
    }
}

#[test]
fn a_dry_run_lists_the_ranks_and_starts_nothing() {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    assert_eq!(
        run(&mut script("-n 2 --dry-run", "echo started")).expect(0, "").stdout,
        format!("0 {host}\n1 {host}\n")
    );
}

#[test]
fn a_large_job_starts_under_a_low_soft_limit_on_open_files_and_ranks_keep_that_limit() {
    // With 512 ranks, Linux would shrink the new pipes of this user's other tests.
    let line = r#"ulimit -Sn 128; exec "$0" run -n 128 sh -c 'ulimit -Sn; exec sleep 100'"#;
    let mut job = start(command("sh").args(["-c", line, FARSIDE]));
    assert!((0..128).all(|_| job.line() == "128"));
    job.signal(rustix::process::Signal::TERM);
    job.finish().expect(143, "farside: the job was ended by SIGTERM");
}

#[test]
fn too_low_a_hard_limit_on_open_files_is_explained() {
    let outcome = run(command("sh").args(["-c", r#"ulimit -n 100; exec "$0" run -n 64 echo started"#, FARSIDE]));
    assert!(outcome.status == 1 && outcome.stdout.is_empty() && outcome.stderr.contains("ulimit -Hn"), "{outcome:?}");
}

/// The CPUs of each rank, in no order.
fn masks(options: &str) -> Vec<Vec<usize>> {
    let outcome = run(&mut farside(&format!("run {options} grep Cpus_allowed_list /proc/self/status")));
    let range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse::<usize>().unwrap()..=last.parse().unwrap()
    };
    let lists = outcome.expect(0, "").stdout.lines().map(|line| line.split_whitespace().nth(1).unwrap());
    lists.map(|list| list.split(',').flat_map(range).collect()).collect()
}

#[test]
fn ranks_are_bound_to_shares_of_the_allowed_cpus() {
    let mask = rustix::thread::sched_getaffinity(None).unwrap();
    let allowed: Vec<usize> = (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect();
    assert_eq!(masks("-n 1"), [&allowed[..]]);
    assert_eq!(masks("-n 2 --bind none"), [&allowed[..], &allowed[..]]);
    assert_eq!(masks("-n 1 --cpus-per-rank 1")[0].len(), 1);
    let mut one_each = masks(&format!("-n {}", allowed.len()));
    one_each.sort();
    assert_eq!(one_each, allowed.iter().map(|&cpu| vec![cpu]).collect::<Vec<_>>());

    // A mask set from outside is kept, also with more ranks than it has CPUs.
    let (mut narrow, last) = (rustix::thread::CpuSet::new(), allowed[allowed.len() - 1]);
    narrow.set(last);
    rustix::thread::sched_setaffinity(None, &narrow).unwrap();
    assert_eq!(masks("-n 3"), [[last]; 3]);
}
