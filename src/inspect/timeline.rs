//! The file that `FARSIDE_TRACE` writes: JSON in the Trace Event Format, with one process for each rank.

use std::io::{self, Write};

use super::recorder::{Event, Record};

/// No event's text is shorter, so a rank need keep no more events than its share has room for at this length.
pub(super) const SHORTEST_EVENT: usize = 64;
const HEAD: &str = "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n";
const TAIL: &str = "{\"name\":\"farside\",\"ph\":\"M\",\"pid\":0}]}\n";

/// Writes at most `limit` bytes, and returns how many events were left out.
pub(super) fn write(file: &mut impl Write, records: &[Record], limit: usize) -> io::Result<u64> {
    let share = (limit - HEAD.len() - TAIL.len()) / records.len().max(1);
    let origin = records.iter().map(|record| record.opened).min();
    let mut dropped = 0;
    file.write_all(HEAD.as_bytes())?;
    for record in records {
        let offset = origin.and_then(|origin| record.opened.duration_since(origin).ok()).unwrap_or_default();
        let texts: Vec<String> = record.texts.iter().map(|text| quote(text)).collect();
        let name = quote(&format!("rank {} on {}", record.rank, record.host));
        let heading = format!(
            "{{\"name\":\"process_name\",\"ph\":\"M\",\"pid\":{},\"args\":{{\"name\":{name}}}}},\n",
            record.rank + 1
        );
        let events =
            record.events.iter().rev().map(|event| spell(event, record.rank, offset.as_nanos() as u64, &texts));
        let mut room = share;
        let fits = |line: &String| room.checked_sub(line.len()).map(|left| room = left).is_some();
        let lines: Vec<String> = std::iter::once(heading).chain(events).take_while(fits).collect();
        dropped += record.dropped + (record.events.len() - lines.len().saturating_sub(1)) as u64;
        lines.iter().rev().try_for_each(|line| file.write_all(line.as_bytes()))?;
    }
    file.write_all(TAIL.as_bytes())?;
    file.flush().map(|()| dropped)
}

/// Viewers keep process 0 for the kernel, so a rank's is its number plus 1.
fn spell(event: &Event<usize, Option<usize>>, rank: usize, offset: u64, texts: &[String]) -> String {
    let microseconds = |nanoseconds: u64| format!("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000);
    let phase = match event.length {
        Some(length) => format!("\"X\",\"dur\":{}", microseconds(length)),
        None => "\"i\"".into(),
    };
    let arguments = [
        event.peer.map(|peer| format!("\"peer\":{peer}")),
        (event.bytes > 0).then(|| format!("\"bytes\":{}", event.bytes)),
        event.site.map(|site| format!("\"at\":{}", texts[site])),
    ];
    format!(
        "{{\"name\":{},\"ph\":{phase},\"ts\":{},\"pid\":{},\"tid\":{},\"args\":{{{}}}}},\n",
        texts[event.label],
        microseconds(offset + event.start),
        rank + 1,
        event.thread,
        arguments.into_iter().flatten().collect::<Vec<_>>().join(",")
    )
}

fn quote(text: &str) -> String {
    let escape = |letter: char| match letter {
        '"' | '\\' | ..' ' => format!("\\u{:04x}", letter as u32),
        _ => letter.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
