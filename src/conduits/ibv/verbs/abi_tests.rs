//! Has a C compiler compare every size, offset and constant in `abi.rs` with a header.

use std::fmt::Write;
use std::process::Command;

use super::abi;

/// A structure as Rust lays it out: each field has a C path, an offset and a size.
pub struct Layout {
    pub name: &'static str,
    pub whole: bool,
    pub size: usize,
    pub fields: Vec<(&'static str, usize, usize)>,
}

fn claims() -> Vec<String> {
    let mut claims: Vec<_> = abi::constants().iter().map(|(name, value)| format!("{name} == {value}")).collect();
    for Layout { name, whole, size, fields } in abi::layouts() {
        claims.push(format!("sizeof({name}) {} {size}", if whole { "==" } else { ">=" }));
        let start = if name == "struct verbs_context" { format!("sizeof({name}) - {size}") } else { "0".into() };
        for (field, offset, size) in fields.iter().filter(|(field, ..)| !field.starts_with('_')) {
            claims.push(format!("offsetof({name}, {field}) == {start} + {offset}"));
            claims.push(format!("sizeof((({name} *)0)->{field}) == {size}"));
        }
    }
    claims.push(
        "offsetof(struct ibv_send_wr, wr.atomic.compare_add) == offsetof(struct ibv_send_wr, wr.rdma.rkey)".into(),
    );
    claims
}

/// What the compiler says against the claims, if anything.
fn objections(header: &str, claims: &[String]) -> Option<String> {
    let mut source = format!("#include <stddef.h>\n#include {header}\n");
    claims.iter().for_each(|claim| writeln!(source, "_Static_assert({claim}, \"{claim}\");").unwrap());
    let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    std::fs::write(&file, source).unwrap();
    let output = Command::new("cc").arg("-fsyntax-only").arg(file.path()).output().expect("a C compiler");
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

fn assert_matches(header: &str) {
    if let Some(objections) = objections(header, &claims()) {
        panic!("{objections}");
    }
    assert!(objections(header, &["sizeof(struct ibv_wc) == 47".into()]).is_some(), "a false claim passed");
}

#[test]
#[ignore = "system test: needs libibverbs-dev"]
fn the_declarations_match_the_system_header() {
    assert_matches("<infiniband/verbs.h>");
}

#[test]
fn the_declarations_match_the_stand_in_header() {
    assert_matches(concat!("\"", env!("CARGO_MANIFEST_DIR"), "/tests/ibv/stand_in/verbs.h\""));
}
