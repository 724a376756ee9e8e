//! Functions that the caller supplies.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use super::Value;
use crate::error::{Result, error};
use crate::tree::ExpandedName;

/// What a function supplied to an expression or a stylesheet returns.
pub type FunctionResult<'a> = Result<Value<'a>, Box<dyn std::error::Error + Send + Sync>>;

type Callback = dyn for<'a> Fn(&[Value<'a>]) -> FunctionResult<'a> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Extension(Arc<(ExpandedName, Box<Callback>)>);

impl Extension {
    pub(super) fn call<'a>(&self, arguments: &[Value<'a>]) -> Result<Value<'a>> {
        let (name, callback) = &*self.0;
        callback(arguments).map_err(|cause| error!(Evaluation, "{name}() failed: {cause}"))
    }
}

#[derive(Clone, Default)]
pub(crate) struct Extensions(HashMap<ExpandedName, Extension>);

impl Extensions {
    pub(crate) fn insert(&mut self, name: &str, callback: Box<Callback>) {
        let name = ExpandedName::from_braced(name);
        self.0.insert(name.clone(), Extension(Arc::new((name, callback))));
    }

    pub(crate) fn get(&self, name: &ExpandedName) -> Option<&Extension> {
        self.0.get(name)
    }
}

impl fmt::Debug for Extensions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys().map(ToString::to_string)).finish()
    }
}
