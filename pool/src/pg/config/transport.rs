//! The settings for the layers beneath the protocol: TCP and TLS.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use socket2::TcpKeepalive;

use super::keys::Key;
use super::options::Options;
use super::{ConfigError, Environment, SettingFile, SslMode, personal_file};

// libpq leaves these to the system, which takes over two hours to notice a vanished server. Ours take a minute.
const KEEPALIVE_IDLE_SECONDS: u32 = 30;
const KEEPALIVE_INTERVAL_SECONDS: u32 = 10;
const KEEPALIVE_COUNT: u32 = 3;
const USER_TIMEOUT_MILLIS: u32 = 60_000;
/// Past these, every connect would fail with a bare "invalid argument".
const LINUX_LIMITS: [(Key, u32); 3] =
    [(Key::KeepalivesIdle, 32_767), (Key::KeepalivesInterval, 32_767), (Key::KeepalivesCount, 127)];

#[derive(Clone, Debug)]
pub(crate) struct TcpSettings {
    pub(crate) keepalive: Option<TcpKeepalive>,
    pub(crate) user_timeout: Option<Duration>,
}

impl TcpSettings {
    pub(super) fn read(options: &Options) -> Result<TcpSettings, ConfigError> {
        for (key, most) in LINUX_LIMITS {
            if options.count(key)? > Some(most) && options.count(Key::Keepalives)? != Some(0) {
                return Err(options.invalid(key, &format!("at most {most}")));
            }
        }
        // Zero asks for the system's value.
        let chosen = |key, default| Ok(Some(options.count(key)?.unwrap_or(default)).filter(|&n| n > 0));
        let mut keepalive = TcpKeepalive::new();
        if let Some(idle) = chosen(Key::KeepalivesIdle, KEEPALIVE_IDLE_SECONDS)? {
            keepalive = keepalive.with_time(seconds(idle));
        }
        if let Some(interval) = chosen(Key::KeepalivesInterval, KEEPALIVE_INTERVAL_SECONDS)? {
            keepalive = keepalive.with_interval(seconds(interval));
        }
        if let Some(count) = chosen(Key::KeepalivesCount, KEEPALIVE_COUNT)? {
            keepalive = keepalive.with_retries(count);
        }
        let user_timeout = chosen(Key::TcpUserTimeout, USER_TIMEOUT_MILLIS)?;
        Ok(TcpSettings {
            keepalive: chosen(Key::Keepalives, 1)?.map(|_| keepalive),
            user_timeout: user_timeout.map(|millis| Duration::from_millis(millis.into())),
        })
    }
}

pub(super) fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

/// Only paths are kept. The files are read at each connect, so that renewed certificates are picked up.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "tls"), allow(dead_code))]
pub(crate) struct TlsSettings {
    pub(crate) mode: SslMode,
    pub(crate) roots: Option<Roots>,
    pub(crate) certificate: Option<SettingFile>,
    pub(crate) key: Option<SettingFile>,
    /// Where libpq would find a revocation list without being told.
    pub(crate) default_revocations: Option<PathBuf>,
    pub(crate) sends_server_name: bool,
    pub(crate) versions: std::ops::RangeInclusive<TlsVersion>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Roots {
    System,
    File(SettingFile),
    Pem(Arc<[u8]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TlsVersion {
    Obsolete,
    V1_2,
    V1_3,
}

const TLS_VERSIONS: &[(&str, TlsVersion)] = &[
    ("TLSv1", TlsVersion::Obsolete),
    ("TLSv1.1", TlsVersion::Obsolete),
    ("TLSv1.2", TlsVersion::V1_2),
    ("TLSv1.3", TlsVersion::V1_3),
];

impl TlsSettings {
    pub(super) fn read(
        options: &Options,
        pem: Option<Arc<[u8]>>,
        environment: &Environment,
    ) -> Result<Self, ConfigError> {
        let in_home = |name| personal_file(environment, &format!(".postgresql/{name}"), name);
        let roots = match pem {
            Some(pem) => Some(Roots::Pem(pem)),
            None if options.text(Key::Sslrootcert) == Some("system") => Some(Roots::System),
            None => options.file(Key::Sslrootcert, in_home("root.crt")).map(Roots::File),
        };
        let default_mode = match roots {
            Some(Roots::System | Roots::Pem(_)) => SslMode::VerifyFull,
            Some(Roots::File(_)) | None => SslMode::Prefer,
        };
        let mode = options.choice(Key::Sslmode, SslMode::WORDS)?.unwrap_or(default_mode);
        if roots == Some(Roots::System) && mode != SslMode::VerifyFull {
            return Err(ConfigError::WeakModeForSystemRoots);
        }
        if mode >= SslMode::Require && !cfg!(feature = "tls") {
            return Err(ConfigError::TlsNotBuilt);
        }

        let oldest = options.choice(Key::SslMinProtocolVersion, TLS_VERSIONS)?.unwrap_or(TlsVersion::V1_2);
        let newest = options.choice(Key::SslMaxProtocolVersion, TLS_VERSIONS)?.unwrap_or(TlsVersion::V1_3);
        if newest < oldest.max(TlsVersion::V1_2) {
            return Err(options.invalid(Key::SslMaxProtocolVersion, "at least TLSv1.2, and not below the minimum"));
        }

        let offers_certificate =
            !options.text(Key::Sslcertmode).is_some_and(|mode| mode.eq_ignore_ascii_case("disable"));
        Ok(TlsSettings {
            mode,
            roots,
            certificate: options.file(Key::Sslcert, in_home("postgresql.crt")).filter(|_| offers_certificate),
            key: options.file(Key::Sslkey, in_home("postgresql.key")),
            default_revocations: in_home("root.crl"),
            sends_server_name: options.count(Key::Sslsni)? != Some(0),
            versions: oldest..=newest,
        })
    }
}
