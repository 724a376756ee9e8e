//! Tells a repeat from another message that has the same id or key.

use aq_core::ext::is_route_key;
use aq_core::ext::jms::DELIVERY_COUNT;
use sha2::{Digest, Sha256};

use super::decode::Sections;
use super::reader::Item;
use super::{DUPLICATE_ID, Product};

/// The places of `absolute-expiry-time` and `creation-time` among the fields. A sender that tries
/// again sets them anew.
const TIMES: [usize; 2] = [8, 9];

/// A digest that only repeats share. Gives `None` for a message with neither a key nor an id, since
/// a sender may well send the same content twice.
pub(crate) fn fingerprint(payload: &[u8], broker: Product) -> Option<String> {
    let sections = Sections::read(payload).ok()?;
    let digest = match senders_key(&sections).filter(|_| !broker.drops_repeats()) {
        Some(key) => Sha256::new_with_prefix(DUPLICATE_ID).chain_update(key),
        None => digest_of_id_and_content(sections)?,
    };
    Some(format!("{:032x}", u128::from_be_bytes(*digest.finalize().first_chunk()?)))
}

/// The deduplication key that a sender has chosen. A route's key does not count: the route repeats
/// the id and the content too, and a program may copy the key unawares to messages of its own.
fn senders_key<'a>(sections: &Sections<'a>) -> Option<&'a str> {
    let mut properties = sections.application_properties.clone().pairs();
    let (_, key) = properties.find(|(name, _)| name.text() == Some(DUPLICATE_ID))?;
    key.string().filter(|key| !key.is_empty() && !is_route_key(key))
}

/// Covers the id, the other fields, the application properties and the body. The header, the
/// annotations and the footer are left out, because brokers change them between deliveries.
fn digest_of_id_and_content(sections: Sections<'_>) -> Option<Sha256> {
    sections.properties.clone().next().filter(|id| !id.is_null())?;
    // Each encoded value holds its own length, so different parts cannot run together alike.
    let mut digest = Sha256::new();
    for (place, field) in sections.properties.enumerate() {
        if !field.is_null() && !TIMES.contains(&place) {
            digest.update((place as u64).to_be_bytes());
            digest.update(field.raw);
        }
    }
    // A broker may keep the delivery count up to date.
    let is_own = |(name, _): &(Item<'_>, _)| name.text() != Some(DELIVERY_COUNT);
    let properties = sections.application_properties.pairs().filter(is_own);
    let mut properties: Vec<_> = properties.map(|(name, value)| [name.raw, value.raw]).collect();
    properties.sort_unstable();
    properties.into_iter().flatten().for_each(|encoded| digest.update(encoded));
    Some(digest.chain_update(sections.body))
}
