//! Counts words in a distributed hash map: `wordcount [FILE]`. Without a file it makes up a text.

use std::collections::HashMap;

use farside::GlobalMap;
use farside::ops::Sum;

/// Some words are common and most are rare, as in a language.
fn made_up_text() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let mut word = move || format!("w{:x} ", 20_000_f64.powf(random.f64()) as u32);
    (0..2000).map(|_| (0..100).map(|_| word()).collect::<String>() + "\n").collect()
}

fn count<'a>(lines: impl Iterator<Item = &'a str>) -> HashMap<&'a str, u64> {
    let mut counts = HashMap::new();
    lines.flat_map(str::split_whitespace).for_each(|word| *counts.entry(word).or_default() += 1);
    counts
}

fn main() -> farside::Result<()> {
    farside::start_ranks(4)?;
    let job = farside::init()?;
    let text = match std::env::args_os().nth(1) {
        Some(path) => String::from_utf8_lossy(&std::fs::read(path).map_err(farside::Error::other)?).into_owned(),
        None => made_up_text(),
    };
    let text = text.trim_start_matches('\u{feff}');

    // Each rank counts its share of the lines, and adds its counts to those at each word's owner.
    let totals = GlobalMap::new(&job, |total: &mut u64, more| *total += more)?;
    for (word, count) in count(text.lines().skip(job.rank()).step_by(job.size())) {
        totals.update(word.to_owned(), count)?;
    }
    job.quiesce()?;

    let commonest = totals.with_local(|mine| mine.iter().map(|(word, &count)| (count, word.clone())).max());
    let commonest = job.world().all_reduce_values(commonest, Option::max)?;
    let distinct = job.world().all_reduce_one(totals.with_local(HashMap::len), Sum)?;

    if job.rank() == 0 {
        let (words, counts): (Vec<String>, Vec<Option<u64>>) =
            count(text.lines()).into_iter().map(|(word, count)| (word.to_owned(), Some(count))).unzip();
        assert!(totals.get_many(&words)? == counts && distinct == words.len());
        let (times, word) = commonest.unwrap_or_default();
        println!("{distinct} distinct words; the commonest is {word:?}, {times} times");
    }
    totals.free()?;
    job.finalize()
}
