use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;
use std::str::FromStr;

/// An endpoint's labels, as on a Kubernetes pod.
///
/// ```
/// # use warmlane_types::*;
/// let mut endpoint: EndpointSpec = "vllm-0:8000".parse()?;
/// endpoint.labels = Labels::from([("zone".into(), "west".into())]);
/// assert_eq!(endpoint.labels["zone"], "west");
/// # Ok::<(), AddressError>(())
/// ```
pub type Labels = BTreeMap<String, String>;

/// A model server that requests can be sent to.
///
/// ```
/// # use warmlane_types::*;
/// let labels = Labels::from([("zone".into(), "west".into())]);
/// let endpoint = Endpoint::new(EndpointId::new("lab", "a"), ([192, 0, 2, 1], 8000).into(), labels);
///
/// assert_eq!(endpoint.id().name(), "a");
/// assert_eq!(endpoint.address().port(), 8000);
/// assert_eq!(endpoint.label("zone"), Some("west"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    id: EndpointId,
    key: EndpointKey,
    address: SocketAddr,
    labels: Labels,
    node_name: String,
    node_ip: Option<IpAddr>,
}

impl Endpoint {
    /// The endpoint `id`, reached at `address`.
    pub fn new(id: EndpointId, address: SocketAddr, labels: Labels) -> Self {
        let key = EndpointKey(xxhash_rust::xxh3::xxh3_64(format!("{id} {address}").as_bytes()));
        Self { id, key, address, labels, node_name: String::new(), node_ip: None }
    }

    /// Says which machine it runs on.
    ///
    /// ```
    /// # use warmlane_types::*;
    /// let id = EndpointId::new("lab", "vllm-0-rank-1");
    /// let endpoint = Endpoint::new(id, ([192, 0, 2, 1], 8001).into(), Labels::new());
    /// assert_eq!((endpoint.pod_name(), endpoint.node_name()), ("vllm-0", None));
    ///
    /// let endpoint = endpoint.on_node("gpu-7", Some([192, 0, 2, 200].into()));
    /// assert_eq!(endpoint.node_name(), Some("gpu-7"));
    /// assert_eq!(endpoint.node_ip(), Some([192, 0, 2, 200].into()));
    /// ```
    #[must_use]
    pub fn on_node(self, name: impl Into<String>, ip: Option<IpAddr>) -> Self {
        Self { node_name: name.into(), node_ip: ip, ..self }
    }

    /// The name of its machine, if discovery has given one to [`Endpoint::on_node`].
    pub fn node_name(&self) -> Option<&str> {
        Some(self.node_name.as_str()).filter(|name| !name.is_empty())
    }

    /// The address of its machine, if discovery has given one to [`Endpoint::on_node`].
    pub fn node_ip(&self) -> Option<IpAddr> {
        self.node_ip
    }

    /// Its name without the `-rank-N` that tells the endpoints of one pod apart.
    pub fn pod_name(&self) -> &str {
        match self.id.name.rsplit_once("-rank-") {
            Some((pod, rank)) if rank.parse::<u16>().is_ok() => pod,
            _ => &self.id.name,
        }
    }

    /// Its name, unique in the pool.
    pub fn id(&self) -> &EndpointId {
        &self.id
    }

    /// A hash of its id and address, for use as a map key. A pod that is replaced gets a new one.
    pub fn key(&self) -> EndpointKey {
        self.key
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// All its labels.
    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    /// The value of one label.
    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.get(name).map(String::as_str)
    }
}

/// An endpoint's name, shown as `namespace/name`.
///
/// ```
/// # use warmlane_types::*;
/// let id = EndpointId::new(EndpointId::DEFAULT_NAMESPACE, "vllm-0");
/// assert_eq!((id.namespace(), id.name()), ("default", "vllm-0"));
/// assert_eq!(id.to_string(), "default/vllm-0");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EndpointId {
    namespace: String,
    name: String,
}

impl EndpointId {
    /// The namespace of an endpoint that states none.
    pub const DEFAULT_NAMESPACE: &str = "default";

