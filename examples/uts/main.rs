//! Unbalanced tree search with work stealing: `uts`. Nearly all of the tree lies under a few of the root's children.

mod search;

use farside::ops::Sum;

fn main() -> farside::Result<()> {
    farside::start_ranks(4)?;
    let job = farside::init()?;
    let roots = search::roots(300);
    let nodes = job.world().all_reduce_one(search::count_together(&job, &roots)?, Sum)?;
    if job.rank() == 0 {
        assert_eq!(nodes, roots.iter().copied().map(search::count_alone).sum());
        println!("the tree has {nodes} nodes");
    }
    job.finalize()
}
