//! The option `--limit`.

use aq::Limits;

use crate::exit::{Exit, Outcome};
use crate::output::printable;
use crate::values;

pub(crate) fn with_changes(changes: &[(String, String)]) -> Outcome<Limits> {
    let mut limits = Limits::default();
    for (name, value) in changes {
        change(&mut limits, name, value).map_err(|cause| {
            Exit::Usage(format!("error: --limit {}: {cause}\n", printable(name.as_bytes())))
        })?;
    }
    Ok(limits)
}

fn change(limits: &mut Limits, name: &str, value: &str) -> Result<(), String> {
    if name == "transform_time" {
        return values::duration(value).map(|time| limits.transform_time = time);
    }
    let mut numbers = [
        ("body_bytes", &mut limits.body_bytes),
        ("properties", &mut limits.properties),
        ("property_bytes", &mut limits.property_bytes),
        ("expression_bytes", &mut limits.expression_bytes),
        ("expression_depth", &mut limits.expression_depth),
        ("subscribers", &mut limits.subscribers),
        ("element_depth", &mut limits.element_depth),
        ("entity_expansion", &mut limits.entity_expansion),
        ("call_depth", &mut limits.call_depth),
        ("transform_bytes", &mut limits.transform_bytes),
    ];
    let Some((_, limit)) = numbers.iter_mut().find(|(known, _)| *known == name) else {
        let names = numbers.map(|(known, _)| known).join(", ");
        return Err(format!("the limits are {names} and transform_time"));
    };
    // No database takes a larger value, and sums of limits cannot overflow.
    let number: u32 =
        value.parse().map_err(|_| format!("it needs a whole number up to {}", u32::MAX))?;
    **limit = number as usize;
    Ok(())
}
