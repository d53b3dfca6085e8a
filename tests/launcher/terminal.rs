//! A job in the foreground of a real pseudo-terminal.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;

use crate::common::{Running, read_until, script, start};

const ON_ONE_HOST_OR_TWO: [&str; 2] = ["-n 2", "--hosts localhost,127.0.0.1"];

/// Starts a job on a new controlling terminal, and returns that terminal's keyboard and screen.
fn on_terminal(options: &str, text: &str) -> (Running, File) {
    let user = File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open("/dev/ptmx").unwrap();
    // SAFETY: both calls take any descriptor, and the one that the second returns has no other owner.
    let terminal = unsafe {
        assert_eq!(libc::unlockpt(user.as_raw_fd()), 0);
        let peer = libc::ioctl(user.as_raw_fd(), libc::TIOCGPTPEER, libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC);
        assert!(peer >= 0);
        File::from_raw_fd(peer)
    };
    let mut command = script(options, text);
    command.stdin(terminal.try_clone().unwrap()).stdout(terminal.try_clone().unwrap()).stderr(terminal);
    let take_terminal =
        || rustix::process::setsid().and_then(|_| rustix::process::ioctl_tiocsctty(rustix::stdio::stdin()));
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(move || Ok(take_terminal()?)) };
    (start(&mut command), user)
}

#[test]
fn rank_0_can_prompt_and_read_the_terminal() {
    for options in ON_ONE_HOST_OR_TWO {
        let (job, mut user) =
            on_terminal(options, r#"if [ $FARSIDE_RANK = 0 ]; then printf 'name? '; read n; echo "hello $n"; fi"#);
        assert_eq!(read_until(&mut user, "? "), "name? ");
        user.write_all(b"world\n").unwrap();
        assert_eq!(read_until(&mut user, "hello world"), "world\r\nhello world");
        assert_eq!(job.finish().status, 0);
    }
}

#[test]
fn an_unanswered_prompt_does_not_hide_other_ranks_lines() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("prompted");
    let text = format!(
        "if [ -t 0 ]; then printf '? '; read n; else until [ -e {file:?} ]; do sleep 0.01; done; echo news; fi"
    );
    let (job, mut user) = on_terminal("-n 2", &text);
    read_until(&mut user, "? ");
    File::create(file).unwrap();
    assert_eq!(read_until(&mut user, "news"), "\r\nnews");
    user.write_all(b"\n").unwrap();
    assert_eq!(job.finish().status, 0);
}

#[test]
fn control_c_reaches_each_rank_once() {
    let text = "n=0; trap 'n=$((n + 1))' INT; echo ready; while [ $n = 0 ]; do :; done; sleep 0.2; echo got $n.";
    for options in ON_ONE_HOST_OR_TWO {
        let (job, mut user) = on_terminal(options, text);
        read_until(&mut user, "ready\r\nready\r\n");
        user.write_all(b"\x03").unwrap();
        let seen = read_until(&mut user, ".") + &read_until(&mut user, ".");
        assert_eq!(seen.matches("got 1.").count(), 2, "{seen:?}");
        assert_eq!(job.finish().status, 0);
    }
}
