//! Makes a program that speaks another version of the protocol.

use std::ffi::OsStr;

use tempfile::TempPath;

/// A copy of `program` that differs in its protocol number, as another release would. The number becomes 0.
pub fn of_another_version(program: impl AsRef<OsStr>) -> TempPath {
    let copy = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap().into_temp_path();
    // Another process writes it: a child that this one forked meanwhile would keep it too busy to run.
    let script =
        r#"rm "$2" && LC_ALL=C sed 's/farside protocol [1-9]/farside protocol 0/g' "$1" > "$2" && chmod +x "$2""#;
    super::run(super::command("sh").args(["-c", script, "sh"]).arg(program).arg(&copy)).expect(0, "");
    copy
}
