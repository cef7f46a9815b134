//! Networks of either IP version.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

/// A network: an address with no bit set past a length. Prefixes sort by address, then by length.
///
/// ```
/// let network: ixy_packet::Prefix = "192.0.2.0/24".parse()?;
/// assert!(network.contains([192, 0, 2, 7]) && !network.contains([192, 0, 3, 7]));
/// # Ok::<(), ixy_packet::PrefixError>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Prefix {
    address: IpAddr,
    length: u8,
}

impl Prefix {
    /// The network of this length that holds `address`, if addresses are that long.
    #[inline]
    pub fn containing(address: impl Into<IpAddr>, length: u8) -> Option<Self> {
        let mask = !u128::MAX.checked_shr(length.into()).unwrap_or(0);
        let address = match address.into() {
            IpAddr::V4(address) if length <= 32 => {
                Ipv4Addr::from_bits(address.to_bits() & (mask >> 96) as u32).into()
            }
            IpAddr::V6(address) if length <= 128 => {
                Ipv6Addr::from_bits(address.to_bits() & mask).into()
            }
            _ => return None,
        };
        Some(Self { address, length })
    }

    /// The network that holds only `address`.
    #[inline]
    pub fn host(address: impl Into<IpAddr>) -> Self {
        let address = address.into();
        Self { address, length: if address.is_ipv4() { 32 } else { 128 } }
    }

    /// Its first address.
    #[inline]
    pub fn address(self) -> IpAddr {
        self.address
    }

    /// How many leading bits its addresses share.
    #[inline]
    pub fn length(self) -> u8 {
        self.length
    }

    /// Whether it holds only one address.
    #[inline]
    pub fn is_host(self) -> bool {
        self == Self::host(self.address)
    }

    /// Whether it holds `address`. It holds none of the other IP version.
    #[inline]
    pub fn contains(self, address: impl Into<IpAddr>) -> bool {
        let shared = match (self.address, address.into()) {
            (IpAddr::V4(own), IpAddr::V4(other)) => {
                (own.to_bits() ^ other.to_bits()).leading_zeros()
            }
            (IpAddr::V6(own), IpAddr::V6(other)) => {
                (own.to_bits() ^ other.to_bits()).leading_zeros()
            }
            _ => return false,
        };
        shared >= self.length.into()
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.address, self.length)
    }
}

/// `ADDRESS/LENGTH`, or an address alone for one host. Bits past the length are refused.
impl FromStr for Prefix {
    type Err = PrefixError;

    fn from_str(text: &str) -> Result<Self, PrefixError> {
        let refuse = |meant| PrefixError { text: text.to_owned(), meant };
        let Some((address, length)) = text.split_once('/') else {
            return text.parse::<IpAddr>().map(Self::host).map_err(|_| refuse(None));
        };
        let address: IpAddr = address.parse().map_err(|_| refuse(None))?;
        let prefix = length.parse().ok().and_then(|length| Self::containing(address, length));
        prefix.filter(|prefix| prefix.address == address).ok_or_else(|| refuse(prefix))
    }
}

/// Text that is no [`Prefix`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PrefixError {
    text: String,
    meant: Option<Prefix>,
}

impl fmt::Display for PrefixError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.text.escape_debug();
        match self.meant {
            Some(meant) => {
                write!(formatter, "`{text}` has bits set past its length; write {meant}")
            }
            None => write!(
                formatter,
                "`{text}` is not a network; write it like 192.0.2.0/24 or 2001:db8::/32"
            ),
        }
    }
}

impl std::error::Error for PrefixError {}
