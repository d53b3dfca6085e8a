//! Jobs that go well over ssh.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use rustix::process::Signal;

use crate::common::{FARSIDE, program, run, start};
use crate::lab::Cluster;
use crate::{ring, ring_hosts};

#[test]
#[ignore = "system test: needs root and sshd"]
fn a_job_forms_although_own_names_are_loopback_and_hosts_share_a_docker_address() {
    let program = program(ring);
    let cluster = Cluster::new(4);
    for host in &cluster.lab.hosts {
        host.sh("ip link add docker0 type veth peer name inner; ip address add 172.17.0.1/16 dev docker0
                 ip link set docker0 up; ip link set inner up");
    }
    cluster.write("old", "\u{feff}host2 SLOTS = 2\r\nroot@host0:1 # ours\r\n\r\n10.77.3.2\r\nhost1\r\nhost1");
    // From the login node, and from a host of the job that has rank 0 or has not.
    for node in [&cluster.lab.router, &cluster.lab.hosts[2], &cluster.lab.hosts[1]] {
        let mut command = cluster.farside_on(node, "run -machinefile old --conduit udp");
        let outcome = run(command.args(&program).arg("--ignored"));
        assert_eq!(ring_hosts(&outcome), ["host2", "host2", "host0", "host3", "host1", "host1"]);
    }
    cluster.await_idle();
}

#[test]
#[ignore = "system test: needs root and sshd"]
fn hosts_may_be_ipv6_addresses() {
    let program = program(ring);
    let cluster = Cluster::new(2);
    for (i, host) in cluster.lab.hosts.iter().enumerate() {
        cluster.lab.router.sh(&format!("ip address add fd77:{i}::1/64 dev link{i} nodad"));
        host.sh(&format!(
            "ip -4 address flush dev eth0; ip address add fd77:{i}::2/64 dev eth0 nodad
             ip route add default via fd77:{i}::1"
        ));
    }
    let mut command = cluster.farside("run --hosts fd77:1::2,root@[fd77::2]:2 --conduit udp");
    assert_eq!(ring_hosts(&run(command.args(program).arg("--ignored"))), ["host1", "host0", "host0"]);
}

#[test]
#[ignore = "system test: needs root and sshd"]
fn arguments_environment_directory_and_input_arrive_byte_for_byte() {
    const ODD: &[u8] = b"a 'b' \"c\" $HOME `d` \\ * ;\n\xff\r~.";
    let (cluster, odd) = (Cluster::new(1), OsStr::from_bytes(ODD));
    let directory = cluster.directory().join(odd);
    fs::create_dir(&directory).unwrap();
    std::os::unix::fs::symlink(FARSIDE, cluster.directory().join("it's here")).unwrap();
    let text = r#"printf '%s|' "$INHERITED" "$ADDED" "$@" "$(basename "$(pwd -P)")" "$DISPLAY" "$XAUTHORITY"; cat"#;

    let mut command = cluster.lab.router.command("env");
    command.arg("--chdir").arg(&directory).args([FARSIDE, "run", "--hosts", "host0", "-x", "XAUTHORITY"]);
    command.args(["-genv", "ADDED"]).arg(odd).args(["sh", "-c", text, "sh", ""]).arg(odd);
    command.env("INHERITED", odd).env("DISPLAY", ":7").env("XAUTHORITY", "x");
    command.env("FARSIDE_REMOTE_PATH", cluster.directory().join("it's here"));
    let mut job = start(command.stdin(Stdio::piped()));
    let input: Vec<u8> = (0..=255).chain(*b"\n~.\n").collect();
    job.child.stdin.take().unwrap().write_all(&input).unwrap();
    let expected = [ODD, ODD, b"", ODD, ODD, b"", b"x", &input].join(&b'|');
    assert_eq!(job.finish().expect(0, "").stdout, expected.into_iter().map(char::from).collect::<String>());
}

#[test]
#[ignore = "system test: needs root and sshd"]
fn each_host_has_one_connection_and_no_command_line_has_the_key_and_signals_arrive() {
    let cluster = Cluster::new(4);
    let text = "trap 'echo got; exit 0' USR1; echo $FARSIDE_JOB_KEY; while :; do sleep 0.1 & wait; done";
    let mut job = start(cluster.farside("run -n 8 --hostfile hostfile sh -c").arg(text));
    let keys: Vec<String> = (0..8).map(|_| job.line()).collect();
    assert!(keys.iter().all(|key| key.len() == 32 && *key == keys[0]), "{keys:?}");
    for entry in fs::read_dir("/proc").unwrap().flatten() {
        let line = fs::read(entry.path().join("cmdline")).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&line).contains(&keys[0]));
    }
    assert_eq!(cluster.lab.router.sh("ss -Htn state established").lines().count(), 4);
    job.signal(Signal::USR1);
    assert_eq!(job.finish().expect(0, "").stdout, "got\n".repeat(8));
    cluster.await_idle();
}

#[test]
#[ignore = "system test: needs root and sshd"]
fn hosts_are_called_in_parallel() {
    let cluster = Cluster::new(4);
    // No call goes out until all four have begun.
    cluster.write(
        "together",
        r#"touch "called-$1"; until [ $(ls called-* | wc -l) = 4 ]; do sleep 0.01; done; exec ssh "$@""#,
    );
    let outcome = run(cluster.farside("run --hostfile hostfile hostname").env("FARSIDE_SSH", "sh together"));
    assert_eq!(outcome.expect(0, "").sorted_lines(), ["host0", "host1", "host2", "host3"]);
}

#[test]
#[ignore = "system test: needs root and sshd"]
fn five_hundred_and_twelve_ranks_work_under_a_soft_limit_of_1024_open_files() {
    let program = program(ring);
    let cluster = Cluster::new(4);
    for (i, host) in cluster.lab.hosts.iter().enumerate() {
        host.sh(&format!("prlimit --nofile=1024: --pid {}", cluster.server(i).as_raw_pid()));
    }
    let mut command = cluster.lab.router.command("prlimit");
    command.args(["--nofile=1024:", FARSIDE, "run", "-n", "512", "--hosts", "host[0-3]", "--conduit", "udp"]);
    command.args(["sh", "-c", r#"[ "$(ulimit -Sn)" = 1024 ] && exec "$@""#, "sh"]).args(program).arg("--ignored");
    let outcome = run(command.env("FARSIDE_SEGMENT_SIZE", "1M"));
    assert!(ring_hosts(&outcome).into_iter().eq((0..512).map(|rank| format!("host{}", rank / 128))));
}
