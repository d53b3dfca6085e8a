//! How a value crosses a byte stream: its length in four bytes, then the value as postcard writes it, then any raw bytes.

use std::io::{self, Read};

use serde::Serialize;
use serde::de::DeserializeOwned;

const HEADER: usize = size_of::<u32>();

/// A frame that has arrived whole.
pub struct Received<'a, T> {
    /// What it carries.
    pub value: T,
    /// The bytes that follow the value inside the frame.
    #[cfg_attr(not(any(feature = "cli", fuzzing)), expect(dead_code))]
    pub raw: &'a [u8],
    /// How much of the stream it takes up.
    pub length: usize,
}

/// The frame of `value`, followed by `raw`.
pub fn frame(value: &impl Serialize, raw: &[u8]) -> Vec<u8> {
    let mut bytes = postcard::to_extend(value, vec![0; HEADER]).expect("our types always serialize");
    bytes.extend(raw);
    let length = (bytes.len() - HEADER) as u32;
    bytes[..HEADER].copy_from_slice(&length.to_le_bytes());
    bytes
}

/// The frame at the start of `input`, once it is all there. One that claims more than `longest` is an error at once.
pub fn parse<T: DeserializeOwned>(input: &[u8], longest: usize) -> io::Result<Option<Received<'_, T>>> {
    let Some((header, rest)) = input.split_first_chunk() else { return Ok(None) };
    let length = u32::from_le_bytes(*header) as usize;
    if length > longest {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let Some(body) = rest.get(..length) else { return Ok(None) };
    let (value, raw) = postcard::take_from_bytes(body).map_err(|_| io::ErrorKind::InvalidData)?;
    Ok(Some(Received { value, raw, length: HEADER + length }))
}

/// Waits for one frame from a stream that blocks, and reads nothing beyond it.
#[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "the library's streams never block"))]
pub fn read<T: DeserializeOwned>(mut stream: impl Read) -> io::Result<T> {
    let mut header = [0; HEADER];
    stream.read_exact(&mut header)?;
    let mut bytes = header.to_vec();
    stream.take(u32::from_le_bytes(header).into()).read_to_end(&mut bytes)?;
    Ok(parse(&bytes, usize::MAX)?.ok_or(io::ErrorKind::UnexpectedEof)?.value)
}

/// One of our own values as postcard writes it, with no frame around it.
pub(crate) fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("our types always serialize")
}
