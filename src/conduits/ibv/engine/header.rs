//! What goes with every send: eight bytes ahead of the payload, and 32 bits of immediate data.

/// It keeps the payload aligned.
pub const HEADER_BYTES: usize = 8;

/// Messages are numbered modulo this, which is over twice the most that one lane has on their way to one peer.
pub const SEQUENCES: u16 = 1 << 13;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The receiver's rank less the sender's, modulo the size of the job. An XRC completion does not name the sender.
    pub distance: u32,
    /// The lane that a message came by, or whose credits a notice is about.
    pub lane: u8,
    pub class: usize,
    pub content: Content,
}

/// All but a message are **notices**, which need no credit and may arrive in any order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Message {
        tag: u16,
        sequence: u16,
        credit: Credit,
    },
    /// Only the immediate data counts.
    Grant,
    /// The sender is out of credit.
    Ask,
    /// The sender wants back the credits that it has granted.
    Recall,
    /// The answer to that.
    Return(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credit {
    Small,
    Full,
}

impl Header {
    #[inline]
    pub fn pack(self) -> u64 {
        let (kind, sequence, value) = match self.content {
            Content::Message { tag, sequence, credit } => (credit as u64, sequence, tag),
            Content::Grant => (2, 0, 0),
            Content::Ask => (3, 0, 0),
            Content::Recall => (4, 0, 0),
            Content::Return(count) => (5, 0, count),
        };
        let sender = u64::from(self.distance) | u64::from(self.lane) << 24 | (self.class as u64) << 30;
        sender | kind << 32 | u64::from(sequence) << 35 | u64::from(value) << 48
    }

    #[inline]
    pub fn unpack(bits: u64) -> Header {
        let (sequence, value) = ((bits >> 35) as u16 % SEQUENCES, (bits >> 48) as u16);
        let content = match bits >> 32 & 7 {
            0 => Content::Message { tag: value, sequence, credit: Credit::Small },
            1 => Content::Message { tag: value, sequence, credit: Credit::Full },
            3 => Content::Ask,
            4 => Content::Recall,
            5 => Content::Return(value),
            _ => Content::Grant,
        };
        let (lane, class) = ((bits >> 24) as u8 & 63, (bits >> 30 & 3).min(2) as usize);
        Header { distance: bits as u32 & 0xff_ffff, lane, class, content }
    }
}

/// Credits for one of the receiver's lanes, by class. They travel as the immediate data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    pub lane: u8,
    pub full: [u8; 3],
    pub small: [bool; 3],
    /// The full credits answer the receiver's `Ask`, so it may ask again.
    pub answers: [bool; 3],
}

impl Grant {
    pub const MOST: u16 = 63;

    #[inline]
    pub fn pack(self) -> u32 {
        let byte =
            |class: usize| self.full[class] | u8::from(self.answers[class]) << 6 | u8::from(self.small[class]) << 7;
        let [a, b, c] = [0, 1, 2].map(byte);
        u32::from_le_bytes([a, b, c, self.lane])
    }

    #[inline]
    pub fn unpack(bits: u32) -> Grant {
        let [a, b, c, lane] = bits.to_le_bytes();
        let flags = |bit: u8| [a, b, c].map(|byte| byte & bit != 0);
        Grant { lane: lane & 63, full: [a, b, c].map(|byte| byte & 63), small: flags(128), answers: flags(64) }
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.pack() << 8 == 0
    }
}
