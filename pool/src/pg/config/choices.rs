//! The settings whose value is one of a few words.

use std::fmt;

use super::ConfigError;

/// An enum together with libpq's word for each variant, which is also how it is displayed.
macro_rules! choice {
    ($(#[$about:meta])* $name:ident { $($(#[$attribute:meta])* $variant:ident $word:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum $name { $($(#[$attribute])* $variant,)* }

        impl $name {
            pub(super) const WORDS: &[(&str, $name)] = &[$(($word, $name::$variant),)*];
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $($name::$variant => $word,)* })
            }
        }
    };
}

choice! {
    /// Ordered from the weakest to the strongest.
    #[derive(PartialOrd, Ord)]
    SslMode {
        Disable "disable",
        Allow "allow",
        Prefer "prefer",
        Require "require",
        VerifyCa "verify-ca",
        VerifyFull "verify-full",
    }
}

choice! {
    #[derive(Default)]
    ChannelBinding {
        Disable "disable",
        #[default]
        Prefer "prefer",
        Require "require",
    }
}

choice! {
    /// The kind of server that `target_session_attrs` asks for.
    #[derive(Default)]
    Target {
        #[default]
        Any "any",
        ReadWrite "read-write",
        ReadOnly "read-only",
        Primary "primary",
        Standby "standby",
        PreferStandby "prefer-standby",
    }
}

choice! {
    AuthMethod {
        None "none",
        Password "password",
        Md5 "md5",
        ScramSha256 "scram-sha-256",
    }
}

/// The methods that `require_auth` lets a server ask for, with one bit for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AllowedAuth(u8);

impl AllowedAuth {
    pub(super) const ANY: AllowedAuth = AllowedAuth(u8::MAX);

    pub(crate) fn allows(self, method: AuthMethod) -> bool {
        self.0 & (1 << method as u8) != 0
    }

    /// Reads a list of the methods to allow, or of those to forbid, each with `!` before it.
    pub(super) fn parse(list: &str) -> Result<AllowedAuth, ConfigError> {
        let invalid = || ConfigError::InvalidValue {
            setting: "require_auth",
            expected: "a list from none, password, md5 and scram-sha-256, with ! before all or none of them".to_owned(),
        };
        let forbids = list.trim_start().starts_with('!');
        let mut listed = 0;
        for word in list.split(',').map(str::trim) {
            let word = if forbids { word.strip_prefix('!').ok_or_else(invalid)? } else { word };
            match AuthMethod::WORDS.iter().find(|(known, _)| *known == word) {
                Some(&(_, method)) => listed |= 1 << method as u8,
                // libpq has these too. They can never be used here, so listing them changes nothing.
                None if ["gss", "sspi", "oauth"].contains(&word) => {}
                None => return Err(invalid()),
            }
        }
        match (forbids, listed) {
            (false, 0) => Err(ConfigError::Unsupported { setting: "require_auth", feature: "GSSAPI, SSPI or OAuth" }),
            (false, _) => Ok(AllowedAuth(listed)),
            (true, _) => Ok(AllowedAuth(!listed)),
        }
    }
}
