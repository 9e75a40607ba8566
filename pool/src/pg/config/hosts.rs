//! Joins the `host`, `hostaddr` and `port` lists into the servers to try.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use super::ConfigError;
use super::keys::Key;
use super::options::Options;

const DEFAULT_PORT: u16 = 5432;

/// libpq's default is fixed when it is built. These are what Linux distributions and everyone else choose.
const DEFAULT_HOST: &str = if cfg!(target_os = "linux") {
    "/var/run/postgresql"
} else if cfg!(unix) {
    "/tmp"
} else {
    "localhost"
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Host {
    pub(crate) address: Address,
    pub(crate) port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Address {
    /// With an `ip`, the name is not looked up, and serves only for the certificate and the password file.
    Tcp { name: String, ip: Option<IpAddr> },
    /// The socket's folder, as it was written, since the password file is matched against that.
    Unix(String),
}

impl Host {
    pub(crate) fn socket_in(&self, folder: &str) -> PathBuf {
        Path::new(folder).join(format!(".s.PGSQL.{}", self.port))
    }

    pub(super) fn name_in_passfile(&self) -> String {
        match &self.address {
            Address::Unix(folder) if folder == DEFAULT_HOST => "localhost".to_owned(),
            Address::Tcp { name, .. } | Address::Unix(name) => name.clone(),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.address {
            Address::Tcp { name, .. } if name.contains(':') => write!(f, "[{name}]:{}", self.port),
            Address::Tcp { name, .. } => write!(f, "{name}:{}", self.port),
            Address::Unix(folder) => self.socket_in(folder).display().fmt(f),
        }
    }
}

pub(super) fn list(options: &Options) -> Result<Vec<Host>, ConfigError> {
    let split = |key| options.text(key).map_or(Vec::new(), |text| text.split(',').map(str::trim).collect());
    let (names, ips, mut ports) = (split(Key::Host), split(Key::Hostaddr), split(Key::Port));
    // A URI with several hosts and no ports gives a list of empty ports, which must also suit a host set by field.
    if ports.iter().all(|port| port.is_empty()) {
        ports.clear();
    }
    let hosts = if names.is_empty() { ips.len().max(1) } else { names.len() };
    let mismatch = |key, entries| Err(ConfigError::ListMismatch { setting: options.setting(key), entries, hosts });
    if !ips.is_empty() && ips.len() != hosts {
        return mismatch(Key::Hostaddr, ips.len());
    }
    if ports.len() > 1 && ports.len() != hosts {
        return mismatch(Key::Port, ports.len());
    }
    (0..hosts).map(|i| host(options, entry(&names, i), entry(&ips, i), entry(&ports, i))).collect()
}

/// A list of one applies to every host, and an empty entry means the default.
fn entry<'a>(list: &[&'a str], index: usize) -> Option<&'a str> {
    list.get(index).or(list.first()).copied().filter(|entry| !entry.is_empty())
}

fn host(options: &Options, name: Option<&str>, ip: Option<&str>, port: Option<&str>) -> Result<Host, ConfigError> {
    let port = port.map_or(Some(DEFAULT_PORT), |port| port.parse().ok().filter(|&port| port != 0));
    let port = port.ok_or_else(|| options.invalid(Key::Port, "a number from 1 to 65535"))?;
    let name = name.or(ip).unwrap_or(DEFAULT_HOST);
    let ip = ip.map(str::parse).transpose().map_err(|_| options.invalid(Key::Hostaddr, "a numeric IP address"))?;
    let address = if name.starts_with('/') && ip.is_none() {
        Address::Unix(name.to_owned())
    } else if name.starts_with('@') {
        return Err(options.unsupported(Key::Host, "a socket in the abstract namespace"));
    } else if name.contains('@') || name.contains("://") || name.matches(':').count() == 1 {
        return Err(options.invalid(Key::Host, "a host name, an IP address or a folder, with no user or port"));
    } else {
        Address::Tcp { name: name.to_owned(), ip }
    };
    Ok(Host { address, port })
}
