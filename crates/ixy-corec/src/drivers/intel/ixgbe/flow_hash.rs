//! The hashes by which Flow Director finds a flow; the driver has to compute them as the chip does.

use crate::port::RuleKey;

pub const BUCKET_KEY: u32 = 0x3dad_14e2;
pub const SIGNATURE_KEY: u32 = 0x174d_3614;
pub const TYPE_UDP: u32 = 1;
pub const TYPE_TCP: u32 = 2;
pub const TYPE_IPV6: u32 = 4;

/// A received packet's fields, folded as far as the hash allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fields {
    pub flow_type: u32,
    pub vlan: u16,
    /// The exclusive or of all words of both addresses.
    pub addresses: u32,
    pub source_port: u16,
    pub destination_port: u16,
    /// The two bytes after the MAC addresses.
    pub flexible: u16,
}

impl Fields {
    /// Rules mask the VLAN and the flexible bytes.
    pub fn of_rule(flow: &RuleKey) -> Self {
        Self {
            flow_type: if flow.is_tcp { TYPE_TCP } else { TYPE_UDP },
            vlan: 0,
            addresses: flow.source.ip().to_bits() ^ flow.destination.ip().to_bits(),
            source_port: flow.source.port(),
            destination_port: flow.destination.port(),
            flexible: 0,
        }
    }

    /// From `ixgbe_atr_compute_perfect_hash_82599`.
    pub fn rule_bucket(&self) -> u32 {
        self.hash(BUCKET_KEY) & 0x1fff
    }

    /// The value of FDIRHASH, from `ixgbe_atr_compute_sig_hash_82599`.
    pub fn signature_and_bucket(&self) -> u32 {
        (self.hash(SIGNATURE_KEY) & 0x7fff) << 16 | self.hash(BUCKET_KEY) & 0x7fff
    }

    /// From `ixgbe_atr_compute_hash_82599`.
    fn hash(&self, key: u32) -> u32 {
        let head = self.flow_type << 16 | u32::from(self.vlan);
        let ports =
            u32::from(self.source_port ^ self.flexible) << 16 | u32::from(self.destination_port);
        let folded = self.addresses ^ ports;
        let high = folded ^ head ^ head >> 16;
        (0..16).fold(0, |hash, bit| {
            // The stream's first word does not meet the key's lowest bit.
            let low = folded.rotate_left(16) ^ if bit == 0 { 0 } else { head ^ head << 16 };
            hash ^ ((key >> bit & 1) * (low >> bit)) ^ ((key >> (bit + 16) & 1) * (high >> bit))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values are what the functions of Intel's Linux driver return.
    #[test]
    fn hashes_agree_with_the_linux_driver() {
        let source = "66.9.149.187:2794".parse().unwrap();
        let destination = "161.142.100.80:1766".parse().unwrap();
        let udp = Fields::of_rule(&RuleKey { is_tcp: false, source, destination });
        assert_eq!(udp.rule_bucket(), 0x7fa);
        let tcp = Fields { flow_type: TYPE_TCP, flexible: 0x0800, ..udp };
        assert_eq!(tcp.signature_and_bucket(), 0x543b_4cf3);
        assert_eq!(Fields { vlan: 7, flexible: 0x8100, ..tcp }.signature_and_bucket(), 0x1c8e_1c92);
    }
}
