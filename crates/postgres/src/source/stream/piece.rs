//! A run of pgoutput's messages, still wrapped as the transport sent them.

use bytes::{Buf, Bytes};

use crate::connect::{Copied, Frames};
use crate::source::position::Lsn;
use crate::source::reader::COPY_HEADER;

#[derive(Clone, Copy)]
pub enum Envelope {
    Replication,
    CopyRow,
}

pub enum Piece {
    Messages(Envelope, Frames),
    Oversized(Envelope, Bytes),
    Reached(Lsn),
}

pub enum Item<'a> {
    Message(&'a [u8]),
    /// The first bytes of a message.
    Oversized(&'a [u8]),
    /// Every commit before this has been sent.
    Reached(Lsn),
    Nothing,
}

impl Envelope {
    #[inline]
    fn open(self, frame: &[u8]) -> Option<Item<'_>> {
        match (self, frame) {
            (Self::Replication, [b'w', ..]) => frame.get(25..).map(Item::Message),
            (Self::Replication, _) => keepalive(frame).map(|(position, _)| Item::Reached(position)),
            (Self::CopyRow, [0, 1, ..]) => frame.get(6..).map(Item::Message),
            (Self::CopyRow, [0xff, 0xff]) => Some(Item::Nothing),
            (Self::CopyRow, _) => self.open(frame.strip_prefix(COPY_HEADER)?),
        }
    }
}

/// How far the walsender has read, and whether it wants an answer.
pub fn keepalive(frame: &[u8]) -> Option<(Lsn, bool)> {
    let mut body = frame.strip_prefix(b"k")?;
    Some((Lsn(body.try_get_u64().ok()?), *body.last()? == 1))
}

impl Piece {
    /// `None` at the end of the data.
    pub fn new(envelope: Envelope, copied: Copied) -> Option<Self> {
        match copied {
            Copied::Data(frames) => Some(Self::Messages(envelope, frames)),
            Copied::Oversized(start) => Some(Self::Oversized(envelope, start)),
            Copied::Done => None,
        }
    }

    pub fn bytes(&self) -> usize {
        if let Self::Messages(_, frames) = self { frames.bytes() } else { 64 }
    }

    /// `None` stands for one that is malformed.
    pub fn items(&self) -> impl Iterator<Item = Option<Item<'_>>> {
        let (frames, single) = match self {
            Self::Messages(envelope, frames) => (Some(frames.iter().map(|frame| envelope.open(frame))), None),
            Self::Reached(position) => (None, Some(Some(Item::Reached(*position)))),
            Self::Oversized(envelope, start) => match envelope.open(start) {
                Some(Item::Message(start)) => (None, Some(Some(Item::Oversized(start)))),
                _ => (None, Some(None)),
            },
        };
        frames.into_iter().flatten().chain(single)
    }

    pub fn skip(&mut self, items: usize) {
        if let Self::Messages(_, frames) = self {
            frames.skip(items);
        }
    }
}
