//! The program's serde values as bytes, in postcard's format.

use std::any::type_name;
use std::panic::Location;

use bytesize::ByteSize;
use postcard::ser_flavors::Flavor;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::error::{Error, ErrorCode, Result};

/// In place of an item's one-byte length: the length follows in eight bytes.
const LONG: u8 = u8::MAX;

/// Appends `value` to `bytes`, which may grow to `limit`. `site` is the program's call, for errors.
#[inline]
pub(crate) fn encode<T: Serialize + ?Sized>(
    value: &T,
    bytes: &mut Vec<u8>,
    limit: usize,
    site: &Location<'_>,
) -> Result<()> {
    postcard::serialize_with_flavor(value, Bounded { bytes, limit })
        .map_err(|cause| cannot_encode(type_name::<T>(), cause, limit, site))
}

/// `bytes` must be exactly one value.
#[inline]
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8], source: usize, site: &Location<'_>) -> Result<T> {
    match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Ok(value),
        outcome => Err(cannot_decode(type_name::<T>(), outcome.err(), source, site)),
    }
}

/// Like [`encode`], behind the value's length, so that one item that does not decode spoils no other.
#[inline]
pub(crate) fn encode_item<T: Serialize>(
    value: &T,
    bytes: &mut Vec<u8>,
    limit: usize,
    site: &Location<'_>,
) -> Result<()> {
    let start = bytes.len();
    bytes.push(LONG);
    encode(value, bytes, limit, site)?;
    match bytes.len() - start - 1 {
        length if length < LONG.into() => bytes[start] = length as u8,
        length => drop(bytes.splice(start + 1..start + 1, (length as u64).to_le_bytes())),
    }
    Ok(())
}

/// Takes the bytes of the first item that [`encode_item`] has put in `bytes`.
#[inline]
pub(crate) fn take_item<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = match *bytes.split_off_first()? {
        LONG => u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?) as usize,
        length => length.into(),
    };
    bytes.split_off(..length)
}

struct Bounded<'a> {
    bytes: &'a mut Vec<u8>,
    limit: usize,
}

impl Flavor for Bounded<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        if self.bytes.len() >= self.limit {
            return Err(postcard::Error::SerializeBufferFull);
        }
        self.bytes.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, more: &[u8]) -> postcard::Result<()> {
        if self.bytes.len() + more.len() > self.limit {
            return Err(postcard::Error::SerializeBufferFull);
        }
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

#[cold]
fn cannot_encode(name: &str, cause: postcard::Error, limit: usize, site: &Location<'_>) -> Error {
    let place = format!("at {}:{}", site.file(), site.line());
    if cause == postcard::Error::SerializeBufferFull {
        let summary = format!("a `{name}` {place} takes more than {}", ByteSize(limit as u64));
        return Error::new(ErrorCode::MessageTooLarge, summary)
            .fix("send it in parts, or raise FARSIDE_MESSAGE_MEMORY");
    }
    bad_value(format!("a `{name}` {place} does not encode: {cause}"))
}

#[cold]
fn cannot_decode(name: &str, cause: Option<postcard::Error>, source: usize, site: &Location<'_>) -> Error {
    let cause = cause.map_or("bytes are left over".to_owned(), |cause| cause.to_string());
    bad_value(format!("a `{name}` from rank {source} does not decode at {}:{}: {cause}", site.file(), site.line()))
}

fn bad_value(summary: String) -> Error {
    Error::new(ErrorCode::BadValue, summary)
        .fix("the format has no field names, so a type cannot use serde's `flatten`, `untagged`, `tag` or `skip_serializing_if`")
}
