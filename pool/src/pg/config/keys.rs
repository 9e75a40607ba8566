//! Every key that libpq knows, as of PostgreSQL 18, with the environment variable that stands in for it.

macro_rules! keys {
    ($($key:ident $name:literal $($variable:literal)?,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Key { $($key,)* }

        impl Key {
            pub(super) const ALL: &[Key] = &[$(Key::$key,)*];

            pub(super) fn name(self) -> &'static str {
                match self { $(Key::$key => $name,)* }
            }

            pub(super) fn variable(self) -> Option<&'static str> {
                match self { $(Key::$key => None $(.or(Some($variable)))?,)* }
            }
        }
    };
}

keys! {
    Host "host" "PGHOST",
    Hostaddr "hostaddr" "PGHOSTADDR",
    Port "port" "PGPORT",
    Dbname "dbname" "PGDATABASE",
    User "user" "PGUSER",
    Password "password" "PGPASSWORD",
    Passfile "passfile" "PGPASSFILE",
    Service "service" "PGSERVICE",
    Options "options" "PGOPTIONS",
    ApplicationName "application_name" "PGAPPNAME",
    FallbackApplicationName "fallback_application_name",
    TargetSessionAttrs "target_session_attrs" "PGTARGETSESSIONATTRS",
    LoadBalanceHosts "load_balance_hosts" "PGLOADBALANCEHOSTS",
    RequireAuth "require_auth" "PGREQUIREAUTH",
    ChannelBinding "channel_binding" "PGCHANNELBINDING",

    ConnectTimeout "connect_timeout" "PGCONNECT_TIMEOUT",
    Keepalives "keepalives",
    KeepalivesIdle "keepalives_idle",
    KeepalivesInterval "keepalives_interval",
    KeepalivesCount "keepalives_count",
    TcpUserTimeout "tcp_user_timeout",

    Sslmode "sslmode" "PGSSLMODE",
    Requiressl "requiressl" "PGREQUIRESSL",
    Sslrootcert "sslrootcert" "PGSSLROOTCERT",
    Sslcert "sslcert" "PGSSLCERT",
    Sslkey "sslkey" "PGSSLKEY",
    Sslcertmode "sslcertmode" "PGSSLCERTMODE",
    Sslsni "sslsni" "PGSSLSNI",
    SslMinProtocolVersion "ssl_min_protocol_version" "PGSSLMINPROTOCOLVERSION",
    SslMaxProtocolVersion "ssl_max_protocol_version" "PGSSLMAXPROTOCOLVERSION",

    // Refused, unless the value asks for nothing: see `UNSUPPORTED`. PGCLIENTENCODING is left out, because it
    // describes someone's terminal and not this program's strings.
    ClientEncoding "client_encoding",
    Replication "replication",
    Gssencmode "gssencmode" "PGGSSENCMODE",
    Sslnegotiation "sslnegotiation" "PGSSLNEGOTIATION",
    Sslpassword "sslpassword",
    Sslcrl "sslcrl" "PGSSLCRL",
    Sslcrldir "sslcrldir" "PGSSLCRLDIR",
    Sslkeylogfile "sslkeylogfile",
    Requirepeer "requirepeer" "PGREQUIREPEER",
    MinProtocolVersion "min_protocol_version" "PGMINPROTOCOLVERSION",
    ScramClientSecret "scram_client_key",
    ScramServerSecret "scram_server_key",
    OauthIssuer "oauth_issuer",
    OauthClientId "oauth_client_id",
    OauthClientSecret "oauth_client_secret",
    OauthScope "oauth_scope",

    // Accepted and without effect: each only permits or tunes something that is never used.
    Sslcompression "sslcompression",
    MaxProtocolVersion "max_protocol_version",
    Krbsrvname "krbsrvname",
    Gsslib "gsslib",
    Gssdelegation "gssdelegation",
}

/// A key, the feature that it asks for, and the values with which it asks for nothing.
pub(super) const UNSUPPORTED: &[(Key, &str, &[&str])] = &[
    (Key::ClientEncoding, "an encoding other than UTF8", &["utf8", "utf-8", "unicode", "auto"]),
    (Key::Replication, "a replication connection", &["0", "false", "off", "no"]),
    (Key::Gssencmode, "GSSAPI encryption", &["disable", "prefer"]),
    (Key::Sslnegotiation, "direct TLS negotiation", &["postgres"]),
    (Key::Sslcertmode, "proof that the server wanted a client certificate", &["disable", "allow"]),
    (Key::Sslpassword, "an encrypted client key", &[]),
    (Key::Sslcrl, "certificate revocation lists", &[]),
    (Key::Sslcrldir, "certificate revocation lists", &[]),
    (Key::Sslkeylogfile, "a log of TLS keys", &[]),
    (Key::Requirepeer, "a check of the socket's owner", &[]),
    (Key::MinProtocolVersion, "a protocol later than 3.0", &["3.0"]),
    (Key::ScramClientSecret, "SCRAM pass-through", &[]),
    (Key::ScramServerSecret, "SCRAM pass-through", &[]),
    (Key::OauthIssuer, "OAuth", &[]),
    (Key::OauthClientId, "OAuth", &[]),
    (Key::OauthClientSecret, "OAuth", &[]),
    (Key::OauthScope, "OAuth", &[]),
];

impl Key {
    pub(crate) fn named(name: &str) -> Option<Key> {
        Key::ALL.iter().copied().find(|key| key.name() == name)
    }

    pub(super) fn is_secret(self) -> bool {
        matches!(self, Key::Password | Key::Sslpassword | Key::OauthClientSecret)
    }

    /// Whether a value that looks like further settings may be just what was meant.
    pub(super) fn is_free_text(self) -> bool {
        self.is_secret() || matches!(self, Key::Options | Key::ApplicationName | Key::FallbackApplicationName)
    }

    pub(super) fn is_path(self) -> bool {
        matches!(self, Key::Passfile | Key::Sslrootcert | Key::Sslcert | Key::Sslkey)
    }
}
