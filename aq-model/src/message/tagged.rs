//! Values as people write them in JSON.

use super::value::{Typed, Value};
use crate::{Error, Result};

impl Value {
    /// The tag by which [`from_json`](Self::from_json) knows its type, if JSON has no such type.
    pub fn json_tag(&self) -> Option<&'static str> {
        Some(match self {
            Self::Byte(_) => "byte",
            Self::Short(_) => "short",
            Self::Int(_) => "int",
            Self::Float(_) => "float",
            Self::Double(number) if !number.is_finite() => "double",
            Self::Char(_) => "char",
            Self::Bytes(_) => "bytes",
            _ => return None,
        })
    }

    /// Reads `null`, a boolean, a string, a number (a long if it is whole, else a double), or a value
    /// with its type, such as `{"int": 5}`. The tags are `byte`, `short`, `int`, `float`, `double`,
    /// `char` and `bytes` (Base64).
    pub fn from_json(json: &str) -> Result<Self> {
        let bad = |why: &str| Error::invalid(format!("{json:.40} {why}"));
        let Typed(value) = serde_json::from_str(json).map_err(|_| {
            bad(r#"is not null, a boolean, a string, a number or a value such as {"int": 5}"#)
        })?;
        match value {
            Self::Double(number) if !json.contains('{') => {
                let fits = number.is_finite() && json.contains(['.', 'e', 'E']);
                fits.then_some(value).ok_or_else(|| bad("is out of range; send it as a string"))
            }
            _ => Ok(value),
        }
    }
}
