//! The outcome of an all-gather, as one block of bytes that is copied and never taken apart on its way down the tree.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Each rank's part in the order of ranks, as postcard writes a slice: its length, then its bytes.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Parts(Arc<[u8]>);

impl Parts {
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &*self.0;
        std::iter::from_fn(move || {
            let part;
            (part, rest) = postcard::take_from_bytes(rest).ok()?;
            Some(part)
        })
    }
}

impl FromIterator<Vec<u8>> for Parts {
    fn from_iter<I: IntoIterator<Item = Vec<u8>>>(parts: I) -> Parts {
        let mut bytes = Vec::new();
        for part in parts {
            bytes.extend(super::link::encode(&part.len()));
            bytes.extend(part);
        }
        Parts(bytes.into())
    }
}

impl Serialize for Parts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Parts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Parts, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Parts(bytes.into()))
    }
}
