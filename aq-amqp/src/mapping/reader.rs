//! Reading encoded values in place, so that a body is not copied and any value can be kept as it came.

use aq_core::Result;

use super::malformed;
use super::names::section;

pub(super) const DESCRIBED: u8 = 0x00;
pub(super) const NULL: u8 = 0x40;

pub(super) fn take<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    input.split_off(..length).ok_or_else(|| malformed("a value is cut short"))
}

/// A size or a count, whose width the format code tells.
pub(super) fn take_number(code: u8, input: &mut &[u8]) -> Result<usize> {
    let bytes = take(input, if code & 0x10 == 0 { 1 } else { 4 })?;
    Ok(bytes.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
}

/// What follows a format code, without its size.
pub(super) fn take_data<'a>(code: u8, input: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = match code {
        0x40..=0x45 => 0,
        0x50..=0x56 => 1,
        0x60..=0x61 => 2,
        0x70..=0x74 => 4,
        0x80..=0x84 => 8,
        0x94 | 0x98 => 16,
        0xa0 | 0xa1 | 0xa3 | 0xb0 | 0xb1 | 0xb3 | 0xc0 | 0xc1 | 0xd0 | 0xd1 | 0xe0 | 0xf0 => {
            take_number(code, input)?
        }
        _ => return Err(malformed(format_args!("{code:#04x} is not a format code"))),
    };
    take(input, length)
}

/// One encoded value. Each accessor gives `None` if it is of another type.
#[derive(Clone, Copy, Debug)]
pub(super) struct Item<'a> {
    pub(super) code: u8,
    pub(super) data: &'a [u8],
    /// The whole encoding.
    pub(super) raw: &'a [u8],
}

/// The values in a checked encoding.
#[derive(Clone, Debug, Default)]
pub(super) struct Items<'a>(pub(super) &'a [u8]);

impl<'a> Iterator for Items<'a> {
    type Item = Item<'a>;

    fn next(&mut self) -> Option<Item<'a>> {
        let (start, mut pending, mut data) = (self.0, 1_usize, &[][..]);
        while pending > 0 {
            match *self.0.split_off_first()? {
                DESCRIBED => pending += 1,
                code => {
                    data = take_data(code, &mut self.0).ok()?;
                    pending -= 1;
                }
            }
        }
        let raw = &start[..start.len() - self.0.len()];
        Some(Item { code: raw[0], data: if raw[0] == DESCRIBED { &raw[1..] } else { data }, raw })
    }
}

impl<'a> Items<'a> {
    pub(super) fn pairs(mut self) -> impl Iterator<Item = (Item<'a>, Item<'a>)> {
        std::iter::from_fn(move || Some((self.next()?, self.next()?)))
    }
}

impl<'a> Item<'a> {
    pub(super) fn is_null(self) -> bool {
        self.code == NULL
    }

    pub(super) fn boolean(self) -> Option<bool> {
        match self.code {
            0x41 | 0x42 => Some(self.code == 0x41),
            0x56 => Some(self.data != [0]),
            _ => None,
        }
    }

    pub(super) fn byte(self) -> Option<i8> {
        self.fixed(0x51).map(i8::from_be_bytes)
    }

    /// An unsigned integer of any width.
    pub(super) fn unsigned(self) -> Option<u64> {
        matches!(self.code, 0x43 | 0x44 | 0x50 | 0x52 | 0x53 | 0x60 | 0x70 | 0x80)
            .then(|| self.data.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    /// An int, a long or a timestamp.
    pub(super) fn signed(self) -> Option<i64> {
        let first = matches!(self.code, 0x54 | 0x55 | 0x71 | 0x81 | 0x83).then(|| self.data[0])?;
        let high = i64::from(first.cast_signed());
        Some(self.data[1..].iter().fold(high, |number, byte| number << 8 | i64::from(*byte)))
    }

    pub(super) fn fixed<const N: usize>(self, code: u8) -> Option<[u8; N]> {
        (self.code == code).then(|| self.data.try_into().ok())?
    }

    pub(super) fn binary(self) -> Option<&'a [u8]> {
        matches!(self.code, 0xa0 | 0xb0).then_some(self.data)
    }

    pub(super) fn string(self) -> Option<&'a str> {
        matches!(self.code, 0xa1 | 0xb1).then(|| self.text())?
    }

    pub(super) fn symbol(self) -> Option<&'a str> {
        matches!(self.code, 0xa3 | 0xb3).then(|| self.text())?
    }

    /// A string or a symbol.
    pub(super) fn text(self) -> Option<&'a str> {
        matches!(self.code, 0xa1 | 0xb1 | 0xa3 | 0xb3).then(|| str::from_utf8(self.data).ok())?
    }

    pub(super) fn list(self) -> Option<Items<'a>> {
        matches!(self.code, 0x45 | 0xc0 | 0xd0).then(|| self.elements())
    }

    /// The elements of an array. They share one constructor, so their `raw` is only their data.
    pub(super) fn array(self) -> Option<impl Iterator<Item = Self>> {
        let mut rest = matches!(self.code, 0xe0 | 0xf0).then_some(self.data)?;
        let count = take_number(self.code, &mut rest).ok()?;
        while let [DESCRIBED, descriptor @ ..] = rest {
            rest = &descriptor[Items(descriptor).next()?.raw.len()..];
        }
        let code = rest.split_off_first().copied();
        Some((0..count).map_while(move |_| {
            let data = take_data(code?, &mut rest).ok()?;
            Some(Item { code: code?, data, raw: data })
        }))
    }

    /// A finite decimal, which AMQP encodes as IEEE 754 does with a binary integer, as a JSON number.
    pub(super) fn decimal(self) -> Option<String> {
        let (width, exponent_bits, bias) = match self.code {
            0x74 => (32, 8, 101),
            0x84 => (64, 10, 398),
            0x94 => (128, 14, 6176),
            _ => return None,
        };
        let all = self.data.iter().fold(0, |bits, byte| bits << 8 | u128::from(*byte));
        let bits = |from: u32, count: u32| all >> from & ((1 << count) - 1);
        // After the sign, `11` stands for the coefficient's leading `100`, and `1111` for no number.
        let (length, lead) = match bits(width - 5, 4) {
            0b1111 => return None,
            0b1100.. => (width - 3 - exponent_bits, 0b100),
            _ => (width - 1 - exponent_bits, 0),
        };
        let exponent = i32::try_from(bits(length, exponent_bits)).ok()? - bias;
        let sign = if bits(width - 1, 1) == 1 { "-" } else { "" };
        let coefficient = lead << length | bits(0, length);
        Some(format!("{sign}{coefficient}e{exponent}"))
    }

    pub(super) fn map(self) -> Option<Items<'a>> {
        matches!(self.code, 0xc1 | 0xd1).then(|| self.elements())
    }

    /// The number of a section, and what it holds.
    pub(super) fn section(self) -> Option<(u8, Item<'a>)> {
        let (descriptor, value) =
            (self.code == DESCRIBED).then(|| Items(self.data).pairs().next())??;
        let mut all = (section::HEADER..).zip(section::SYMBOLS);
        let number = match descriptor.unsigned() {
            Some(number) => all.find(|(known, _)| u64::from(*known) == number),
            None => all.find(|(_, symbol)| descriptor.text() == Some(symbol)),
        };
        Some((number?.0, value))
    }

    fn elements(self) -> Items<'a> {
        Items(self.data.get(if self.code & 0x10 == 0 { 1 } else { 4 }..).unwrap_or_default())
    }
}
