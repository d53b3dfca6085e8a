//! Divides a host's allowed CPUs among its ranks.

use std::collections::BTreeMap;
use std::path::Path;

use farside::{ErrorCode, Result, tools};

/// Which CPUs each rank may run on.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub enum Binding {
    /// An equal share of those allowed.
    Share,
    /// This many.
    Cpus(usize),
    /// All that are allowed.
    None,
}

/// The CPU numbers of one core, or of one rank.
type Cpus = Vec<usize>;

/// The allowed CPUs, by NUMA node and then by core, with neighbours next to each other.
pub struct Topology(Vec<Vec<Cpus>>);

/// A CPU mask as the kernel takes it, with room for the most CPUs that Linux supports.
pub type Mask = [libc::c_ulong; 8192 / 64];

pub fn mask(cpus: &[usize]) -> Mask {
    let mut mask = [0; 8192 / 64];
    cpus.iter().for_each(|cpu| mask[cpu / 64] |= 1 << (cpu % 64));
    mask
}

impl Topology {
    /// The CPUs that this process may use.
    pub fn allowed() -> Result<Topology> {
        let mut mask = mask(&[]);
        // SAFETY: the size is that of the mask.
        if unsafe { libc::sched_getaffinity(0, size_of::<Mask>(), mask.as_mut_ptr().cast()) } != 0 {
            return Err(super::system("read the CPU mask", std::io::Error::last_os_error()));
        }
        let cpus = (0..mask.len() * 64).filter(|cpu| mask[cpu / 64] >> (cpu % 64) & 1 == 1);
        Ok(Topology::read(Path::new("/sys/devices/system/cpu"), cpus))
    }

    /// Where sysfs is silent, a CPU counts as a core of its own in node 0.
    fn read(sysfs: &Path, cpus: impl Iterator<Item = usize>) -> Topology {
        let mut nodes = BTreeMap::<usize, BTreeMap<_, Cpus>>::new();
        for cpu in cpus {
            let directory = sysfs.join(format!("cpu{cpu}"));
            let first_in = |list: &str| -> Option<usize> {
                std::fs::read_to_string(directory.join(list)).ok()?.split([',', '-', '\n']).next()?.parse().ok()
            };
            let mut entries = directory.read_dir().into_iter().flatten().flatten();
            let node = entries.find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok());
            let cache = first_in("cache/index3/shared_cpu_list");
            let core = first_in("topology/thread_siblings_list").unwrap_or(cpu);
            nodes.entry(node.unwrap_or(0)).or_default().entry((cache, core)).or_default().push(cpu);
        }
        Topology(nodes.into_values().map(|cores| cores.into_values().collect()).collect())
    }

    /// Each rank's CPUs, or nothing if ranks are not to be bound.
    pub fn divide(&self, ranks: usize, binding: Binding) -> Result<Option<Vec<Cpus>>> {
        let cores = &self.0;
        let threads: Vec<Vec<Cpus>> =
            cores.iter().map(|node| node.iter().flatten().map(|&cpu| vec![cpu]).collect()).collect();
        let cpus = threads.concat();
        Ok(Some(match binding {
            Binding::None => return Ok(None),
            Binding::Cpus(each) if each * ranks > cpus.len() => {
                let (needed, allowed) = (each * ranks, cpus.len());
                let summary =
                    format!("--cpus-per-rank {each} for {ranks} ranks needs {needed} CPUs, and {allowed} are allowed");
                return Err(tools::error(
                    ErrorCode::BadArgument,
                    summary,
                    Some("ask for fewer, or leave the option out"),
                ));
            }
            Binding::Cpus(each) => deal(&threads, ranks, each),
            Binding::Share if ranks <= count(cores) => deal(cores, ranks, share(cores, ranks)),
            Binding::Share if ranks <= cpus.len() => deal(&threads, ranks, share(&threads, ranks)),
            Binding::Share => (0..ranks).map(|rank| cpus[rank * cpus.len() / ranks].clone()).collect(),
        }))
    }
}

fn count(nodes: &[Vec<Cpus>]) -> usize {
    nodes.iter().map(Vec::len).sum()
}

