/// Has a field-less enum stored, shown and parsed by one name for each variant, which strum's
/// `IntoStaticStr` and `VariantArray` supply. `$what` is for the error that lists the names.
#[macro_export]
macro_rules! named_enum {
    ($type:ident, $what:literal) => {
        impl $type {
            /// The name that SQL and the command line use.
            pub fn as_str(self) -> &'static str {
                self.into()
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::Error;

            fn from_str(name: &str) -> $crate::Result<Self> {
                let all = <Self as strum::VariantArray>::VARIANTS.iter().copied();
                all.clone().find(|known| known.as_str() == name).ok_or_else(|| {
                    let names = Vec::from_iter(all.map(Self::as_str)).join(", ");
                    $crate::Error::invalid(format!(
                        "{name:?} is not a {}; use one of: {names}",
                        $what
                    ))
                })
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
