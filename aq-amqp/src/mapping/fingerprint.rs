//! Tells a repeat from another message that has the same id.

use sha2::{Digest, Sha256};

use super::decode::Sections;
use super::reader::Item;

/// The places of `absolute-expiry-time` and `creation-time` among the fields. A sender that tries
/// again sets them anew.
const TIMES: [usize; 2] = [8, 9];
/// A broker may keep this JMS property up to date.
const DELIVERY_COUNT: &str = "JMSXDeliveryCount";

/// A digest of the id, the other fields, the application properties and the body. The header, the
/// annotations and the footer are left out, because brokers change them between deliveries.
///
/// Gives `None` for a message that has no id, since a sender may well send the same content twice.
pub(crate) fn fingerprint(payload: &[u8]) -> Option<String> {
    let sections = Sections::read(payload).ok()?;
    sections.properties.clone().next().filter(|id| !id.is_null())?;
    // Each encoded value holds its own length, so different parts cannot run together alike.
    let mut digest = Sha256::new();
    for (place, field) in sections.properties.enumerate() {
        if !field.is_null() && !TIMES.contains(&place) {
            digest.update((place as u64).to_be_bytes());
            digest.update(field.raw);
        }
    }
    let is_own = |(name, _): &(Item<'_>, _)| name.text() != Some(DELIVERY_COUNT);
    let properties = sections.application_properties.pairs().filter(is_own);
    let mut properties: Vec<_> = properties.map(|(name, value)| [name.raw, value.raw]).collect();
    properties.sort_unstable();
    properties.into_iter().flatten().for_each(|encoded| digest.update(encoded));
    digest.update(sections.body);
    Some(format!("{:032x}", u128::from_be_bytes(*digest.finalize().first_chunk()?)))
}
