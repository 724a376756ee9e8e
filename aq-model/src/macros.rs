//! Trait implementations that the handles and builders of several crates share.

/// `Debug` for a type whose insides are secret, or say nothing to its user. It shows only the fields
/// that are listed: `Broker { host, port }`, or without a label, `Queue(name)`.
#[macro_export]
macro_rules! opaque_debug {
    ($name:ident $(<$($generic:tt $(: $bound:tt $sized:ident)?),*>)? $({ $($field:ident),* })?) => {
        impl$(<$($generic $(: $bound $sized)?),*>)? std::fmt::Debug for $name$(<$($generic),*>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name))
                    $($(.field(stringify!($field), &self.$field))*)?
                    .finish_non_exhaustive()
            }
        }
    };
    ($name:ident $(<$($generic:tt $(: $bound:tt $sized:ident)?),*>)? ($($field:tt)*)) => {
        impl$(<$($generic $(: $bound $sized)?),*>)? std::fmt::Debug for $name$(<$($generic),*>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.$($field)*).finish()
            }
        }
    };
}

/// `Clone` for a handle, field by field. To derive it would need the type parameters to be `Clone`.
#[macro_export]
macro_rules! clone_fields {
    ($name:ident<$($generic:ident $(: ?$sized:ident)?),*> { $($field:ident),* }) => {
        impl<$($generic $(: ?$sized)?),*> Clone for $name<$($generic),*> {
            fn clone(&self) -> Self {
                Self { $($field: self.$field.clone()),* }
            }
        }
    };
}

/// Lets a builder be awaited, which calls its async method `$run`.
#[macro_export]
macro_rules! into_future {
    ($name:ident $(<$generic:ident>)?, $run:ident -> $output:ty) => {
        impl$(<$generic: 'static>)? IntoFuture for $name$(<$generic>)? {
            type Output = $output;
            type IntoFuture = std::pin::Pin<Box<dyn Future<Output = $output> + Send>>;

            fn into_future(self) -> Self::IntoFuture {
                Box::pin(self.$run())
            }
        }
    };
}
