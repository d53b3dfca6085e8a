//! The bytes of a datagram: a fixed header, then frames, the gaps in what has arrived, or padding.
//!
//! Numbers are in the host's byte order, like the data that puts carry.

use bytemuck::{Pod, Zeroable};

use crate::base::lane::{Lane, MAX_LANES};
use crate::base::refusal::Refusal;
use crate::conduits::conduit::Class;

pub const HEADER: usize = size_of::<Header>();
/// The bytes before the data of each kind of frame.
pub const MESSAGE_HEAD: usize = 7;
pub const PUT_HEAD: usize = 15;
pub const DATA_HEAD: usize = 3;
/// The whole length of the frames that have no data.
pub const GET_FRAME: usize = 17;
pub const CREDIT_FRAME: usize = 6;
pub const REFUSED_FRAME: usize = 1 + size_of::<Refusal>();
pub const CONFIRM_FRAME: [u8; 1] = [CONFIRM];
pub const CONFIRMED_FRAME: [u8; 1] = [CONFIRMED];

/// A number that counts up and wraps around. Two are compared only by their distance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Sequence(pub u32);

impl Sequence {
    pub fn plus(self, count: usize) -> Sequence {
        Sequence(self.0.wrapping_add(count as u32))
    }

    pub fn previous(self) -> Sequence {
        Sequence(self.0.wrapping_sub(1))
    }

    /// How far this lies after `earlier`; negative if it lies before.
    pub fn since(self, earlier: Sequence) -> isize {
        self.0.wrapping_sub(earlier.0) as i32 as isize
    }
}

/// The start of every datagram.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// The job's token plus the rank that the datagram is for.
    pub token: u64,
    pub source: u32,
    /// Of `DATA`: its place in the stream, which a retransmission keeps.
    pub sequence: Sequence,
    /// The first sequence number that the source has not yet applied.
    pub ack: Sequence,
    /// Counts transmissions, so that a retransmission can be told from its original.
    pub serial: Sequence,
    /// The latest serial that the source has seen.
    pub echo: Sequence,
    /// How much the source's socket can hold for this peer, in the units of `congestion::cost`.
    pub window: u32,
    /// Of the whole datagram. It reveals truncation, and divides the trains that GRO hands over.
    pub length: u16,
    /// Of `DATA`: where the body belongs among the `total` bytes of frames. They are cut up only if the path shrinks.
    pub offset: u16,
    /// Of `ACK`: the length of a `PROBE` that arrived, or 0.
    pub total: u16,
    pub kind: u8,
    /// The flags, and above them the lane.
    pub flags: u8,
}

impl Header {
    /// The body is frames.
    pub const DATA: u8 = 1;
    /// The body is [`Gap`]s, the first of which starts at `ack`.
    pub const ACK: u8 = 2;
    /// The body is padding, to try whether the path carries this length.
    pub const PROBE: u8 = 3;

    /// The source wants an acknowledgement without delay.
    pub const ANSWER: u8 = 1;
    /// The source holds datagrams beyond `ack` that this datagram does not list.
    pub const GAPS: u8 = 2;
    /// The datagram ends with a put and the message that follows it.
    pub const SIGNAL: u8 = 4;
    const LANE_SHIFT: u32 = u8::BITS - MAX_LANES.ilog2();

    pub fn lane_flags(lane: Lane) -> u8 {
        (lane.index() as u8) << Header::LANE_SHIFT
    }

    #[inline]
    pub fn lane(&self) -> Lane {
        Lane::at((self.flags >> Header::LANE_SHIFT).into())
    }

    pub fn write(&self, datagram: &mut [u8]) {
        datagram[..HEADER].copy_from_slice(bytemuck::bytes_of(self));
    }
}

/// Datagrams that have not arrived, and those after them that have.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Gap {
    pub missing: u16,
    pub held: u16,
}

/// The most gaps in an acknowledgement, which must pass the narrowest path.
pub const MOST_GAPS: usize = (super::path::FLOOR as usize - HEADER) / size_of::<Gap>();

/// Why a datagram was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reject {
    /// It lacks the token.
    Stray,
    /// It is truncated, or says something that no rank would.
    Malformed,
    /// It names memory outside the segments.
    OutOfBounds,
}

/// Splits the first datagram off `train`, into its header, its body and whatever follows.
pub fn split(train: &[u8], token: u64) -> Result<(Header, &[u8], &[u8]), Reject> {
    if train.first_chunk().map(|bytes| u64::from_ne_bytes(*bytes)) != Some(token) {
        return Err(Reject::Stray);
    }
    let header: Header = bytemuck::pod_read_unaligned(train.get(..HEADER).ok_or(Reject::Malformed)?);
    let (datagram, rest) = train.split_at_checked(header.length.into()).ok_or(Reject::Malformed)?;
    Ok((header, datagram.get(HEADER..).ok_or(Reject::Malformed)?, rest))
}

