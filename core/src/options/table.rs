//! Declares each option once, with its type and the function that reads it from a host's value.

use super::setting::Given;
use crate::error::Result;

/// Sets one option of a `T` from a host's value.
pub(super) type Reader<T> = fn(&mut T, &Given) -> Result<()>;

/// Defines a struct of options, with a field, a builder method and an entry in `READERS` for each.
///
/// A row is `name: Type = reader`, with `as ArgumentType` if the builder takes another type. The fields under
/// `custom` get no builder method, and their readers take `&mut Self`.
macro_rules! option_table {
    (
        $(#[$meta:meta])*
        pub struct $table:ident {
            $($(#[$doc:meta])* $name:ident: $type:ty $(as $argument:ty)? = $read:path,)*
        }
        custom {
            $($custom:ident: $custom_type:ty $(= $custom_read:path)?,)*
        }
    ) => {
        $(#[$meta])*
        pub struct $table {
            $(pub(super) $name: Option<$type>,)*
            $(pub(super) $custom: $custom_type,)*
        }

        impl $table {
            /// Each option's name, and how a host's value sets it.
            pub(super) const READERS: &[(&str, $crate::options::table::Reader<Self>)] = &[
                $((stringify!($name), |table, given| $read(given).map(|value| table.$name = Some(value))),)*
                $($((stringify!($custom), $custom_read),)?)*
            ];

            $(
                $(#[$doc])*
                #[must_use]
                pub fn $name(mut self, $name: option_table!(@first $($argument,)? $type)) -> Self {
                    self.$name = Some($name.into());
                    self
                }
            )*
        }
    };
    (@first $first:ty $(, $rest:ty)?) => { $first };
}
pub(super) use option_table;
