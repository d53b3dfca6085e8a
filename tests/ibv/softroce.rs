//! System tests on the real libibverbs and Soft-RoCE, in guests. A boot is slow, so each script checks many things.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, RwLock};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Other tests that the guests run, each with its program.
static SUITES: LazyLock<[(&str, PathBuf); 2]> =
    LazyLock::new(|| ["conformance", "faults"].map(|name| (name, build(name))));

fn build(test: &str) -> PathBuf {
    let arguments = ["test", "--release", "--test", test, "--no-run", "--message-format=json"];
    let output = Command::new(env!("CARGO")).current_dir(ROOT).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
    let suite =
        messages.flatten().find(|message| message["target"]["name"] == test && message["executable"].is_string());
    suite.unwrap()["executable"].as_str().unwrap().into()
}

/// Runs `guest/common.sh` and `script` in each guest, with `farside`, the suites, and this as `ranks`.
fn in_guests(count: usize, script: &str) {
    // A guest that is starved of CPU misses its peer's retry timeouts, so a pair runs alone.
    static MACHINE: RwLock<()> = RwLock::new(());
    let _turn = if count == 1 { (Some(MACHINE.read()), None) } else { (None, Some(MACHINE.write())) };
    let (directory, scripts) = (tempfile::tempdir().unwrap(), Path::new(ROOT).join("tests/ibv/guest"));
    let text = ["common.sh", script].map(|name| std::fs::read_to_string(scripts.join(name)).unwrap()).concat();
    std::fs::write(directory.path().join("script"), text).unwrap();
    let mut command = Command::new(Path::new(ROOT).join("tests/system/softroce"));
    command.current_dir(&directory).args(["-t", "900", "-n", &count.to_string()]);
    let own = [("farside", env!("CARGO_BIN_EXE_farside").into()), ("ranks", std::env::current_exe().unwrap())];
    for (name, program) in own.iter().chain(&*SUITES) {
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
    in_guests(1, "one_guest.sh");
}

#[test]
#[ignore = "system test: needs QEMU and the packages that tests/system/softroce lists"]
fn one_guest_conforms_with_a_shared_receive_queue() {
    in_guests(1, "one_guest_conformance.sh");
}

#[test]
#[ignore = "system test: needs QEMU and the packages that tests/system/softroce lists"]
fn one_guest_does_without_a_shared_receive_queue_and_survives_seeded_faults() {
    in_guests(1, "one_guest_variants.sh");
}

#[test]
#[ignore = "system test: needs QEMU and the packages that tests/system/softroce lists"]
fn two_guests_conform_with_and_without_loss() {
    in_guests(2, "two_guests_conformance.sh");
}

#[test]
#[ignore = "system test: needs QEMU and the packages that tests/system/softroce lists"]
fn two_guests_diagnose_the_path_between_them() {
    in_guests(2, "two_guests.sh");
}
