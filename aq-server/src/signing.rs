//! A webhook's keys and signatures, by the Standard Webhooks specification.

use aq_core::{Error, Result};
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

const PREFIX: &str = "whsec_";

pub(crate) struct Keys(Vec<Hmac<Sha256>>);

impl Keys {
    /// Reads any number of keys in the form `whsec_BASE64`, between white space. Whatever follows
    /// them is one more key, byte for byte.
    pub(crate) fn parse(secret: &str) -> Result<Self> {
        let bad = |why: &str| Error::invalid(format!("the webhook's key is not valid: {why}"));
        let (mut keys, mut rest) = (Vec::new(), secret);
        while let Some(after) = rest.trim_start().strip_prefix(PREFIX) {
            let (encoded, after) = after.split_once(char::is_whitespace).unwrap_or((after, ""));
            let key = BASE64_STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).ok();
            let key = key.filter(|key| !key.is_empty());
            keys.push(key.ok_or_else(|| bad("whsec_ must be followed by Base64"))?);
            rest = after.trim_start();
        }
        if rest.starts_with("whsk_") || rest.starts_with("whpk_") {
            return Err(bad("it is asymmetric, and AQ signs only with a whsec_ key"));
        } else if rest.split_whitespace().any(|word| word.starts_with(PREFIX)) {
            return Err(bad("the whsec_ keys must come before any other"));
        } else if !rest.is_empty() {
            keys.push(rest.into());
        } else if keys.is_empty() {
            return Err(bad("it is empty"));
        }
        let macs = keys.iter().map(|key| Hmac::new_from_slice(key).map_err(|_| bad("its length")));
        macs.collect::<Result<_>>().map(Self)
    }

    /// The value of `webhook-signature`, with a signature by each key.
    pub(crate) fn sign(self, id: &str, timestamp: &str, body: &str) -> String {
        let sign = |mac: Hmac<Sha256>| {
            let mac = [id, ".", timestamp, ".", body].into_iter().fold(mac, Mac::chain_update);
            format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
        };
        Vec::from_iter(self.0.into_iter().map(sign)).join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::Keys;

    fn signed(secret: &str) -> Result<String, String> {
        Keys::parse(secret).map(|keys| keys.sign("i", "1", "{}")).map_err(|e| e.to_string())
    }

    /// `b2xkIGtleQ==` is `old key`, and `bmV3` is `new`.
    #[test]
    fn a_plain_key_is_taken_whole_and_each_key_signs() -> Result<(), String> {
        let (old, new) = (signed("whsec_b2xkIGtleQ==")?, signed("whsec_bmV3")?);
        assert_eq!(signed("old key")?, old);
        assert_eq!(signed(" whsec_b2xkIGtleQ \n")?, old);
        assert_ne!(signed(" old key")?, old);
        for both in ["whsec_bmV3\r\nwhsec_b2xkIGtleQ==", "whsec_bmV3 old key"] {
            assert_eq!(signed(both)?, format!("{new} {old}"));
        }
        Ok(())
    }

    #[test]
    fn a_bad_key_is_refused_without_being_quoted() {
        for (secret, cause) in [
            ("whsec_s3cret!", "Base64"),
            ("whsec_ s3cret", "Base64"),
            ("whsk_s3cret", "asymmetric"),
            ("s3cret whsec_bmV3", "come before"),
            ("", "empty"),
        ] {
            let refused = signed(secret);
            let is_named = |error: &String| error.contains(cause) && !error.contains("s3cret");
            assert!(refused.as_ref().is_err_and(is_named), "{secret}: {refused:?}");
        }
    }
}
