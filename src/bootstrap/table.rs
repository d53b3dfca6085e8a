//! The outcome of an all-gather: a value for each rank, stored once for all the ranks that gave the same.
//!
//! A table is one block of bytes. It is never taken apart on its way down the tree, a host's ranks share one copy, and
//! each decodes only the values that it asks for.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::base::memory::{self, Mapping};

const WORD: usize = size_of::<u32>();
/// A host's room for tables, for each rank of the job. Only what is written takes memory.
const ROOM_PER_RANK: usize = 1024;

/// The values of some ranks on their way up the tree, each with the ranks that gave it. Empty values are left out, so a
/// step that needs only a verdict sends nothing for any rank.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Values(BTreeMap<Vec<u8>, Vec<u32>>);

impl Values {
    pub fn insert(&mut self, rank: usize, value: Vec<u8>) {
        if !value.is_empty() {
            self.0.entry(value).or_default().push(rank as u32);
        }
    }

    pub fn merge(&mut self, other: Values) {
        other.0.into_iter().for_each(|(value, ranks)| self.0.entry(value).or_default().extend(ranks));
    }

    pub fn into_table(self, size: usize) -> Table {
        let mut by_rank = vec![self.0.len(); size];
        for (key, ranks) in self.0.values().enumerate() {
            ranks.iter().for_each(|&rank| by_rank[rank as usize] = key);
        }
        let values: Vec<&[u8]> = self.0.keys().map(Vec::as_slice).chain([&[][..]]).collect();
        // Values are numbered in the order of their lowest ranks.
        let (mut numbers, mut ordered) = (vec![None; values.len()], Vec::new());
        for key in &mut by_rank {
            *key = *numbers[*key].get_or_insert_with(|| {
                ordered.push(values[*key]);
                ordered.len() - 1
            });
        }
        let width = number_width(size, ordered.len());
        let mut bytes = [size, ordered.len()].map(|word| (word as u32).to_le_bytes()).concat();
        bytes.extend(by_rank.iter().flat_map(|&number| (number as u32).to_le_bytes().into_iter().take(width)));
        let mut end = 0;
        for value in &ordered {
            end += value.len() as u32;
            bytes.extend(end.to_le_bytes());
        }
        bytes.extend(ordered.concat());
        Table::Own(bytes.into())
    }
}

/// It holds the number of ranks and of distinct values, each rank's value's number, where each value ends, and the values.
#[derive(Clone)]
pub(crate) enum Table {
    Own(Arc<[u8]>),
    Shared(Arc<Mapping>, Range<usize>),
}

impl Table {
    pub(super) fn from_values<T: Serialize>(by_rank: impl ExactSizeIterator<Item = T>) -> Table {
        let (mut values, size) = (Values::default(), by_rank.len());
        by_rank.enumerate().for_each(|(rank, value)| values.insert(rank, crate::base::framing::to_bytes(&value)));
        values.into_table(size)
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Table::Own(bytes) => bytes,
            // SAFETY: `TableStore` has checked the range. Its leader wrote those bytes before it named them to any rank,
            // and never writes them again.
            Table::Shared(memory, range) => unsafe { std::slice::from_raw_parts(memory.at(range.start), range.len()) },
        }
    }

    /// The little-endian number of `width` bytes at `offset`.
    fn number_at(&self, offset: usize, width: usize) -> usize {
        self.bytes()[offset..offset + width].iter().rfold(0, |number, &byte| number << 8 | usize::from(byte))
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.number_at(0, WORD)
    }

    /// The number of distinct values.
    pub fn count(&self) -> usize {
        self.number_at(WORD, WORD)
    }

    /// Equal for the ranks that gave the same value. Values are numbered from 0, in the order of their lowest ranks.
    pub fn number_of(&self, rank: usize) -> usize {
        let (size, count) = (self.size(), self.count());
        let width = number_width(size, count);
        if count == size { rank } else { self.number_at(2 * WORD + rank * width, width) }
    }

    /// The value with this number, unless it is not a `T`.
    pub fn value<'a, T: Deserialize<'a>>(&'a self, number: usize) -> Option<T> {
        let (size, count) = (self.size(), self.count());
        let ends = 2 * WORD + size * number_width(size, count);
        let end_of = |number: usize| self.number_at(ends + number * WORD, WORD);
        let values = &self.bytes()[ends + count * WORD..];
        postcard::from_bytes(&values[number.checked_sub(1).map_or(0, end_of)..end_of(number)]).ok()
    }

    pub fn get<'a, T: Deserialize<'a>>(&'a self, rank: usize) -> Option<T> {
        self.value(self.number_of(rank))
    }
}

