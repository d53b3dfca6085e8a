//! System tests on the real libibverbs and Soft-RoCE, in guests. A boot is slow, so each script checks many things.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, RwLock};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

static CONFORMANCE: LazyLock<PathBuf> = LazyLock::new(|| {
    let arguments = ["test", "--release", "--test", "conformance", "--no-run", "--message-format=json"];
    let output = Command::new(env!("CARGO")).current_dir(ROOT).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
    let suite = messages
        .flatten()
        .find(|message| message["target"]["name"] == "conformance" && message["executable"].is_string());
    suite.unwrap()["executable"].as_str().unwrap().into()
});

/// Runs `prelude`, `guest/common.sh` and `script` in each guest, with `farside`, `conformance`, and this as `ranks`.
fn in_guests(count: usize, prelude: &str, script: &str) {
    // A guest that is starved of CPU misses its peer's retry timeouts, so a pair runs alone.
    static MACHINE: RwLock<()> = RwLock::new(());
    let _turn = if count == 1 { (Some(MACHINE.read()), None) } else { (None, Some(MACHINE.write())) };
    let (directory, scripts) = (tempfile::tempdir().unwrap(), Path::new(ROOT).join("tests/ibv/guest"));
    let text = ["common.sh", script].map(|name| std::fs::read_to_string(scripts.join(name)).unwrap()).concat();
    std::fs::write(directory.path().join("script"), prelude.to_owned() + &text).unwrap();
    let mut command = Command::new(Path::new(ROOT).join("tests/system/softroce"));
    command.current_dir(&directory).args(["-t", "900", "-n", &count.to_string()]);
    let farside = PathBuf::from(env!("CARGO_BIN_EXE_farside"));
    for (name, program) in
        [("farside", &farside), ("conformance", &CONFORMANCE), ("ranks", &std::env::current_exe().unwrap())]
    {
        std::os::unix::fs::symlink(program, directory.path().join(name)).unwrap();
        command.args(["-f", name]);
    }
    let output = command.arg("script").output().unwrap();
    print!("{}{}", String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "a check in {script} failed");
}

#[test]
#[ignore = "system test: needs QEMU and the packages that tests/system/softroce lists"]
fn one_guest_runs_programs_and_diagnoses_real_faults() {
    in_guests(1, "", "one_guest.sh");
}

#[test]
#[ignore = "system test: needs QEMU and the packages that tests/system/softroce lists"]
fn one_guest_conforms_with_a_shared_receive_queue() {
    in_guests(1, "export FARSIDE_IBV_SRQ=on\n", "one_guest_conformance.sh");
}

#[test]
#[ignore = "system test: needs QEMU and the packages that tests/system/softroce lists"]
fn one_guest_conforms_without_a_shared_receive_queue() {
    in_guests(1, "export FARSIDE_IBV_SRQ=off\n", "one_guest_conformance.sh");
}

#[test]
#[ignore = "system test: needs QEMU and the packages that tests/system/softroce lists"]
fn two_guests_conform_with_and_without_loss() {
    in_guests(2, "", "two_guests_conformance.sh");
}

#[test]
#[ignore = "system test: needs QEMU and the packages that tests/system/softroce lists"]
fn two_guests_diagnose_the_path_between_them() {
    in_guests(2, "", "two_guests.sh");
}
