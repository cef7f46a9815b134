//! The 82599's registers, under the datasheet's names, as Linux's and DPDK's drivers use them.

pub const CTRL: u32 = 0x00000;
pub const CTRL_MASTER_DISABLE: u32 = 1 << 2;
pub const CTRL_LINK_RESET: u32 = 1 << 3;
pub const CTRL_RESET: u32 = 1 << 26;
pub const STATUS: u32 = 0x00008;
pub const STATUS_MASTER_ENABLED: u32 = 1 << 19;

pub const ESDP: u32 = 0x00020;
pub const ESDP_MODULE_PRESENT: u32 = 1 << 2;
pub const ESDP_LASER_OFF: u32 = 1 << 3;
pub const ESDP_LASER_IS_OUTPUT: u32 = 1 << 11;
pub const I2CCTL: u32 = 0x00028;
pub const MSCA: u32 = 0x0425C;
pub const MSRWD: u32 = 0x04260;
pub const AUTOC: u32 = 0x042A0;
pub const AUTOC_FORCE_LINK_UP: u32 = 1;
pub const AUTOC_RESTART: u32 = 1 << 12;
pub const AUTOC_MODE: u32 = 7 << 13;
pub const AUTOC_MODE_1G: u32 = 0;
pub const AUTOC_MODE_1G_NEGOTIATED: u32 = 2 << 13;
pub const AUTOC_MODE_10G_SERIAL: u32 = 3 << 13;
pub const LINKS: u32 = 0x042A4;
pub const AUTOC2: u32 = 0x042A8;
pub const ANLP1: u32 = 0x042B0;
pub const CORECTL: u32 = 0x14F00;

pub const EEC: u32 = 0x10010;
pub const EEC_AUTO_READ_DONE: u32 = 1 << 9;
pub const EERD: u32 = 0x10014;
pub const SWSM: u32 = 0x10140;
pub const SWSM_SMBI: u32 = 1;
pub const SWSM_SWESMBI: u32 = 2;
pub const FWSM: u32 = 0x10148;
pub const FWSM_VALID: u32 = 1 << 15;
pub const SW_FW_SYNC: u32 = 0x10160;
pub const SYNC_EITHER_PHY: u32 = 3 << 1;
pub const SYNC_MAC: u32 = 1 << 3;

pub const EICR: u32 = 0x00800;
pub const EICS: u32 = 0x00808;
pub const EIAC: u32 = 0x00810;
pub const EIMS: u32 = 0x00880;
pub const EIMC: u32 = 0x00888;
pub const EIAM: u32 = 0x00890;
pub const GPIE: u32 = 0x00898;
pub const GPIE_MSIX: u32 = 1 << 4;
pub const GPIE_READ_CLEARS_OTHER_ONLY: u32 = 1 << 5;
pub const GPIE_AUTO_MASK: u32 = 1 << 30;
pub const IVAR: u32 = 0x00900;
pub const IVAR_MISC: u32 = 0x00A00;
pub const EICS_EX: u32 = 0x00A90;
pub const EIMS_EX: u32 = 0x00AA0;
pub const EIMC_EX: u32 = 0x00AB0;
pub const EIAM_EX: u32 = 0x00AD0;

pub const fn eitr(vector: u32) -> u32 {
    if vector < 24 { 0x00820 + 4 * vector } else { 0x12300 + 4 * (vector - 24) }
}

pub const HLREG0: u32 = 0x04240;
pub const HLREG0_TX_CRC: u32 = 1;
pub const HLREG0_STRIP_CRC: u32 = 1 << 1;
pub const HLREG0_JUMBO: u32 = 1 << 2;
pub const HLREG0_TX_PAD: u32 = 1 << 10;
pub const HLREG0_LOOPBACK: u32 = 1 << 15;
pub const MAXFRS: u32 = 0x04268;

