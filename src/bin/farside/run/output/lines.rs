//! Merges many byte streams into one, a whole line at a time, in bounded memory.
//!
//! The start of a line is normally held until its end arrives. A line that is too long for that, or a prompt that
//! someone should see, is written as it comes, and its source *has the floor* until the line ends. Other sources are
//! still read meanwhile, into the [`Backlog`], because the rank with the floor may be waiting for theirs.

use std::collections::VecDeque;
use std::io::{self, Write};

use super::backlog::{Backlog, Piece};

/// The longest start of a line that is held, and the most that one call may bring.
pub const HOLD: usize = 64 << 10;
/// What Rust's `main` prints before the error that it returns.
const ERROR_PREFIX: &[u8] = b"Error: ";

/// Says whether a text is, or with `false` begins, an error of this source that the job has already printed.
pub type EchoTest = Box<dyn Fn(&[u8], bool) -> bool + Send>;

pub struct Lines<W> {
    sink: W,
    sources: Vec<Source>,
    floor: Option<usize>,
    /// The sources with something queued, longest waiting first. It is empty unless a source has the floor.
    waiting: VecDeque<usize>,
    backlog: Backlog,
    /// The sink's last line has no newline, and gets one only if more follows.
    ragged: bool,
}

struct Source {
    label: String,
    is_echo: Option<EchoTest>,
    /// The start of a line.
    held: Vec<u8>,
    /// What came while another source had the floor. `None` is the end of the stream.
    queued: VecDeque<Option<Piece>>,
}

impl<W: Write> Lines<W> {
    pub fn new(sink: W) -> Lines<W> {
        Lines {
            sink,
            sources: vec![],
            floor: None,
            waiting: VecDeque::new(),
            backlog: Backlog::default(),
            ragged: false,
        }
    }

    /// Adds a source, and returns its number. They count up from 0.
    pub fn add(&mut self, label: String, is_echo: Option<EchoTest>) -> usize {
        self.sources.push(Source { label, is_echo, held: vec![], queued: VecDeque::new() });
        self.sources.len() - 1
    }

    /// Takes a source's next bytes. No bytes are its end.
    pub fn push(&mut self, source: usize, bytes: &[u8]) -> io::Result<()> {
        while self.floor.is_some_and(|floor| floor != source) {
            let piece = if bytes.is_empty() { Some(None) } else { self.backlog.store(bytes).map(Some) };
            let Some(piece) = piece else {
                // With no room left, a split line is better than lost output or a deadlock.
                self.interrupt()?;
                continue;
            };
            if self.sources[source].queued.is_empty() {
                self.waiting.push_back(source);
            }
            self.sources[source].queued.push_back(piece);
            return Ok(());
        }
        self.pass(source, bytes)?;
        self.serve_waiting()
    }

    /// The source that is in the middle of writing a line.
    pub fn floor(&self) -> Option<usize> {
        self.floor
    }

    /// Whether any output waits for the floor.
    pub fn is_contended(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Whether [`show`](Lines::show) has something to write for this source.
    pub fn holds(&self, source: usize) -> bool {
        let Source { held, is_echo, .. } = &self.sources[source];
        !(held.is_empty() || is_echo.is_some() && held.starts_with(ERROR_PREFIX))
    }

    /// Writes the start of this source's line now, if the floor is free.
    pub fn show(&mut self, source: usize) -> io::Result<()> {
        if self.floor.is_none() && self.holds(source) { self.take_floor(source) } else { Ok(()) }
    }

    /// Takes the floor away. The rest of its line becomes a line of its own.
    pub fn interrupt(&mut self) -> io::Result<()> {
        self.ragged |= self.floor.take().is_some();
        self.serve_waiting()
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }

    fn serve_waiting(&mut self) -> io::Result<()> {
        while self.floor.is_none()
            && let Some(source) = self.waiting.pop_front()
        {
            while let Some(piece) = self.sources[source].queued.pop_front() {
                let bytes = piece.map(|piece| self.backlog.take(piece)).transpose()?;
                self.pass(source, &bytes.unwrap_or_default())?;
            }
        }
        Ok(())
    }

    /// Like `push`, when no other source has the floor.
    fn pass(&mut self, source: usize, bytes: &[u8]) -> io::Result<()> {
        if bytes.is_empty() {
            return self.end(source);
        }
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            let complete = part.ends_with(b"\n");
            if self.floor.is_some() {
                self.sink.write_all(part)?;
            } else {
                let state = &mut self.sources[source];
                state.held.extend_from_slice(part);
                if complete && state.holds_echo() {
                    state.held.clear();
                } else if complete || state.held.len() > HOLD {
                    self.take_floor(source)?;
                }
            }
            if complete {
                self.floor = None;
            }
        }
        Ok(())
    }

