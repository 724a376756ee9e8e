//! Takes passwords and their hashes out of a copy that is for trying things on.

use aq_model::Result;
use aq_store::{Catalog, to_json};
use serde_json::Value;

use crate::catalog::categories::LINKS;
use crate::catalog::grants::{USERS, in_each_account};
use crate::catalog::link::LinkRecord;

/// Changes only this copy of the definitions. Registrations, which hold keys, are left out whole.
pub(super) fn remove_secrets(catalog: &mut Catalog) -> Result<()> {
    for definition in &mut catalog.definitions {
        definition.source = match definition.category.as_str() {
            LINKS => to_json(&definition.parse::<LinkRecord>()?.without_secrets())?,
            USERS => to_json(&without_hashes(definition.parse()?))?,
            _ => continue,
        };
    }
    Ok(())
}

/// The users stay, with their grants. No password matches an empty hash.
fn without_hashes(mut accounts: Value) -> Value {
    in_each_account(&mut accounts, "hash").for_each(|hash| *hash = "".into());
    accounts
}
