//! The distributed hash map.

use std::collections::HashMap;

use farside::GlobalMap;
use farside::ops::Sum;

use crate::*;

#[test]
fn changes_from_threads_and_handlers_are_all_in_place_after_quiesce() {
    everywhere(3, |job| {
        let map = GlobalMap::new(job, |all: &mut Vec<usize>, more| all.extend(more))?;
        let (key, own) = (|number: usize| format!("key {number}"), |name: &str| format!("{name} {}", job.rank()));
        std::thread::scope(|scope| {
            for thread in 0..2 {
                let map = &map;
                scope.spawn(move || (0..5000).for_each(|number| map.update(key(number), vec![thread]).unwrap()));
            }
        });
        map.insert(own("replaced"), vec![1]).and_then(|()| map.insert(own("replaced"), vec![2]))?;
        map.insert(own("removed"), vec![1]).and_then(|()| map.remove(own("removed")))?;
        map.insert(own("large"), vec![1 << 40; 50_000])?;
        job.with_functions(|scope| {
            scope.function(|_, name: String| map.insert(name, vec![3]))?.send(next(job), &own("handled"))
        })?;

        let values = map.get_many(&Vec::from_iter((0..10_000).map(key)))?;
        let counts = values.iter().map(|value| value.as_ref().map(|all| (all.len(), all.iter().sum::<usize>())));
        assert!(counts.eq((0..10_000).map(|number| (number < 5000).then_some((6, 3)))));
        assert_eq!(map.get_many(&["replaced", "removed", "handled"].map(own))?, [Some(vec![2]), None, Some(vec![3])]);
        assert!(map.get(&own("large"))? == Some(vec![1 << 40; 50_000]));
        assert!(map.with_local(|mine| mine.len() > 1500 && mine.keys().all(|key| map.owner(key) == job.rank())));
        assert_eq!(job.world().all_reduce_one(map.with_local(HashMap::len), Sum)?, 5009);
        map.free()
    });
}
