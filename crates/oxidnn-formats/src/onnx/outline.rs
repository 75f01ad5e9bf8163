//! Reading a model's file without its weights, which can then go straight into their tensors.
//!
//! This walks protobuf's wire format: each field is a varint with its number and its kind, and then
//! a varint, 8 or 4 bytes, or a length and that many bytes.

use super::proto::PARTS_FIELD;
use super::{MAX_ITEMS, MAX_NESTING, too_deep};
use std::io::{self, BufReader, Read, Seek};

/// Shorter data is not worth a read of its own.
const MAX_INLINE_BYTES: u64 = 1024;
const WITH_LENGTH: u64 = 2;
/// A varint may be longer than it need be, which leaves room for a length that is known later.
const VARINT_BYTES: usize = 9;

/// The messages that can hold a tensor.
#[derive(Clone, Copy, PartialEq)]
enum Message {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    SparseTensor,
    Tensor,
}

impl Message {
    fn in_field(self, number: u64) -> Option<Message> {
        match (self, number) {
            (Message::Model, 25) => Some(Message::Function),
            (Message::Model, 7) | (Message::Attribute, 6) => Some(Message::Graph),
            (Message::Graph, 1) | (Message::Function, 7) => Some(Message::Node),
            (Message::Node, 5) => Some(Message::Attribute),
            (Message::Graph, 15) => Some(Message::SparseTensor),
            (Message::Graph | Message::Attribute, 5) | (Message::SparseTensor, 1 | 2) => {
                Some(Message::Tensor)
            }
            _ => None,
        }
    }

    /// `raw_data`, and `float_data` and `double_data`, whose packed form is the same.
    fn has_elements_in(self, number: u64) -> bool {
        self == Message::Tensor && matches!(number, 4 | 9 | 10)
    }
}

struct Walk<R> {
    file: BufReader<R>,
    position: u64,
    items: usize,
    /// The subgraphs around the position.
    depth: usize,
    outline: Vec<u8>,
}

/// A `ModelProto` in which long runs of elements have given way to [`PARTS_FIELD`].
pub(super) fn read(file: impl Read + Seek, len: u64) -> io::Result<Vec<u8>> {
    let mut walk =
        Walk { file: BufReader::new(file), position: 0, items: 0, depth: 0, outline: Vec::new() };
    walk.message(Message::Model, len)?;
    Ok(walk.outline)
}

fn check(holds: bool, problem: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::new(io::ErrorKind::InvalidData, problem)) }
}

impl<R: Read + Seek> Walk<R> {
    fn message(&mut self, message: Message, end: u64) -> io::Result<()> {
        while self.position < end {
            let key = self.varint()?;
            match key & 7 {
                0 => {
                    let value = self.varint()?;
                    self.write([key, value]);
                }
                kind @ (1 | 5) => {
                    self.write([key]);
                    self.copy(if kind == 1 { 8 } else { 4 })?;
                }
                WITH_LENGTH => self.field_with_length(message, key, end)?,
                _ => check(false, "a field is of no known kind")?,
            }
        }
        check(self.position == end, "a field passes the end")
    }

    fn field_with_length(&mut self, message: Message, key: u64, end: u64) -> io::Result<()> {
        let (number, len) = (key >> 3, self.varint()?);
        check(len <= end.saturating_sub(self.position), "a field passes the end")?;
        self.items += 1;
        if self.items > MAX_ITEMS {
            let reason = format!("its names, nodes and attributes pass the limit of {MAX_ITEMS}");
            return Err(io::Error::other(reason));
        }
        if let Some(inner) = message.in_field(number) {
            self.write([key]);
            let start = self.outline.len() + VARINT_BYTES;
            self.outline.resize(start, 0);
            let is_subgraph = (message, inner) == (Message::Attribute, Message::Graph);
            self.depth += usize::from(is_subgraph);
            if self.depth > MAX_NESTING {
                return Err(io::Error::other(too_deep()));
            }
            self.message(inner, self.position + len)?;
            self.depth -= usize::from(is_subgraph);
            let len = (self.outline.len() - start) as u64;
            for (index, byte) in self.outline[start - VARINT_BYTES..start].iter_mut().enumerate() {
                let more = if index + 1 < VARINT_BYTES { 0x80 } else { 0 };
                *byte = (len >> (7 * index)) as u8 & 0x7f | more;
            }
        } else if message.has_elements_in(number) && len > MAX_INLINE_BYTES {
            self.write([PARTS_FIELD << 3, self.position, PARTS_FIELD << 3, len]);
            self.file.seek_relative(len.cast_signed())?;
            self.position += len;
        } else {
            self.write([key, len]);
            self.copy(len)?;
        }
        Ok(())
    }

    fn varint(&mut self) -> io::Result<u64> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let mut byte = [0];
            self.file.read_exact(&mut byte)?;
            self.position += 1;
            value |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                return Ok(value);
            }
        }
        check(false, "a number has more than 64 bits").map(|()| value)
    }

    fn write<const N: usize>(&mut self, varints: [u64; N]) {
        for mut value in varints {
            while value >= 0x80 {
                self.outline.push(value as u8 | 0x80);
                value >>= 7;
            }
            self.outline.push(value as u8);
        }
    }

    fn copy(&mut self, len: u64) -> io::Result<()> {
        let copied = self.file.by_ref().take(len).read_to_end(&mut self.outline)?;
        self.position += len;
        check(copied as u64 == len, "a field passes the end")
    }
}
