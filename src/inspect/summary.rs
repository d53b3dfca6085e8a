//! The text that `FARSIDE_STATS` prints, from the records of all ranks.

use std::collections::BTreeMap;
use std::time::Duration;

use bytesize::ByteSize;

use super::kind::Kind;
use super::recorder::{BUSIEST, Record, Sum, add};

/// `records` are not empty.
pub(super) fn render(records: &[&Record], size: usize) -> String {
    let longest = records.iter().map(|record| record.lasted).max().unwrap_or_default();
    let ranks = if records.len() == size { size.to_string() } else { format!("{} of {size}", records.len()) };
    let noun = if size == 1 { "rank" } else { "ranks" };
    let mut lines = vec![format!("farside: statistics of {ranks} {noun} over {longest:.3?}")];
    let mut section = |heading: [&str; 4], rows: Vec<[String; 4]>| {
        let spell = |indent: &str, [name, count, amount, remark]: [String; 4]| {
            format!("  {:<26}{count:>14}{amount:>14}  {remark}", format!("{indent}{name}")).trim_end().to_owned()
        };
        lines.extend((!rows.is_empty()).then(|| spell("", heading.map(String::from))));
        lines.extend(rows.into_iter().map(|row| spell("  ", row)));
    };
    let traffic = |(name, (count, bytes)): (String, Sum)| {
        (count > 0).then(|| [name, count.to_string(), ByteSize(bytes).to_string(), String::new()])
    };

    // Each attach and finalize is several barriers, and every job has both.
    let kinds = Kind::ALL.iter().filter(|kind| !matches!(kind, Kind::Attach | Kind::Finalize));
    let kinds = kinds.map(|&kind| (kind.name().into(), total(records, |record| record.kinds.get(kind as usize))));
    section(["operations", "count", "bytes", ""], kinds.filter_map(traffic).collect());

    let paths = records[0].paths.iter().enumerate();
    let paths = paths.map(|(index, (name, _))| (name.clone(), total(records, |it| Some(&it.paths.get(index)?.1))));
    section(["paths", "count", "bytes", ""], paths.filter_map(traffic).collect());

    section(["waits", "count", "time", "most on"], waits(records));

    let mut counters: BTreeMap<&str, u64> = BTreeMap::new();
    for (name, count) in records.iter().flat_map(|record| &record.counters) {
        *counters.entry(name).or_default() += count;
    }
    let counters = counters.into_iter().filter(|&(name, count)| count > 0 || name.ends_with("retransmits"));
    let counters = counters.map(|(name, count)| [name.into(), count.to_string(), String::new(), String::new()]);
    section(["events", "count", "", ""], counters.collect());

    let pairs = records.iter().flat_map(|record| record.busiest.iter().map(|&(peer, sum)| (record.rank, peer, sum)));
    let mut pairs: Vec<_> = pairs.collect();
    pairs.sort_by_key(|&(rank, peer, (count, bytes))| (std::cmp::Reverse((bytes, count)), rank, peer));
    let pairs = pairs.into_iter().take(BUSIEST).map(|(rank, peer, sum)| (format!("rank {rank} to rank {peer}"), sum));
    section(["busiest pairs", "count", "bytes", ""], pairs.filter_map(traffic).collect());
    lines.join("\n")
}

fn total(records: &[&Record], part: impl Fn(&Record) -> Option<&Sum>) -> Sum {
    let mut sum = (0, 0);
    records.iter().filter_map(|record| part(record)).for_each(|&part| add(&mut sum, part));
    sum
}

/// Longest first, each with the rank that waited most.
fn waits(records: &[&Record]) -> Vec<[String; 4]> {
    let mut waits: BTreeMap<&str, (Sum, (u64, usize))> = BTreeMap::new();
    for record in records {
        for (name, sum) in &record.waits {
            let (total, most) = waits.entry(name).or_default();
            add(total, *sum);
            *most = (*most).max((sum.1, record.rank));
        }
    }
    let mut waits: Vec<_> = waits.into_iter().collect();
    waits.sort_by_key(|&(_, ((_, time), _))| std::cmp::Reverse(time));
    let time = |nanoseconds| format!("{:.3} s", Duration::from_nanos(nanoseconds).as_secs_f64());
    let row = |(name, ((count, total), (most, rank))): (&str, (Sum, _))| {
        [name.into(), count.to_string(), time(total), format!("rank {rank}, {}", time(most))]
    };
    waits.into_iter().map(row).collect()
}
