//! The distributed hash map. Except to tell the race checker of a mistake, it uses only what any program can.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::base::error::Result;
use crate::core::{Function, Job, Value};
use crate::inspect::Site;

/// The most keys in one call of a lookup.
const KEYS_A_CALL: usize = 4096;

/// A hash map whose entries are spread over all ranks by their keys. Any number of threads may share it.
///
/// Changes travel in batches, and are all in place after [`Job::quiesce`]. A handler may make them too. One thread's
/// changes to a key take effect in order, unless the owner has several handler threads, or the job
/// forwards its batches and an entry is too large for one. The owner's polls apply changes and answer lookups.
///
/// ```
/// let job = farside::init()?;
/// let counts = farside::GlobalMap::new(&job, |total: &mut usize, more| *total += more)?;
/// "to be or not to be".split(' ').try_for_each(|word| counts.update(word.to_owned(), 1))?;
/// job.quiesce()?;
/// assert_eq!(counts.get_many(&["be".into(), "bee".into()])?, [Some(2 * job.size()), None]);
/// counts.free()?;
/// # job.finalize()?;
/// # Ok::<(), farside::Error>(())
/// ```
pub struct GlobalMap<'job, K, V> {
    job: &'job Job,
    entries: Arc<Mutex<HashMap<K, V>>>,
    change: Function<Change<K, V>>,
    look_up: Function<Vec<K>, Vec<Option<V>>>,
}

#[derive(Serialize, Deserialize)]
enum Change<K, V> {
    Insert(K, V),
    Update(K, V),
    Remove(K),
}

impl<'job, K: Value + Hash + Eq + Clone + Send, V: Value + Clone + Send> GlobalMap<'job, K, V> {
    /// Collective: makes an empty map. [`update`](GlobalMap::update) gives `combine` a key's value and the new one.
    #[track_caller]
    pub fn new(job: &'job Job, mut combine: impl FnMut(&mut V, V) + Send + 'static) -> Result<Self> {
        let entries: Arc<Mutex<HashMap<K, V>>> = Arc::default();
        let (changed, read) = (entries.clone(), entries.clone());
        let change = job.function(move |_, change| {
            let mut entries = changed.lock();
            match change {
                Change::Insert(key, value) => drop(entries.insert(key, value)),
                Change::Update(key, value) => match entries.get_mut(&key) {
                    Some(old) => combine(old, value),
                    None => drop(entries.insert(key, value)),
                },
                Change::Remove(key) => drop(entries.remove(&key)),
            }
            Ok(())
        })?;
        let look_up = job.function(move |_, keys: Vec<K>| {
            let entries = read.lock();
            Ok(keys.iter().map(|key| entries.get(key).cloned()).collect())
        })?;
        Ok(GlobalMap { job, entries, change, look_up })
    }

    /// The rank that holds `key`.
    pub fn owner(&self, key: &K) -> usize {
        (foldhash::quality::FixedState::default().hash_one(key) % self.job.size() as u64) as usize
    }

    /// One-sided: gives `key` this value.
    #[track_caller]
    pub fn insert(&self, key: K, value: V) -> Result<()> {
        self.change.push(self.owner(&key), &Change::Insert(key, value))
    }

    /// One-sided: combines `value` into the one that `key` has, or inserts it.
    #[track_caller]
    pub fn update(&self, key: K, value: V) -> Result<()> {
        self.change.push(self.owner(&key), &Change::Update(key, value))
    }

    /// One-sided: removes `key`, if it is there.
    #[track_caller]
    pub fn remove(&self, key: K) -> Result<()> {
        self.change.push(self.owner(&key), &Change::Remove(key))
    }

    /// One-sided: the value of `key`.
    #[track_caller]
    pub fn get(&self, key: &K) -> Result<Option<V>> {
        Ok(self.get_many(std::slice::from_ref(key))?.pop().flatten())
    }

    /// One-sided: the value of each key, in few calls to each owner.
    #[track_caller]
    pub fn get_many(&self, keys: &[K]) -> Result<Vec<Option<V>>> {
        let mut by_owner = BTreeMap::<usize, Vec<usize>>::new();
        keys.iter().enumerate().for_each(|(position, key)| by_owner.entry(self.owner(key)).or_default().push(position));
        let mut calls = Vec::new();
        for (&owner, positions) in &by_owner {
            for positions in positions.chunks(KEYS_A_CALL) {
                let keys = positions.iter().map(|&position| keys[position].clone()).collect();
                calls.push((positions, self.look_up.start_call(owner, &keys)?));
            }
        }
        let mut values = vec![None; keys.len()];
        for (positions, call) in calls {
            positions.iter().zip(call.wait()?).for_each(|(&position, value)| values[position] = value);
        }
        Ok(values)
    }

    /// One-sided: runs `work` on the entries that this rank holds. No handler runs on this thread meanwhile.
    #[track_caller]
    pub fn with_local<R>(&self, work: impl FnOnce(&HashMap<K, V>) -> R) -> R {
        if let Some((checking, items @ 1..)) =
            self.job.checking().map(|checking| (checking, self.change.unsent_items()))
        {
            checking.note_read_with_unsent(items, Site::of_caller());
        }
        let _deferred = self.job.defer_handlers();
        work(&self.entries.lock())
    }

    /// Collective: waits as [`Job::quiesce`] does, and frees the entries. A map that is only dropped keeps them until the
    /// job ends, since other ranks may still ask for them.
    #[track_caller]
    pub fn free(self) -> Result<()> {
        self.job.quiesce().map(|()| *self.entries.lock() = HashMap::new())
    }
}
