//! Jobs under a seccomp filter, and without `/proc`.

use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};

use crate::common::{self, FARSIDE, eventually, farside};
use crate::{CONDUITS, assert_ring, on_each_conduit, pass_on, program, ring};

/// Makes `memfd_create` and netlink sockets fail with `errno`, for this thread and all that it starts.
fn refuse_memfd_and_netlink(errno: i32) -> std::io::Result<()> {
    let step = |code: u32, k: u32, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    let skip_if = |value: i64, if_equal, otherwise| step(BPF_JMP | BPF_JEQ | BPF_K, value as u32, if_equal, otherwise);
    let mut filter = [
        load(std::mem::offset_of!(libc::seccomp_data, nr)),
        skip_if(libc::SYS_memfd_create, 3, 0),
        skip_if(libc::SYS_socket, 0, 3),
        load(std::mem::offset_of!(libc::seccomp_data, args)),
        skip_if(libc::AF_NETLINK.into(), 0, 1),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | errno as u32, 0, 0),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: the kernel copies the filter.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}

pub fn filtered(command: &mut Command) -> &mut Command {
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(|| refuse_memfd_and_netlink(libc::EPERM)) }
}

/// A script that has mounts of its own, in which `"$@"` is `program`.
pub fn isolated(script: &str, program: &[std::ffi::OsString]) -> Command {
    let mut command = common::command("unshare");
    command.args(["--mount", "sh", "-c", script, "sh"]).args(program);
    command
}

#[test]
fn a_job_runs_without_memfd_or_netlink_on_each_conduit() {
    for (test, errno) in on_each_conduit(3).into_iter().zip([libc::EPERM, libc::ENOSYS].into_iter().cycle()) {
        test.run_unjoined(|_| {
            refuse_memfd_and_netlink(errno).unwrap();
            ring()
        });
    }
}

#[test]
#[ignore = "system test: needs root and Slurm"]
fn hosts_find_each_other_without_netlink() {
    let program = program(|| {
        refuse_memfd_and_netlink(libc::EAFNOSUPPORT).unwrap();
        ring()
    });
    assert_ring(&crate::on_two_nodes("pmi2", &program), 2);
}

#[test]
fn where_finds_a_job_that_has_no_memfd() {
    let program = program(|| {
        let job = farside::init()?;
        pass_on(&job)?;
        if job.rank() == 1 {
            std::thread::park();
        }
        job.barrier()
    });
    let job = common::start(filtered(farside("run -n 2").args(&program)));
    let ask = || common::run(&mut farside(&format!("where {}", job.id().as_raw_pid()))).stdout;
    eventually("`where` sees the job", || ask().contains(" s for rank 1"));
}

#[test]
#[ignore = "system test: mounts a file system, as root"]
fn without_memfd_segments_fit_dev_shm_or_are_refused_and_leave_nothing_there() {
    let program = program(|| {
        let job = farside::init()?;
        let whole = job.segment::<u8>(farside::Segment::FIRST, job.rank())?;
        (0..whole.len()).step_by(4096).try_for_each(|offset| job.store(whole.at(offset), 1))?;
        assert_eq!(std::fs::read_dir("/dev/shm").unwrap().count(), 0);
        println!("one of {}", job.size());
        job.finalize()
    });
    let run = |mount: &str, options: &str| {
        let script = format!(r#"mount -t tmpfs -o {mount} none /dev/shm; {FARSIDE} run -n 2 {options} "$@""#);
        common::run(filtered(&mut isolated(&script, &program)))
    };
    assert_ring(&run("size=64m", ""), 2);
    assert_ring(&run("ro", &format!("{} --env FARSIDE_SEGMENT_SIZE=1M", CONDUITS[1])), 2);
    for (mount, options) in [("size=64m", "--env FARSIDE_SEGMENT_SIZE=64M"), ("size=1m", ""), ("ro", "")] {
        let outcome = run(mount, options);
        let phrases = ["memfd_create is refused", "rank", "fix: allow memfd_create", "FARSIDE_SHARED_MEMORY=off"];
        assert!(outcome.status == 1 && phrases.iter().all(|phrase| outcome.stderr.contains(phrase)), "{outcome:#?}");
    }
}

const HIDE_PROC: &str = "mount -t tmpfs none /proc";

#[test]
#[ignore = "system test: mounts a file system, as root"]
fn the_command_and_its_jobs_run_without_proc() {
    let program = program(ring);
    for conduit in CONDUITS {
        let script =
            format!(r#"{HIDE_PROC}; cd $(dirname {FARSIDE}); ./farside run -n 3 --directory / {conduit} "$@""#);
        assert_ring(&common::run(&mut isolated(&script, &program)), 3);
    }
    let run = |words| common::run(&mut isolated(&format!("{HIDE_PROC}; {FARSIDE} {words}"), &[]));
    assert!(run("bench barrier --seconds 0.01").expect(0, "").stdout.contains("barrier"));
    assert!(run("where").stderr.contains("mount /proc"));
}

#[test]
#[ignore = "system test: mounts a file system, as root"]
fn a_rank_without_proc_shares_memory_with_those_that_have_it() {
    let script = format!(r#"[ $FARSIDE_RANK = 1 ] || {HIDE_PROC}; exec "$@""#);
    let mut run = farside("run -n 3 --conduit smp unshare --mount sh -c");
    assert_ring(&common::run(run.args([&script, "sh"]).args(program(ring))), 3);
}
