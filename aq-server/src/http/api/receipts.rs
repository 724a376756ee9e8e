//! Receipts that only the login which took the messages can use.
//!
//! Servers share no key to sign with. Instead a lease's secret is the digest of the login and of a
//! random number, and a receipt has only the number. Under another login it leads to another secret,
//! which holds nothing. The login's name is in the receipt only so that a mistake gets a clear error.

use aq_core::ErrorKind;
use aq_core::ext::{Receipt, digest};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;

use crate::http::error::{Answer, Problem};

/// What the receipts of one dequeue share.
pub(super) struct Seal {
    login: String,
    nonce: String,
}

impl Seal {
    pub(super) fn new(login: String) -> Self {
        Self { login, nonce: uuid::Uuid::new_v4().simple().to_string() }
    }

    pub(super) fn secret(&self) -> i64 {
        ((digest([self.login.as_bytes(), self.nonce.as_bytes()]) >> 64) as u64).cast_signed()
    }

    pub(super) fn write(&self, receipt: &Receipt) -> String {
        BASE64.encode(format!("{}:{}:{receipt}", self.login, self.nonce))
    }
}

pub(super) fn read(text: &str, login: &str) -> Answer<Receipt> {
    let text = BASE64.decode(text).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let mut parts = text.as_deref().unwrap_or_default().splitn(3, ':');
    let [named, nonce, copy] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let seal = Seal { login: login.to_owned(), nonce: nonce.to_owned() };
    let receipt = Receipt::parse(copy, seal.secret())?;
    let foreign = || Problem::of(ErrorKind::PermissionDenied, "the receipt is another user's");
    (named == login).then_some(receipt).ok_or_else(foreign)
}
