//! A walk over an encoding that allocates nothing, after which it is safe to decode.

use aq_core::Result;

use super::malformed;
use super::reader::{DESCRIBED, Items, take, take_data, take_number};

const DEEPEST: usize = 64;

/// Checks the value at the start of `input`, such as a frame's performative, and gives its length.
///
/// Every size and count in it then agrees with the bytes present, it has no more elements than
/// `input` has bytes, and its nesting is bounded.
pub(crate) fn check_value(input: &[u8]) -> Result<usize> {
    let mut rest = input;
    Walk { elements: input.len() }.value(&mut rest, 0)?;
    Ok(input.len() - rest.len())
}

/// As [`check_value`], for values that follow each other to the end of `input`.
pub(crate) fn check_all(mut input: &[u8]) -> Result<()> {
    let mut walk = Walk { elements: input.len() };
    while !input.is_empty() {
        walk.value(&mut input, 0)?;
    }
    Ok(())
}

/// An element of one byte takes dozens once it is decoded, so a size is no bound on memory.
pub(super) fn has_more_than(most: usize, items: &Items<'_>) -> bool {
    items.0.len() > most && items.clone().nth(most).is_some()
}

struct Walk {
    /// How many more there may be. Those of an array can take no bytes at all.
    elements: usize,
}

impl Walk {
    fn value(&mut self, input: &mut &[u8], mut depth: usize) -> Result<()> {
        let code = self.constructor(input, &mut depth)?;
        self.data(code, input, depth)
    }

    fn constructor(&mut self, input: &mut &[u8], depth: &mut usize) -> Result<u8> {
        loop {
            if *depth > DEEPEST {
                return Err(malformed(format_args!("values are nested over {DEEPEST} deep")));
            }
            match take(input, 1)?[0] {
                DESCRIBED => {
                    *depth += 1;
                    self.value(input, *depth)?;
                }
                code => return Ok(code),
            }
        }
    }

    fn data(&mut self, code: u8, input: &mut &[u8], depth: usize) -> Result<()> {
        let mut data = take_data(code, input)?;
        if code < 0xc0 {
            return Ok(());
        }
        let count = take_number(code, &mut data)?;
        let left = self.elements.checked_sub(count);
        self.elements = left.ok_or_else(|| malformed("there are more elements than bytes"))?;
        let mut depth = depth + 1;
        if code < 0xe0 {
            if code & 1 == 1 && count % 2 == 1 {
                return Err(malformed("a map has a key without a value"));
            }
            (0..count).try_for_each(|_| self.value(&mut data, depth))?;
        } else if count > 0 || !data.is_empty() {
            let element = self.constructor(&mut data, &mut depth)?;
            (0..count).try_for_each(|_| self.data(element, &mut data, depth))?;
        }
        if data.is_empty() { Ok(()) } else { Err(malformed("a size disagrees with its count")) }
    }
}
