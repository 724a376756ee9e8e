//! The password of a server whose database has no users.

use std::sync::Arc;

use aq_model::{Error, Result, name};

use super::passwords::LONGEST;

/// No slow hash protects a token, so it must be too long to guess.
const SHORTEST: usize = 16;

#[derive(Clone)]
pub(super) struct Token(Arc<str>);

impl Token {
    /// It has 122 bits from the operating system's generator.
    pub(super) fn random() -> Self {
        Self(uuid::Uuid::new_v4().simple().to_string().into())
    }

    pub(super) fn given(text: &str) -> Result<Self> {
        name::check_text("token", text)?;
        if !(SHORTEST..=LONGEST).contains(&text.len()) {
            let length = text.len();
            let fault =
                format!("the token has {length} bytes; it must have {SHORTEST} to {LONGEST}");
            return Err(Error::invalid(fault));
        }
        Ok(Self(text.into()))
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    /// The time that it takes does not tell how much of a guess was right.
    pub(super) fn matches(&self, password: &str) -> bool {
        subtle::ConstantTimeEq::ct_eq(self.0.as_bytes(), password.as_bytes()).into()
    }
}
