//! `gasnetrun_*` and `amudprun` turn GASNet's options and variables into those of `farside run`.

use crate::prefix::{Linking, Sandbox};

#[test]
#[ignore = "system test: needs make"]
fn hosts_come_from_gasnets_variables() {
    let sandbox = Sandbox::new();
    sandbox.write("nodes", "\u{feff}# rack 1\r\nx\r\nx\r\n\ry # spare\rz");
    let cases = [
        ("GASNET_SSH_SERVERS='a a,b;c' amudprun -N 3", "udp --hosts a,a,b"),
        ("SSH_SERVERS='a b a' amudprun --np 4", "udp --hosts a,b"),
        ("GASNET_SSH_SERVERS='a b' GASNET_SPAWNFN=L amudprun -n 2", "udp --hosts localhost"),
        ("GASNET_SSH_SERVERS='a b a c' gasnetrun_ibv -n 4 -c 2", "ibv --cpus-per-rank 2 --hosts a,b,c"),
        ("GASNET_SSH_SERVERS=a GASNET_SSH_NODEFILE=nodes gasnetrun_ibv -n4 -N 2", "ibv --hosts x,y"),
        ("GASNET_SSH_SERVERS=a GASNET_NODEFILE=nodes gasnetrun_ibv -n 4 -spawner=ssh", "ibv --hosts a"),
        ("gasnetrun_ibv -n 5 -N 2 -c 0", "ibv --bind none --nodes 2 --ppn 3"),
        ("GASNET_SSH_SERVERS=a gasnetrun_smp -n 2", "smp --hosts localhost"),
    ];
    for (line, options) in cases {
        let outcome = sandbox.run(&format!("{line} -t program -n 9"));
        assert!(outcome.success().stdout.ends_with(&format!("--conduit {options} -- program -n 9\n")), "{outcome:#?}");
    }
}

#[test]
#[ignore = "system test: needs make"]
fn in_a_batch_job_as_many_hosts_are_used_as_were_asked_for() {
    let line = "export LSB_MCPU_HOSTS='a 8 b 8 c 8 d 8'
        $(gasnetrun_ibv -n 4 -N 3 -t true | sed 's/^[^ ]* //; s/ run / run --dry-run /')";
    assert_eq!(Sandbox::new().run(line).success().stdout, "0 a\n1 a\n2 b\n3 c\n");
}

#[test]
#[ignore = "system test: needs make"]
fn arguments_and_the_exit_status_pass_through() {
    let outcome = Sandbox::new().run(r#"amudprun -n 1 -spawn L sh -c 'printf "[%s]" "$@"; exit 7' - 'a  b' '' '*' -v"#);
    assert_eq!((outcome.status, outcome.stdout.trim_end()), (Some(7), "[a  b][][*][-v]"));
}

#[test]
#[ignore = "system test: needs make"]
fn a_bad_command_line_says_what_is_wrong() {
    let sandbox = Sandbox::new();
    sandbox.write("empty", "# nothing\n");
    let cases = [
        ("amudprun -t true", "give the number of ranks"),
        ("amudprun -t -n 2", "give a program"),
        ("amudprun -t -n", "-n needs a value"),
        ("amudprun -t -n two true", "not 'two'"),
        ("amudprun -t -n 0 true", "at least 1"),
        ("amudprun -t -n 99999999999999999999 true", "whole number"),
        ("amudprun -t -n 2 -fast true", "unknown option -fast"),
        ("GASNET_SPAWNFN=X amudprun -t -n 2 true", "'X' is not L, S or C"),
        ("GASNET_SPAWNFN=C amudprun -t -n 2 true", "needs GASNET_CSPAWN_CMD"),
        ("GASNET_CSPAWN_CMD='run %N' amudprun -spawn C -t -n 2 true", "lacks %C"),
        ("GASNET_CSPAWN_CMD='%M %C' GASNET_CSPAWN_SERVERS=a amudprun -spawn C -t -n 2 true", "names 1 of the 2"),
        ("gasnetrun_smp -t -n 4 -N 2 true", "runs on one"),
        ("GASNET_SSH_SERVERS='a a' gasnetrun_ibv -t -n 4 -N 2 true", "the list has 1"),
        ("GASNET_NODEFILE=missing gasnetrun_ibv -t -n 4 true", "cannot read the host file missing"),
        ("GASNET_NODEFILE=empty gasnetrun_ibv -t -n 4 true", "names no host"),
    ];
    for (line, message) in cases {
        sandbox.run(line).failure(message);
    }
}

#[test]
#[ignore = "system test: needs make and pkg-config"]
fn a_custom_command_starts_the_ranks_with_the_environment_and_arguments_whole() {
    let sandbox = Sandbox::new();
    sandbox.build("cc", "$SOURCE/examples/ring.c", "udp-seq", Linking::Static);
    // Like ssh, the command passes on no variable and starts in another folder.
    let set_up = r#"mkdir "it's here" && cd "it's here" && export GASNET_SPAWNFN=C GASNET_MASTERIP=127.0.0.1
        export GASNET_CSPAWN_CMD='cd /; for rank in $(seq %N); do env -i PATH="$PATH" %C & done; wait'"#;
    let outcome = sandbox.run(&format!("{set_up}; ../program 3 && test -z \"$(ls -A)\""));
    assert_eq!(outcome.success().sorted_lines(), crate::RING_OF_THREE);
    let show =
        r#"rm -r it*; TEXT="a 'b' \$c" amudprun -n 1 sh -c 'printf "[%s]" "$TEXT" "${PWD##*/}" "$@"' - 'x  y' '' "'""#;
    let outcome = sandbox.run(&show.replacen(';', &format!("; {set_up};"), 1));
    assert_eq!(outcome.success().stdout, "[a 'b' $c][it's here][x  y][][']");
    let line = "GASNET_CSPAWN_CMD='run -w \"%M\" 9%% %P %C' CSPAWN_SERVERS='a b c' amudprun -spawn C -t -n 2 true";
    assert!(sandbox.run(line).success().stdout.starts_with("amudprun: run -w \"a b\" 9% true /bin/sh /"));
}
