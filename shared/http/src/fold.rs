//! Reads a JSON array of objects as it arrives, so that memory does not grow with its length.

use std::{cell::RefCell, marker::PhantomData};

use serde::de::{DeserializeOwned, Error};

use crate::{failure::Failure, transport::MAX_BODY_BYTES};

/// The least that is gathered before decoding. An item that is cut off is decoded twice, so this should hold several.
const BATCH_BYTES: usize = 128 << 10;

/// Adds each item `T` of a list to a summary `S`. It is filled by a request made with [`fold`](crate::Request::fold).
pub struct Fold<T, S, F> {
    summary: RefCell<S>,
    add: F,
    item: PhantomData<fn(T)>,
}

impl<T, S: Default, F: Fn(&mut S, T)> Fold<T, S, F> {
    /// One whose summary starts as the default.
    pub fn new(add: F) -> Self {
        Self { summary: RefCell::default(), add, item: PhantomData }
    }

    /// The summary of the latest answer. It is whole only if that call succeeded.
    pub fn take(&self) -> S {
        self.summary.take()
    }
}

/// A [`Fold`] of any types.
pub(crate) trait Sink {
    fn clear(&self);

    /// Adds the item at the start of `json`, and gives its length in bytes.
    fn add(&self, json: &[u8]) -> serde_json::Result<usize>;
}

impl<T: DeserializeOwned, S: Default, F: Fn(&mut S, T)> Sink for Fold<T, S, F> {
    fn clear(&self) {
        self.summary.take();
    }

    fn add(&self, json: &[u8]) -> serde_json::Result<usize> {
        let mut items = serde_json::Deserializer::from_slice(json).into_iter();
        let item = items.next().ok_or_else(|| serde_json::Error::custom("there is no item"))??;
        (self.add)(&mut self.summary.borrow_mut(), item);
        Ok(items.byte_offset())
    }
}

/// One answer on its way into a sink.
pub(crate) struct Decoder<'a> {
    sink: &'a dyn Sink,
    next: Next,
    undecoded: Vec<u8>,
    decode_at: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    Start,
    ItemOrEnd,
    Item,
    CommaOrEnd,
    Nothing,
}

impl<'a> Decoder<'a> {
    /// Forgets what an earlier try has left in the sink.
    pub fn new(sink: &'a dyn Sink) -> Self {
        sink.clear();
        Self { sink, next: Next::Start, undecoded: Vec::new(), decode_at: BATCH_BYTES }
    }

    pub fn push(&mut self, chunk: &[u8]) -> Result<(), Failure> {
        self.undecoded.extend_from_slice(chunk);
        if self.undecoded.len() < self.decode_at {
            return Ok(());
        }
        // Only up to a brace, since a number that is cut off, such as `1.`, reads as wrong and not as unfinished.
        self.decode(self.undecoded.iter().rposition(|byte| *byte == b'}').map_or(0, |brace| brace + 1))?;
        if self.undecoded.len() >= MAX_BODY_BYTES {
            return Err(Failure::TooLarge);
        }
        // Doubling keeps the work on one very large item in proportion to its size.
        self.decode_at = (2 * self.undecoded.len()).clamp(BATCH_BYTES, MAX_BODY_BYTES);
        Ok(())
    }

    pub fn finish(mut self) -> Result<(), Failure> {
        self.decode(self.undecoded.len())?;
        if self.next == Next::Nothing { Ok(()) } else { Err(Failure::Malformed) }
    }

    /// Takes all whole items out of the first `length` bytes.
    fn decode(&mut self, length: usize) -> Result<(), Failure> {
        let mut rest = self.undecoded[..length].trim_ascii_start();
        while let Some(byte) = rest.first() {
            let (used, next) = match (self.next, byte) {
                (Next::Start, b'[') => (1, Next::ItemOrEnd),
                (Next::CommaOrEnd, b',') => (1, Next::Item),
                (Next::ItemOrEnd | Next::CommaOrEnd, b']') => (1, Next::Nothing),
                (Next::ItemOrEnd | Next::Item, b'{') => match self.sink.add(rest) {
                    Ok(used) => (used, Next::CommaOrEnd),
                    Err(error) if error.is_eof() => break,
                    Err(_) => return Err(Failure::Malformed),
                },
                _ => return Err(Failure::Malformed),
            };
            (rest, self.next) = (rest[used..].trim_ascii_start(), next);
        }
        let decoded = length - rest.len();
        self.undecoded.drain(..decoded);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn a_list_reads_the_same_wherever_it_is_cut() {
        let list = r#" [ {"a":-1.5e3,"b":{"c":"}\"],\u00e9 é"}} ,{}, {"d":[true,null,{}]} ]"#.as_bytes();
        let fold = Fold::new(Vec::<Value>::push);
        for cut in 0..=list.len() {
            let mut decoder = Decoder { decode_at: 0, ..Decoder::new(&fold) };
            decoder.push(&list[..cut]).unwrap();
            decoder.push(&list[cut..]).unwrap();
            decoder.finish().unwrap();
            assert_eq!(fold.take(), serde_json::from_slice::<Vec<Value>>(list).unwrap(), "cut at {cut}");

            // What this leaves in the fold must not show in the next round.
            let mut decoder = Decoder::new(&fold);
            decoder.push(&list[..cut]).unwrap();
            assert_eq!(decoder.finish().is_ok(), cut == list.len(), "ended at {cut}");
        }
    }

    #[test]
    fn what_is_no_list_of_objects_is_refused() {
        let fold = Fold::new(Vec::<Value>::push);
        for body in ["{}", "[1]", "[{},]", "[{}{}]", "[,{}]", "[][]", "[{]}]", "<html>"] {
            let mut decoder = Decoder::new(&fold);
            assert!(decoder.push(body.as_bytes()).and(decoder.finish()).is_err(), "{body}");
        }
    }

    #[test]
    fn a_long_list_is_never_held() {
        let fold = Fold::new(|count: &mut usize, _: Value| *count += 1);
        let item = format!(r#"{{"a":"{}"}},"#, "x".repeat(8000));
        let mut decoder = Decoder::new(&fold);
        decoder.push(b"[").unwrap();
        (0..1000).for_each(|_| decoder.push(item.as_bytes()).unwrap());
        assert!(decoder.undecoded.capacity() <= 4 * BATCH_BYTES);
        decoder.push(b"{}]").unwrap();
        decoder.finish().unwrap();
        assert_eq!(fold.take(), 1001);
    }
}
