use crate::message::SUPPORTED_JMSX;

/// Java's `ConnectionMetaData`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MetaData {
    /// The version of Jakarta Messaging that the API follows.
    pub jms_version: &'static str,
    /// The name of this library.
    pub provider_name: &'static str,
    /// Its version.
    pub provider_version: &'static str,
    /// The standard properties that it supports.
    pub jmsx_property_names: &'static [&'static str],
}

impl MetaData {
    pub(crate) fn new() -> Self {
        Self {
            jms_version: "3.1",
            provider_name: "AQ",
            provider_version: env!("CARGO_PKG_VERSION"),
            jmsx_property_names: &SUPPORTED_JMSX,
        }
    }
}
