/// Declares forms, each as `Name(arguments) { field: Type = value, }`. It makes the struct with its
/// JSON Schema, and `Name::of(arguments)`, which works out the values.
///
/// aqctl shows people every number with a fraction as a duration, unless it names the field otherwise.
#[macro_export]
macro_rules! forms {
    ($($(#[$meta:meta])* $visibility:vis $name:ident($($argument:ident: $source:ty),*) {
        $($(#[$field_meta:meta])* $field:ident: $type:ty = $value:expr,)*
    })*) => {$(
        $(#[$meta])*
        #[derive(Debug, serde::Serialize, schemars::JsonSchema)]
        $visibility struct $name {
            $($(#[$field_meta])* $visibility $field: $type,)*
        }

        impl $name {
            $visibility fn of($($argument: $source),*) -> Self {
                Self { $($field: $value),* }
            }
        }
    )*};
}

/// Calls each builder method whose option was given.
#[macro_export]
macro_rules! with_options {
    ($builder:expr, { $($method:ident: $option:expr),* $(,)? }) => {{
        let builder = $builder;
        $(let builder = match $option {
            Some(value) => builder.$method(value),
            None => builder,
        };)*
        builder
    }};
}

/// Calls each builder method whose flag is set.
#[macro_export]
macro_rules! with_flags {
    ($builder:expr, { $($method:ident: $flag:expr),* $(,)? }) => {{
        let builder = $builder;
        $(let builder = if $flag { builder.$method() } else { builder };)*
        builder
    }};
}

/// Gives what a queue takes from its table to the spec of either, which share no trait. `$flags` has
/// the fields `multi_consumer` and `group_by_transaction`, each a `bool` or an optional one, and `node`.
#[macro_export]
macro_rules! with_traits {
    ($spec:expr, $flags:expr, $payload:expr, $schema:expr, $order:expr) => {{
        let spec = $crate::with_flags!($spec, {
            multi_consumer: Option::from($flags.multi_consumer) == Some(true),
            group_by_transaction: Option::from($flags.group_by_transaction) == Some(true),
        });
        $crate::with_options!(spec, {
            payload: $payload,
            schema: $schema,
            sort_order: $order,
            node: $flags.node.as_deref(),
        })
    }};
}