    fn end(&mut self, source: usize) -> io::Result<()> {
        if !self.sources[source].held.is_empty() && !self.sources[source].holds_echo() {
            self.take_floor(source)?;
        }
        self.sources[source].held = vec![];
        self.ragged |= self.floor.take().is_some();
        Ok(())
    }

    fn take_floor(&mut self, source: usize) -> io::Result<()> {
        if std::mem::take(&mut self.ragged) {
            self.sink.write_all(b"\n")?;
        }
        self.floor = Some(source);
        let Source { label, held, .. } = &mut self.sources[source];
        self.sink.write_all(label.as_bytes())?;
        self.sink.write_all(held)?;
        held.clear();
        Ok(())
    }
}

impl Source {
    /// A rank that is killed as it prints its error leaves only the start of that line.
    fn holds_echo(&self) -> bool {
        let (Some(is_echo), Some(text)) = (&self.is_echo, self.held.strip_prefix(ERROR_PREFIX)) else { return false };
        text.strip_suffix(b"\n").map_or_else(|| is_echo(text, false), |text| is_echo(text, true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_interleaving_of_pieces_gives_each_source_its_lines_back() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut lines = Lines::new(vec![]);
            let texts = ["a", "b", "c", "d"].map(|letter| {
                lines.add(format!("{letter}:"), None);
                let length = |_| random.choice([0, 1, 80, HOLD - 1, HOLD, HOLD + 1, 3 * HOLD]).unwrap();
                (0..12).map(length).map(|length| letter.repeat(length) + "\n").collect::<String>() + letter
            });
            let mut unsent: Vec<(usize, &[u8])> = texts.iter().map(String::as_bytes).enumerate().collect();
            while !unsent.is_empty() {
                let index = random.usize(..unsent.len());
                let (source, rest) = &mut unsent[index];
                let (source, piece) = (*source, rest.split_off(..random.usize(1..=HOLD).min(rest.len())).unwrap());
                lines.push(source, piece).unwrap();
                if piece.is_empty() {
                    unsent.remove(index);
                } else if random.u8(..8) == 0 {
                    lines.show(source).unwrap();
                }
            }
            let merged = String::from_utf8(lines.sink).unwrap();
            assert_eq!(merged.lines().count(), 4 * 13, "seed {seed}");
            for (text, label) in texts.iter().zip(["a:", "b:", "c:", "d:"]) {
                assert!(merged.lines().filter_map(|line| line.strip_prefix(label)).eq(text.lines()), "seed {seed}");
            }
        }
    }

    #[test]
    fn only_an_error_that_the_job_has_printed_is_dropped() {
        let mut lines = Lines::new(vec![]);
        lines
            .add(String::new(), Some(Box::new(|text, whole| text == b"KNOWN" || !whole && b"KNOWN".starts_with(text))));
        for piece in ["Error: KN", "OWN\nError: other\nsaw Error: KNOWN\nError: KN", ""] {
            lines.push(0, piece.as_bytes()).unwrap();
        }
        assert_eq!(lines.sink, b"Error: other\nsaw Error: KNOWN\n");
    }
}