pub const RDRXCTL: u32 = 0x02F00;
pub const RDRXCTL_STRIP_CRC: u32 = 1 << 1;
pub const RDRXCTL_DMA_READY: u32 = 1 << 3;
pub const RXCTRL: u32 = 0x03000;
pub const RXCTRL_ENABLE: u32 = 1;
pub const RXPBSIZE: u32 = 0x03C00;
pub const RXCSUM: u32 = 0x05000;
pub const RXCSUM_REPORT_HASH: u32 = 1 << 13;
pub const FCTRL: u32 = 0x05080;
pub const FCTRL_ALL_MULTICAST: u32 = 1 << 8;
pub const FCTRL_ALL_UNICAST: u32 = 1 << 9;
pub const FCTRL_BROADCAST: u32 = 1 << 10;
pub const VLNCTRL: u32 = 0x05088;
pub const VLNCTRL_FILTER: u32 = 1 << 30;
pub const MCSTCTRL: u32 = 0x05090;
pub const MCSTCTRL_FILTER: u32 = 1 << 2;
pub const MTA: u32 = 0x05200;
pub const VFTA: u32 = 0x0A000;
/// 128 pairs of RAL and RAH.
pub const RAL: u32 = 0x0A200;
pub const RAH_VALID: u32 = 1 << 31;
pub const RETA: u32 = 0x0EB00;
pub const RSSRK: u32 = 0x0EB80;
pub const RSSRK_WORDS: u32 = 10;
pub const MRQC: u32 = 0x0EC80;
pub const FDIRCTRL: u32 = 0x0EE00;
pub const FDIRCMD: u32 = 0x0EE2C;

pub const DMATXCTL: u32 = 0x04A80;
pub const DMATXCTL_ENABLE: u32 = 1;
pub const SECTXCTRL: u32 = 0x08800;
pub const SECTXSTAT: u32 = 0x08804;
pub const SECRXCTRL: u32 = 0x08D00;
pub const SECRXSTAT: u32 = 0x08D04;
pub const SEC_OFFLOAD_OFF: u32 = 1;
pub const SEC_PATH_HALTED: u32 = 1 << 1;
pub const SEC_READY: u32 = 1;
pub const SEC_NO_IPSEC: u32 = 1 << 1;

pub const QUEUES: u16 = 128;

pub const fn rx_block(queue: u16) -> u32 {
    (if queue < 64 { 0x01000 } else { 0x0C000 }) + 0x40 * queue as u32
}

pub const fn tx_block(queue: u16) -> u32 {
    0x06000 + 0x40 * queue as u32
}

// Offsets within a queue's block. The first six are the same in both directions.
pub const BASE_LOW: u32 = 0x00;
pub const BASE_HIGH: u32 = 0x04;
pub const LENGTH: u32 = 0x08;
pub const HEAD: u32 = 0x10;
pub const TAIL: u32 = 0x18;
pub const CONTROL: u32 = 0x28;
pub const DCA_RXCTRL: u32 = 0x0C;
pub const SRRCTL: u32 = 0x14;
pub const TDWBAL: u32 = 0x38;

pub const CONTROL_ENABLE: u32 = 1 << 25;
pub const CONTROL_FLUSH: u32 = 1 << 26;
pub const RXDCTL_STRIP_VLAN: u32 = 1 << 30;
pub const SRRCTL_DROP: u32 = 1 << 28;

/// Registers that also answer at their 82598 address: that, their own, their count and the
/// distance between them at their own.
const ALIASES: [(u32, u32, u32, u32); 6] = [
    (0x02100, rx_block(0) + SRRCTL, 16, 0x40),
    (0x02200, rx_block(0) + DCA_RXCTRL, 16, 0x40),
    (0x05400, RAL, 32, 4),
    (0x05818, MRQC, 1, 4),
    (0x05C00, RETA, 32, 4),
    (0x05C80, RSSRK, RSSRK_WORDS, 4),
];

/// The old and the own address of each register that has two.
pub fn aliases() -> impl Iterator<Item = (u32, u32)> {
    ALIASES.into_iter().flat_map(|(old, own, count, stride)| {
        (0..count).map(move |index| (old + 4 * index, own + stride * index))
    })
}
