//! Lists whose length is checked while they are read, since a short item in JSON is a large one in memory.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

pub(super) fn capped<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
    what: &'static str,
    most: usize,
) -> Result<Vec<T>, D::Error> {
    deserializer.deserialize_seq(Capped { what, most, item: PhantomData })
}

struct Capped<T> {
    what: &'static str,
    most: usize,
    item: PhantomData<T>,
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Capped<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an array of {}", self.what)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Vec<T>, A::Error> {
        let (Self { what, most, .. }, mut items) = (self, Vec::new());
        while let Some(item) = source.next_element()? {
            if items.len() == most {
                return Err(A::Error::custom(format!("the number of {what} is above {most}")));
            }
            items.push(item);
        }
        Ok(items)
    }
}