/// One operation, or a part of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// The next part of a message of `total` bytes.
    Message {
        class: Class,
        tag: u16,
        total: u16,
        bytes: &'a [u8],
    },
    Put {
        segment: u32,
        offset: u64,
        bytes: &'a [u8],
    },
    Get {
        segment: u32,
        offset: u64,
        length: u32,
    },
    /// The next bytes of the gets that are outstanding, which are answered in order.
    Data {
        bytes: &'a [u8],
    },
    /// Messages that cost `amount` have been delivered.
    Credit {
        class: Class,
        amount: u32,
    },
    /// Follows a put to a lone segment, and asks whether it was applied. It is answered in order with the gets.
    Confirm,
    /// Ends the oldest get or `Confirm` that is outstanding: with a refusal, or else the put was applied.
    Outcome(Option<Refusal>),
}

/// Nothing follows but padding.
const END: u8 = 0;
/// The first of three, one for each class.
const MESSAGE: u8 = 1;
const PUT: u8 = 4;
const GET: u8 = 5;
const DATA: u8 = 6;
const CREDIT: u8 = 7;
const CONFIRM: u8 = 8;
const CONFIRMED: u8 = 9;
const REFUSED: u8 = 10;

/// Reads the frames of a body.
pub struct Frames<'a>(pub &'a [u8]);

impl<'a> Frames<'a> {
    /// The next frame, or `None` at the end.
    #[inline(always)]
    pub fn read(&mut self) -> Result<Option<Frame<'a>>, Reject> {
        match self.take() {
            None | Some([END]) => Ok(None),
            Some([kind]) => self.frame(kind).map(Some).ok_or(Reject::Malformed),
        }
    }

    #[inline(always)]
    fn frame(&mut self, kind: u8) -> Option<Frame<'a>> {
        Some(match kind {
            MESSAGE..PUT => {
                let class = Class::ALL[usize::from(kind - MESSAGE)];
                Frame::Message { class, tag: self.number()?, total: self.number()?, bytes: self.bytes()? }
            }
            PUT => Frame::Put { segment: self.number()?, offset: self.number()?, bytes: self.bytes()? },
            GET => Frame::Get { segment: self.number()?, offset: self.number()?, length: self.number()? },
            DATA => Frame::Data { bytes: self.bytes()? },
            CREDIT => {
                Frame::Credit { class: *Class::ALL.get(usize::from(self.number::<u8>()?))?, amount: self.number()? }
            }
            CONFIRM => Frame::Confirm,
            CONFIRMED => Frame::Outcome(None),
            REFUSED => Frame::Outcome(Some(self.number()?)),
            _ => return None,
        })
    }

    #[inline(always)]
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    #[inline(always)]
    fn number<T: Pod>(&mut self) -> Option<T> {
        self.0.split_off(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    #[inline(always)]
    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length: u16 = self.number()?;
        self.0.split_off(..usize::from(length))
    }
}

#[inline(always)]
pub fn message_head(class: Class, tag: u16, total: usize, length: usize) -> [u8; MESSAGE_HEAD] {
    let (total, length) = (total as u16, length as u16);
    join(MESSAGE + class as u8, [&tag.to_ne_bytes(), &total.to_ne_bytes(), &length.to_ne_bytes()])
}

#[inline(always)]
pub fn put_head(segment: u32, offset: u64, length: usize) -> [u8; PUT_HEAD] {
    // It is put together in registers, since reading bytes that have just been written in other sizes stalls the CPU.
    let fields =
        u128::from(segment.to_le()) | u128::from(offset.to_le()) << 32 | u128::from((length as u16).to_le()) << 96;
    *(u128::from(PUT) | fields << 8).to_le_bytes().first_chunk().expect("it has 16 bytes")
}

#[inline(always)]
pub fn get_frame(segment: u32, offset: u64, length: u32) -> [u8; GET_FRAME] {
    join(GET, [&segment.to_ne_bytes(), &offset.to_ne_bytes(), &length.to_ne_bytes()])
}

#[inline(always)]
pub fn data_head(length: usize) -> [u8; DATA_HEAD] {
    join(DATA, [&(length as u16).to_ne_bytes()])
}

pub fn credit_frame(class: Class, amount: u32) -> [u8; CREDIT_FRAME] {
    join(CREDIT, [&[class as u8], &amount.to_ne_bytes()])
}

pub fn refused_frame(refusal: Refusal) -> [u8; REFUSED_FRAME] {
    join(REFUSED, [bytemuck::bytes_of(&refusal)])
}

#[inline(always)]
fn join<const N: usize, const FIELDS: usize>(kind: u8, fields: [&[u8]; FIELDS]) -> [u8; N] {
    let (mut bytes, mut at) = ([kind; N], 1);
    for field in fields {
        bytes[at..at + field.len()].copy_from_slice(field);
        at += field.len();
    }
    bytes
}
