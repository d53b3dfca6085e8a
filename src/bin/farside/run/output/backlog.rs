//! Stores output that has to wait while another rank is in the middle of a line: a little in memory, the rest in a
//! file with no name.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

const MEMORY_LIMIT: usize = 4 << 20;
const FILE_LIMIT: u64 = 1 << 30;
/// The least that a piece counts for, so that the limits also bound the number of pieces.
const LEAST_COST: usize = 1 << 10;

#[derive(Default)]
pub struct Backlog {
    in_memory: usize,
    file: Option<File>,
    file_end: u64,
    pieces_in_file: usize,
}

pub enum Piece {
    Memory(Vec<u8>),
    File { offset: u64, length: usize },
}

impl Backlog {
    /// Stores `bytes`, unless there is no more room.
    pub fn store(&mut self, bytes: &[u8]) -> Option<Piece> {
        let cost = bytes.len().max(LEAST_COST);
        if self.in_memory + cost <= MEMORY_LIMIT {
            self.in_memory += cost;
            return Some(Piece::Memory(bytes.to_vec()));
        }
        if self.file.is_none() {
            let mut options = File::options();
            options.read(true).write(true).mode(0o600).custom_flags(libc::O_TMPFILE);
            self.file = options.open(std::env::temp_dir()).or_else(|_| options.open("/var/tmp")).ok();
        }
        let offset = self.file_end;
        self.file.as_ref().filter(|_| offset < FILE_LIMIT)?.write_all_at(bytes, offset).ok()?;
        self.file_end += cost as u64;
        self.pieces_in_file += 1;
        Some(Piece::File { offset, length: bytes.len() })
    }

    pub fn take(&mut self, piece: Piece) -> io::Result<Vec<u8>> {
        match piece {
            Piece::Memory(bytes) => {
                self.in_memory -= bytes.len().max(LEAST_COST);
                Ok(bytes)
            }
            Piece::File { offset, length } => {
                let mut bytes = vec![0; length];
                self.file.as_ref().expect("the file lives as long as its pieces").read_exact_at(&mut bytes, offset)?;
                self.pieces_in_file -= 1;
                if self.pieces_in_file == 0 {
                    (self.file, self.file_end) = (None, 0);
                }
                Ok(bytes)
            }
        }
    }
}