/// How many shares of `each` units fit without crossing from one node into another.
fn room(nodes: &[Vec<Cpus>], each: usize) -> usize {
    nodes.iter().map(|node| node.len() / each).sum()
}

/// The largest equal share. It stays inside a node, unless there are nodes to spare.
fn share(nodes: &[Vec<Cpus>], ranks: usize) -> usize {
    let most = count(nodes) / ranks;
    (1..=most).rev().find(|&each| ranks < nodes.len() || room(nodes, each) >= ranks).unwrap_or(1)
}

/// Gives each rank `each` neighbouring units, and spreads the ranks evenly over what there is.
fn deal(nodes: &[Vec<Cpus>], ranks: usize, each: usize) -> Vec<Cpus> {
    let whole = [nodes.concat()];
    let nodes = if room(nodes, each) >= ranks { nodes } else { &whole };
    let shares: Vec<Cpus> = nodes.iter().flat_map(|node| node.chunks_exact(each)).map(<[Cpus]>::concat).collect();
    (0..ranks).map(|rank| shares[rank * shares.len() / ranks].clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two nodes of four cores, numbered as many servers do: nodes alternate, and CPU `n + 8` shares a core with `n`.
    fn server(allowed: impl Iterator<Item = usize>) -> Topology {
        let sysfs = tempfile::tempdir().unwrap();
        for cpu in 0..16 {
            let directory = sysfs.path().join(format!("cpu{cpu}"));
            std::fs::create_dir_all(directory.join("topology")).unwrap();
            std::fs::create_dir(directory.join(format!("node{}", cpu % 2))).unwrap();
            let siblings = format!("{},{}\n", cpu % 8, cpu % 8 + 8);
            std::fs::write(directory.join("topology/thread_siblings_list"), siblings).unwrap();
        }
        Topology::read(sysfs.path(), allowed)
    }

    fn shares(ranks: usize, binding: Binding) -> Vec<Cpus> {
        server(0..16).divide(ranks, binding).unwrap().unwrap()
    }

    #[test]
    fn shares_are_whole_cores_of_one_node() {
        assert_eq!(shares(1, Binding::Share)[0].len(), 16);
        assert_eq!(shares(2, Binding::Share), [[0, 8, 2, 10, 4, 12, 6, 14], [1, 9, 3, 11, 5, 13, 7, 15]]);
        assert_eq!(shares(3, Binding::Share), [[0, 8, 2, 10], [4, 12, 6, 14], [1, 9, 3, 11]]);
    }

    #[test]
    fn shares_are_equal_and_disjoint_and_use_every_core_before_splitting_one() {
        for ranks in 2..=16 {
            let shares = shares(ranks, Binding::Share);
            assert!(shares.iter().all(|cpus| cpus.len() == shares[0].len()), "{shares:?}");
            assert!(shares.iter().all(|cpus| cpus.iter().all(|cpu| cpu % 2 == cpus[0] % 2)), "{shares:?}");
            let used: std::collections::BTreeSet<usize> = shares.concat().into_iter().collect();
            assert_eq!(used.len(), ranks * shares[0].len(), "{shares:?}");
            assert!(ranks < 8 || (0..8).all(|core| used.contains(&core) || used.contains(&(core + 8))), "{shares:?}");
        }
    }

    #[test]
    fn only_allowed_cpus_are_used() {
        let shares = server([2, 3, 10, 11].into_iter()).divide(2, Binding::Share).unwrap();
        assert_eq!(shares.unwrap(), [[2, 10], [3, 11]]);
    }

    #[test]
    fn a_number_of_cpus_is_met_exactly_or_refused() {
        assert_eq!(shares(2, Binding::Cpus(2)), [[0, 8], [1, 9]]);
        assert!(shares(3, Binding::Cpus(5)).iter().all(|cpus| cpus.len() == 5));
        assert_eq!(server(0..16).divide(3, Binding::Cpus(6)).unwrap_err().code(), ErrorCode::BadArgument);
    }

    #[test]
    fn without_sysfs_every_cpu_is_a_core() {
        let shares = Topology::read(Path::new("/nonexistent"), 0..4).divide(2, Binding::Share).unwrap();
        assert_eq!(shares.unwrap(), [[0, 1], [2, 3]]);
    }
}