/// The bytes in a value's number. None are needed if all ranks have the same value, or each has its own.
fn number_width(size: usize, count: usize) -> usize {
    if count == size { 0 } else { count.next_power_of_two().ilog2().div_ceil(8) as usize }
}

impl Serialize for Table {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.bytes())
    }
}

impl<'de> Deserialize<'de> for Table {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Table, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Table::Own(bytes.into()))
    }
}

/// The memory in which a leader leaves tables for its host's other ranks. A rank that cannot have it is sent the bytes.
pub(super) struct TableStore {
    memory: Arc<Mapping>,
    length: usize,
    /// On the leader: how much it has written.
    used: usize,
}

impl TableStore {
    /// For a leader: the store of a job of `size` ranks, and the file to pass to the others.
    pub fn create(size: usize) -> Option<(TableStore, OwnedFd)> {
        // A file in `/dev/shm` would take room from segments, and a write to it can raise SIGBUS.
        let has_memfd = memory::room_without_memfd().is_none();
        let file = has_memfd.then(|| memory::create("farside-tables", room_for(size)).ok())??;
        Some((TableStore::map(&file, size)?, file))
    }

    pub fn map(file: &OwnedFd, size: usize) -> Option<TableStore> {
        let length = room_for(size);
        Some(TableStore { memory: Arc::new(Mapping::new(file, length).ok()?), length, used: 0 })
    }

    /// For the leader: copies a table here, if there is room.
    pub fn put(&mut self, table: &Table) -> Option<Range<usize>> {
        let bytes = table.bytes();
        let range = Some(self.used..self.used + bytes.len()).filter(|range| range.end <= self.length)?;
        // SAFETY: the range is inside the mapping, and no rank has been told of it yet.
        unsafe { self.memory.at(range.start).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        self.used = range.end;
        Some(range)
    }

    /// The table that the leader has put at `range`.
    pub fn at(&self, range: Range<usize>) -> Table {
        assert!(range.start <= range.end && range.end <= self.length, "a table lies outside the store");
        Table::Shared(self.memory.clone(), range)
    }

    /// The same memory, as another rank would map it.
    #[cfg(test)]
    pub fn share(&self) -> TableStore {
        TableStore { memory: self.memory.clone(), ..*self }
    }
}

fn room_for(size: usize) -> usize {
    memory::whole_pages(size * ROOM_PER_RANK)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rank_finds_its_value_however_many_are_distinct() {
        for (size, count) in [(1, 1), (600, 1), (600, 2), (600, 256), (600, 257), (600, 600), (70_000, 66_000)] {
            let value = |rank: usize| count - rank % count;
            let table = Table::from_values((0..size).map(value));
            assert_eq!((table.size(), table.count()), (size, count));
            assert!(
                (0..size).all(|rank| table.get(rank) == Some(value(rank)) && table.number_of(rank) == rank % count)
            );
        }
    }

    #[test]
    fn a_table_of_equal_values_does_not_grow_with_the_job() {
        assert_eq!(Table::from_values((0..16_384).map(|_| 7_u8)).bytes().len(), 3 * WORD + 1);
        assert_eq!(Values::default().into_table(16_384).get(16_383), Some(()));
    }

    #[test]
    fn a_store_gives_another_mapping_the_table_and_refuses_one_that_does_not_fit() {
        let (mut store, file) = TableStore::create(2).unwrap();
        let table = Table::from_values(["x".repeat(room_for(2) / 2), "y".into()].iter());
        let range = store.put(&table).unwrap();
        assert_eq!(TableStore::map(&file, 2).unwrap().at(range).get(1), Some("y"));
        assert_eq!(store.put(&table), None);
    }
}
