//! Options: what users give ([`Options`], [`Config`]), and what a call goes by ([`Rules`]).

/// Defines a builder method for each optional field.
macro_rules! builders {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {$(
        $(#[$doc])*
        #[must_use]
        pub fn $name(mut self, $name: $type) -> Self {
            self.$name = Some($name.into());
            self
        }
    )*};
}

mod call;
mod config;
mod rules;
mod setting;

pub use call::Options;
pub(crate) use config::CheckedConfig;
pub use config::Config;
pub(crate) use rules::Rules;
pub use setting::{Dialect, Setting};
pub(crate) use setting::{Given, endless_if_vast, parse_switch};
