//! Every operation at every size, from C, beside GASNet.

use crate::MIB;
use crate::common::Target::NoSlower;
use crate::common::Unit::Nanoseconds;
use crate::common::{Place, Row};
use crate::probes::Conduit;
use crate::probes::gasnet::Library;

/// Those of `c/sweep.c`.
pub const OPERATIONS: [&str; 12] = [
    "put",
    "get",
    "put-stream",
    "get-stream",
    "strided-put",
    "strided-get",
    "medium-stream",
    "medium-round-trip",
    "long-stream",
    "long-round-trip",
    "broadcast",
    "allreduce",
];

/// 8 bytes, and the powers of 4 above.
pub fn sizes(operation: &str) -> impl Iterator<Item = usize> {
    let largest = if operation.starts_with("medium") { 64 << 10 } else { 4 * MIB };
    std::iter::once(8).chain((2..).map(|power| 4_usize.pow(power))).take_while(move |&bytes| bytes <= largest)
}

pub fn size_name(bytes: usize) -> String {
    match bytes {
        MIB.. => format!("{}MiB", bytes / MIB),
        1024.. => format!("{}KiB", bytes / 1024),
        _ => format!("{bytes}B"),
    }
}

pub fn row_name(conduit: Conduit, operation: &str, bytes: usize) -> String {
    format!("sweep-{}-{operation}-at-{}", conduit.name(), size_name(bytes))
}

pub fn rows(place: &Place) -> Vec<Row> {
    let mut rows = Vec::new();
    for conduit in [Conduit::Smp, Conduit::Udp] {
        let ours = Library::farside(conduit, place);
        let theirs = Library::gasnet(conduit, place).tuned("GASNET_NETWORKDEPTH", "128");
        for operation in OPERATIONS {
            for (bytes, (ours, theirs)) in sizes(operation).zip(ours.sweep(operation).zip(theirs.sweep(operation))) {
                rows.push(Row::new(row_name(conduit, operation, bytes), Nanoseconds, ours).against(theirs, NoSlower));
            }
        }
    }
    rows
}
