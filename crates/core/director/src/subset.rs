use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

/// The endpoints that the proxy allows for one request.
#[derive(Clone, Debug, Default)]
pub struct Subset {
    /// An entry without a port stands for every port of its address.
    entries: BTreeSet<(IpAddr, Option<u16>)>,
}

impl Subset {
    pub(crate) fn contains(&self, address: SocketAddr) -> bool {
        [Some(address.port()), None]
            .iter()
            .any(|&port| self.entries.contains(&(address.ip(), port)))
    }
}

/// Reads entries of the form `ip:port` or `ip`. Any other matches nothing.
impl<'a> FromIterator<&'a str> for Subset {
    fn from_iter<I: IntoIterator<Item = &'a str>>(entries: I) -> Self {
        let parse = |entry: &str| match entry.parse::<SocketAddr>() {
            Ok(address) => Some((address.ip(), Some(address.port()))),
            Err(_) => Some((entry.parse().ok()?, None)),
        };
        Self { entries: entries.into_iter().map(str::trim).filter_map(parse).collect() }
    }
}
