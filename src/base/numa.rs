//! Placing a rank's memory on its own NUMA nodes. Left alone, a page goes to the node of whoever touches it first, and
//! that is often a neighbour with a put.

use std::path::Path;

use libc::{MPOL_DEFAULT, MPOL_PREFERRED, c_int, c_ulong};

use super::machine::affinity;

/// From `linux/mempolicy.h`, since Linux 5.15.
const MPOL_PREFERRED_MANY: c_int = 5;

/// Makes these whole pages come from the nodes of this thread's CPUs while those have any, whichever process touches
/// them. It does nothing if the user has set a policy, as with `numactl`, or if the system refuses.
pub(crate) fn prefer_own_nodes(start: *mut u8, length: usize) {
    let mut policy: c_int = MPOL_DEFAULT;
    // SAFETY: the call writes only `policy`.
    let status = unsafe { libc::syscall(libc::SYS_get_mempolicy, &raw mut policy, 0_usize, 0_usize, 0_usize, 0_usize) };
    if status != 0 || policy != MPOL_DEFAULT {
        return;
    }
    let nodes = nodes_of(&affinity(), Path::new("/sys/devices/system/node"));
    let mut mask: Vec<c_ulong> = vec![0; nodes.iter().max().map_or(0, |most| most / c_ulong::BITS as usize + 2)];
    nodes.iter().for_each(|node| mask[node / c_ulong::BITS as usize] |= 1 << (node % c_ulong::BITS as usize));
    let policy = match nodes.len() {
        0 => return,
        1 => MPOL_PREFERRED,
        _ => MPOL_PREFERRED_MANY,
    };
    let bits = mask.len() * c_ulong::BITS as usize;
    // SAFETY: the call reads the mask, and changes the contents of no memory.
    unsafe { libc::syscall(libc::SYS_mbind, start, length, policy as usize, mask.as_ptr(), bits, 0_usize) };
}

/// The nodes that have any of these CPUs, which come 64 to a word.
fn nodes_of(cpus: &[u64], sysfs: &Path) -> Vec<usize> {
    let has_any = |map: String| {
        let mut halves = map.trim().rsplit(',').enumerate();
        halves.any(|(index, half)| {
            let own = cpus.get(index / 2).map_or(0, |word| (word >> (index % 2 * 32)) as u32);
            u32::from_str_radix(half, 16).is_ok_and(|half| half & own != 0)
        })
    };
    let node = |entry: std::fs::DirEntry| {
        let number = entry.file_name().to_str()?.strip_prefix("node")?.parse().ok()?;
        std::fs::read_to_string(entry.path().join("cpumap")).is_ok_and(has_any).then_some(number)
    };
    std::fs::read_dir(sysfs).into_iter().flatten().flatten().filter_map(node).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ranks_nodes_are_those_of_its_cpus() {
        let sysfs = tempfile::tempdir().unwrap();
        let maps = ["00000000,ffffffff,00000000,ffffffff", "ffffffff,00000000,ffffffff,00000000", "0,0,0,0"];
        for (node, map) in maps.into_iter().enumerate() {
            let folder = sysfs.path().join(format!("node{node}"));
            std::fs::create_dir(&folder)
                .and_then(|()| std::fs::write(folder.join("cpumap"), format!("{map}\n")))
                .unwrap();
        }
        let nodes = |cpus: &[u64]| Vec::from_iter(std::collections::BTreeSet::from_iter(nodes_of(cpus, sysfs.path())));
        assert_eq!([nodes(&[1, 1]), nodes(&[0, 1 << 32]), nodes(&[u64::MAX])], [vec![0], vec![1], vec![0, 1]]);
    }
}