    /// The endpoint `name` in `namespace`.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The part before the slash.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The part after the slash.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Display for EndpointId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// A compact stand-in for an [`Endpoint`] that is the same in every process.
///
/// ```
/// # use warmlane_types::*;
/// let key_at = |address: [u8; 4]| -> EndpointKey {
///     Endpoint::new(EndpointId::new("lab", "a"), (address, 8000).into(), Labels::new()).key()
/// };
/// assert_eq!(key_at([192, 0, 2, 1]), key_at([192, 0, 2, 1]));
/// // The pod that replaces it has the same name, and an empty cache.
/// assert_ne!(key_at([192, 0, 2, 1]), key_at([192, 0, 2, 2]));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EndpointKey(u64);

#[doc(hidden)]
impl EndpointKey {
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    pub fn to_bits(self) -> u64 {
        self.0
    }
}

/// An endpoint as discovery reports it. The pool resolves a host name to an address.
///
/// ```
/// # use warmlane_types::*;
/// let named = EndpointSpec::new(EndpointId::new("lab", "a"), "[::1]", "8000".parse()?)?;
/// assert_eq!((named.host.as_str(), named.port), ("::1", 8000));
///
/// let parsed: EndpointSpec = "vllm-0:8000".parse()?;
/// assert_eq!(parsed.id.to_string(), "default/vllm-0:8000");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EndpointSpec {
    /// Its name, unique in the pool.
    pub id: EndpointId,
    /// An IP address without brackets, or a host name.
    pub host: String,
    /// The port that serves inference.
    pub port: u16,
    /// Its labels.
    pub labels: Labels,
}

impl EndpointSpec {
    /// An endpoint without labels. `host` is an IP address, in brackets or not, or a host name.
    pub fn new(id: EndpointId, host: &str, port: NonZeroU16) -> Result<Self, AddressError> {
        let bare = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
        if bare.parse::<IpAddr>().is_err() && !is_host_name(host) {
            return Err(AddressError::Host(host.to_owned()));
        }
        Ok(Self { id, host: bare.to_owned(), port: port.get(), labels: Labels::new() })
    }
}

/// Reads `host:port` as an endpoint named by that text.
impl FromStr for EndpointSpec {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let shape_error = || AddressError::Shape(text.to_owned());
        let (host, port) = text.rsplit_once(':').ok_or_else(shape_error)?;
        if text.contains('/') || (host.contains(':') && !host.ends_with(']')) {
            return Err(shape_error());
        }
        let port = port.parse().map_err(|_| AddressError::Port(port.to_owned()))?;
        Self::new(EndpointId::new(EndpointId::DEFAULT_NAMESPACE, text), host, port)
    }
}

fn is_host_name(host: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    // Digits and dots alone are a mistyped IPv4 address, which a resolver might still accept.
    let is_numeric = host.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    !is_numeric && host.strip_suffix('.').unwrap_or(host).split('.').all(is_label)
}

/// Why text is not the address of an endpoint.
///
/// ```
/// # use warmlane_types::*;
/// let error = "vllm-0:http".parse::<EndpointSpec>().unwrap_err();
/// assert_eq!(error, AddressError::Port("http".into()));
/// assert_eq!(error.to_string(), r#""http" is not a port from 1 to 65535"#);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AddressError {
    /// It is not `host:port`.
    #[error("{0:?} is not host:port, as in 10.0.0.1:8000, [::1]:8000 or vllm-0:8000")]
    Shape(String),
    /// The host is malformed.
    #[error("{0:?} is neither an IP address nor a host name")]
    Host(String),
    /// The port is malformed.
    #[error("{0:?} is not a port from 1 to 65535")]
    Port(String),
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<(String, u16), AddressError> {
        text.parse::<EndpointSpec>().map(|spec| (spec.host, spec.port))
    }

    #[test]
    fn reads_addresses_and_host_names() {
        assert_eq!(parse("10.0.0.1:8000"), Ok(("10.0.0.1".into(), 8000)));
        assert_eq!(parse("[::1]:80"), Ok(("::1".into(), 80)));
        assert_eq!(parse("vllm-0.lab.svc.:1"), Ok(("vllm-0.lab.svc.".into(), 1)));
    }

    #[test]
    fn names_what_is_wrong() {
        for text in ["vllm", "::1:80", "http://vllm:8000", "[::1]"] {
            assert_eq!(parse(text), Err(AddressError::Shape(text.into())));
        }
        assert_eq!(parse("vllm:0"), Err(AddressError::Port("0".into())));
        assert_eq!(parse("10.0.1:80"), Err(AddressError::Host("10.0.1".into())));
        assert_eq!(parse("a b:80"), Err(AddressError::Host("a b".into())));
        assert_eq!(parse(":80"), Err(AddressError::Host(String::new())));
    }
}
