//! Counts the runs of K bases in a FASTA file, in a hash table spread over all ranks:
//! `farside run -n 4 kmers examples/sample.fasta`.

use std::collections::HashMap;
use std::error::Error;
use std::sync::{Arc, Mutex};

use farside::ops::{Max, Sum};
use needletail::parser::FastaReader;
use needletail::{FastxReader, Sequence};

const K: usize = 21;

/// Each record's bases, without its heading, line breaks and spaces.
fn read_records(path: &str) -> Result<Vec<Vec<u8>>, Box<dyn Error>> {
    let mut bytes = std::fs::read(path)?;
    // The reader ends a line only at a line feed.
    bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii_start();
    let (mut reader, mut records) = (FastaReader::new(text), Vec::new());
    while let Some(record) = reader.next().transpose()? {
        let is_stray = |byte: &&u8| !byte.is_ascii_alphabetic() && !b" \t\n-.*".contains(byte);
        if let Some(stray) = record.raw_seq().iter().find(is_stray) {
            Err(format!("record {} has '{}' among its bases", records.len() + 1, stray.escape_ascii()))?;
        }
        records.push(record.normalize(false).into_owned());
    }
    Ok(records)
}

/// Two bits for each base. `None` if one is unknown.
fn pack(bases: &[u8]) -> Option<u64> {
    let code = |base: &u8| b"ACGT".iter().position(|known| known == base);
    bases.iter().try_fold(0, |packed, base| Some(packed << 2 | code(base)? as u64))
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).ok_or("give a FASTA file, such as examples/sample.fasta")?;
    let records = read_records(&path).map_err(|cause| format!("cannot read {path} as FASTA: {cause}"))?;
    let windows = || records.iter().flat_map(|record| record.windows(K));
    windows().find_map(pack).ok_or(format!("no record of {path} has {K} of the bases A, C, G and T in a row"))?;

    let job = farside::init()?;
    let world = job.world();
    let owner = |kmer: u64| (kmer.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % job.size();
    let table = Arc::new(Mutex::new(HashMap::<u64, u64>::new()));
    let (for_insert, for_lookup) = (table.clone(), table.clone());
    let insert = job.aggregator(move |_, kmers: &[u64]| {
        let mut table = for_insert.lock().unwrap();
        kmers.iter().for_each(|&kmer| *table.entry(kmer).or_default() += 1);
        Ok(())
    })?;
    let lookup = job.register_function(move |_, kmer: u64| Ok(*for_lookup.lock().unwrap().get(&kmer).unwrap_or(&0)))?;

    let mine = || windows().skip(job.rank()).step_by(job.size()).filter_map(pack);
    mine().try_for_each(|kmer| insert.push(owner(kmer), kmer))?;
    drop(insert);
    job.quiesce()?;

    // Handlers take the lock, so it must not be held in a call that runs them.
    let counts: Vec<u64> = table.lock().unwrap().values().copied().collect();
    let total = world.all_reduce_one(counts.iter().sum::<u64>(), Sum)?;
    let distinct = world.all_reduce_one(counts.len() as u64, Sum)?;
    let most = world.all_reduce_one(counts.into_iter().max().unwrap_or(0), Max)?;

    assert_eq!(total, world.all_reduce_one(mine().count() as u64, Sum)?);
    for kmer in mine().step_by(25).take(4) {
        assert_eq!(lookup.call(owner(kmer), kmer)?, windows().filter(|bases| pack(bases) == Some(kmer)).count() as u64);
    }
    if job.rank() == 0 {
        println!("{total} {K}-mers, {distinct} distinct, the commonest {most} times");
    }
    Ok(job.finalize()?)
}
