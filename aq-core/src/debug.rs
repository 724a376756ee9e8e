/// `Debug` for a handle whose insides say nothing to its user.
macro_rules! opaque_debug {
    ($name:ident $(<$($generic:tt $(: $bound:tt $sized:ident)?),*>)?) => {
        impl$(<$($generic $(: $bound $sized)?),*>)? std::fmt::Debug for $name$(<$($generic),*>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}

pub(crate) use opaque_debug;
