//! System tests on the real libibverbs and Soft-RoCE, in guests. A boot is slow, so each script checks many things.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Other tests that the guests run, each with its program.
static SUITES: LazyLock<[(&str, PathBuf); 3]> =
    LazyLock::new(|| ["conformance", "environments", "faults"].map(|name| (name, build(name))));

fn build(test: &str) -> PathBuf {
    let arguments = ["test", "--release", "--test", test, "--no-run", "--message-format=json"];
    let output = Command::new(env!("CARGO")).current_dir(ROOT).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
    let suite =
        messages.flatten().find(|message| message["target"]["name"] == test && message["executable"].is_string());
    suite.unwrap()["executable"].as_str().unwrap().into()
}

/// Runs `guest/common.sh` and then `scripts` in each guest, with `farside`, the suites, and this as `ranks`.
fn in_guests(count: usize, scripts: &[&str]) {
    let read = |name| std::fs::read_to_string(format!("{ROOT}/tests/ibv/guest/{name}")).unwrap();
    let text: String = ["common.sh"].iter().chain(scripts).map(read).collect();
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("script"), text + "exit $failures\n").unwrap();
    let mut command = Command::new(Path::new(ROOT).join("tests/system/softroce"));
    command.current_dir(&directory).args(["-t", "900", "-n", &count.to_string()]);
    let own = [("farside", env!("CARGO_BIN_EXE_farside").into()), ("ranks", std::env::current_exe().unwrap())];
    for (name, program) in own.iter().chain(&*SUITES) {
        std::os::unix::fs::symlink(program, directory.path().join(name)).unwrap();
        command.args(["-f", name]);
    }
    let output = command.arg("script").output().unwrap();
    print!("{}{}", String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "a check in {scripts:?} failed");
}

/// Tests start in the order of their names. This one takes longest, and its guests mostly take turns, so it comes first
/// and the others run beside it.
#[test]
#[ignore = "system test: needs QEMU and the packages that tests/system/softroce lists"]
fn a_pair_of_guests_diagnoses_its_path_and_conforms_with_and_without_loss() {
    in_guests(2, &["two_guests.sh", "two_guests_repairs.sh", "two_guests_conformance.sh"]);
}

#[test]
#[ignore = "system test: needs QEMU and the packages that tests/system/softroce lists"]
fn one_guest_conforms_with_a_shared_receive_queue() {
    in_guests(1, &["one_guest_conformance.sh"]);
}

#[test]
#[ignore = "system test: needs QEMU and the packages that tests/system/softroce lists"]
fn one_guest_runs_variants_and_programs_and_diagnoses_real_faults() {
    in_guests(1, &["one_guest_variants.sh", "one_guest.sh"]);
}
