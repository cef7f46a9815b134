//! The register map, after DPDK's `i40e/base/i40e_register.h`, and who may write what.

use std::ops::Range;

/// Registers that repeat for each queue, vector or function.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Array {
    base: u32,
    stride: u32,
    pub len: u16,
}

impl Array {
    const fn new(base: u32, stride: u32, len: u16) -> Self {
        Self { base, stride, len }
    }

    const fn single(offset: u32) -> Self {
        Self::new(offset, 4, 1)
    }

    #[inline]
    pub fn at(self, index: impl Into<u32>) -> u32 {
        self.base + index.into() * self.stride
    }

    pub fn index_of(self, offset: u32) -> Option<u16> {
        let distance = offset.checked_sub(self.base)?;
        (distance.is_multiple_of(self.stride) && distance / self.stride < self.len.into())
            .then_some((distance / self.stride) as u16)
    }

    /// The offsets of the first `count`.
    pub fn first(self, count: u16) -> impl Iterator<Item = u32> {
        (0..count).map(move |index| self.at(index))
    }
}

/// The queue pairs of one function.
pub(super) const QUEUES: u16 = 128;
pub(super) const VECTORS: u16 = 129;
pub(super) const TX_CONTEXT_LEN: usize = 128;
pub(super) const RX_CONTEXT_LEN: usize = 32;
/// The queues of the whole card. A function numbers its own from zero.
pub(super) const CARD_QUEUES: u16 = 1536;

// Identity, resets and the NVM.
pub(super) const PFGEN_CTRL: u32 = 0x09_2400;
pub(super) const PF_FUNC_RID: u32 = 0x09_C000;
pub(super) const GLNVM_ULD: u32 = 0x0B_6008;
pub(super) const GLNVM_GENS: u32 = 0x0B_6100;
pub(super) const GLNVM_FLA: u32 = 0x0B_6108;
pub(super) const GLNVM_SRCTL: u32 = 0x0B_6110;
pub(super) const GLNVM_SRDATA: u32 = 0x0B_6114;
pub(super) const GLGEN_RSTCTL: u32 = 0x0B_8180;
pub(super) const GLGEN_RSTAT: u32 = 0x0B_8188;
pub(super) const GLPCI_CNF2: u32 = 0x0B_E494;
pub(super) const PFLAN_QALLOC: u32 = 0x1C_0400;
pub(super) const PFGEN_PORTNUM: u32 = 0x1C_0480;
pub(super) const PRT_L2TAGSEN: u32 = 0x1C_0B20;
pub(super) const PRTGL_SAH: u32 = 0x1E_2140;
pub(super) const PRTDCB_MFLCN: u32 = 0x1E_2400;
pub(super) const PRTDCB_FCCFG: u32 = 0x1E_4640;
pub(super) const PRTMAC_LINKSTA: u32 = 0x1E_2420;
pub(super) const PRTMAC_MACC: u32 = 0x1E_24E0;

// The admin queue: commands at index 0, events at index 1.
pub(super) const PF_AQBAL: Array = Array::new(0x08_0000, 0x80, 2);
pub(super) const PF_AQBAH: Array = Array::new(0x08_0100, 0x80, 2);
pub(super) const PF_AQLEN: Array = Array::new(0x08_0200, 0x80, 2);
pub(super) const PF_AQH: Array = Array::new(0x08_0300, 0x80, 2);
pub(super) const PF_AQT: Array = Array::new(0x08_0400, 0x80, 2);

// The host memory cache.
pub(super) const PFHMC_SDCMD: u32 = 0x0C_0000;
pub(super) const PFHMC_SDDATALOW: u32 = 0x0C_0100;
pub(super) const PFHMC_SDDATAHIGH: u32 = 0x0C_0200;
pub(super) const GLHMC_LANTXOBJSZ: u32 = 0x0C_2004;
pub(super) const GLHMC_LANQMAX: u32 = 0x0C_2008;
pub(super) const GLHMC_LANRXOBJSZ: u32 = 0x0C_200C;
pub(super) const GLHMC_FCOEDDPOBJSZ: u32 = 0x0C_2010;
pub(super) const GLHMC_FCOEMAX: u32 = 0x0C_2014;
pub(super) const GLHMC_FCOEFOBJSZ: u32 = 0x0C_2018;
pub(super) const GLHMC_FCOEFMAX: u32 = 0x0C_20D0;
pub(super) const GLHMC_LANTXBASE: Array = Array::new(0x0C_6200, 4, 16);
pub(super) const GLHMC_LANTXCNT: Array = Array::new(0x0C_6300, 4, 16);
pub(super) const GLHMC_LANRXBASE: Array = Array::new(0x0C_6400, 4, 16);
pub(super) const GLHMC_LANRXCNT: Array = Array::new(0x0C_6500, 4, 16);
const GLHMC_FCOEDDPBASE: Array = Array::new(0x0C_6600, 4, 16);
const GLHMC_FCOEDDPCNT: Array = Array::new(0x0C_6700, 4, 16);
const GLHMC_FCOEFBASE: Array = Array::new(0x0C_6800, 4, 16);
const GLHMC_FCOEFCNT: Array = Array::new(0x0C_6900, 4, 16);

// Queues.
pub(super) const QTX_HEAD: Array = Array::new(0x0E_4000, 4, CARD_QUEUES);
pub(super) const PF_MDET_TX: u32 = 0x0E_6400;
pub(super) const GL_MDET_TX: u32 = 0x0E_6480;
pub(super) const GLLAN_TXPRE_QDIS: Array = Array::new(0x0E_6500, 4, 12);
pub(super) const QTX_ENA: Array = Array::new(0x10_0000, 4, CARD_QUEUES);
pub(super) const QTX_CTL: Array = Array::new(0x10_4000, 4, CARD_QUEUES);
pub(super) const QTX_TAIL: Array = Array::new(0x10_8000, 4, CARD_QUEUES);
pub(super) const QRX_ENA: Array = Array::new(0x12_0000, 4, CARD_QUEUES);
pub(super) const QRX_TAIL: Array = Array::new(0x12_8000, 4, CARD_QUEUES);
pub(super) const PF_MDET_RX: u32 = 0x12_A400;
pub(super) const GLLAN_RCTL_0: u32 = 0x12_A500;
pub(super) const GL_MDET_RX: u32 = 0x12_A510;

// Interrupts. Vector 0 has registers of its own, and vector n uses index n - 1.
pub(super) const PFINT_ITRN: [Array; 3] =
    [Array::new(0x03_0000, 4, 512), Array::new(0x03_0800, 4, 512), Array::new(0x03_1000, 4, 512)];
pub(super) const PFINT_DYN_CTLN: Array = Array::new(0x03_4800, 4, 512);
pub(super) const PFINT_LNKLSTN: Array = Array::new(0x03_5000, 4, 512);
pub(super) const PFINT_ITR0: Array = Array::new(0x03_8000, 0x80, 3);
pub(super) const PFINT_DYN_CTL0: u32 = 0x03_8480;
pub(super) const PFINT_LNKLST0: u32 = 0x03_8500;
pub(super) const PFINT_ICR0: u32 = 0x03_8780;
pub(super) const PFINT_ICR0_ENA: u32 = 0x03_8800;
pub(super) const QINT_RQCTL: Array = Array::new(0x03_A000, 4, CARD_QUEUES);
pub(super) const QINT_TQCTL: Array = Array::new(0x03_C000, 4, CARD_QUEUES);
pub(super) const GLINT_CTL: u32 = 0x03_F800;

// Receive-side scaling.
pub(super) const GLQF_HKEY: u32 = 0x27_0140;
pub(super) const PRTQF_CTL_0: u32 = 0x25_6E60;
pub(super) const PFQF_CTL_0: u32 = 0x1C_0AC0;
pub(super) const PFQF_HLUT: Array = Array::new(0x24_0000, 0x80, 128);
pub(super) const PFQF_HKEY: Array = Array::new(0x24_4800, 0x80, 13);
pub(super) const PFQF_HENA: Array = Array::new(0x24_5900, 0x80, 2);

/// Whose a register is, among those of its array.
#[derive(Debug, Clone, Copy)]
enum Owner {
    /// All are this function's.
    Any,
    /// This function has the first so many.
    First(u16),
    /// Each function has the one at its number.
    Function,
}

const OUR_QUEUES: Owner = Owner::First(QUEUES);
const OUR_VECTORS: Owner = Owner::First(VECTORS - 1);

/// Name, place, the bits that are not reserved, and owner.
const WRITABLE: &[(&str, Array, u32, Owner)] = &[
    ("PFGEN_CTRL", Array::single(PFGEN_CTRL), 1, Owner::Any),
    ("PF_A*QLEN", PF_AQLEN, 0xF000_03FF, Owner::Any),
    ("PF_A*QH", PF_AQH, 0x3FF, Owner::Any),
    ("PF_A*QT", PF_AQT, 0x3FF, Owner::Any),
    ("PFHMC_SDCMD", Array::single(PFHMC_SDCMD), 0x8000_8FFF, Owner::Any),
    ("GLHMC_LANTXBASE", GLHMC_LANTXBASE, 0xFF_FFFF, Owner::Function),
    ("GLHMC_LANTXCNT", GLHMC_LANTXCNT, 0x7FF, Owner::Function),
    ("GLHMC_LANRXBASE", GLHMC_LANRXBASE, 0xFF_FFFF, Owner::Function),
    ("GLHMC_LANRXCNT", GLHMC_LANRXCNT, 0x7FF, Owner::Function),
    ("GLHMC_FCOEDDPBASE", GLHMC_FCOEDDPBASE, 0xFF_FFFF, Owner::Function),
    ("GLHMC_FCOEDDPCNT", GLHMC_FCOEDDPCNT, 0xF_FFFF, Owner::Function),
    ("GLHMC_FCOEFBASE", GLHMC_FCOEFBASE, 0xFF_FFFF, Owner::Function),
    ("GLHMC_FCOEFCNT", GLHMC_FCOEFCNT, 0x7F_FFFF, Owner::Function),
    ("GLLAN_TXPRE_QDIS", GLLAN_TXPRE_QDIS, 0xC001_07FF, Owner::Any),
    ("GLLAN_RCTL_0", Array::single(GLLAN_RCTL_0), 1, Owner::Any),
    ("QTX_HEAD", QTX_HEAD, 0x1_1FFF, OUR_QUEUES),
    ("QTX_ENA", QTX_ENA, 0b111, OUR_QUEUES),
    ("QTX_CTL", QTX_CTL, 0xFFBF, OUR_QUEUES),
    ("QTX_TAIL", QTX_TAIL, 0x1FFF, OUR_QUEUES),
    ("QRX_ENA", QRX_ENA, 0b111, OUR_QUEUES),
    ("QRX_TAIL", QRX_TAIL, 0x1FFF, OUR_QUEUES),
    ("QINT_RQCTL", QINT_RQCTL, 0xDFFF_F8FF, OUR_QUEUES),
    ("QINT_TQCTL", QINT_TQCTL, 0xDFFF_F8FF, OUR_QUEUES),
    ("PFINT_ITR0", PFINT_ITR0, 0xFFF, Owner::Any),
    ("PFINT_ITRN", PFINT_ITRN[0], 0xFFF, OUR_VECTORS),
    ("PFINT_ITRN", PFINT_ITRN[1], 0xFFF, OUR_VECTORS),
    ("PFINT_ITRN", PFINT_ITRN[2], 0xFFF, OUR_VECTORS),
    // Bit 30, write-back on the timer without an interrupt, came with the X722.
    ("PFINT_DYN_CTL0", Array::single(PFINT_DYN_CTL0), 0x8701_FFFF, Owner::Any),
    ("PFINT_DYN_CTLN", PFINT_DYN_CTLN, 0x8701_FFFF, OUR_VECTORS),
    ("PFINT_LNKLST0", Array::single(PFINT_LNKLST0), 0x1FFF, Owner::Any),
    ("PFINT_LNKLSTN", PFINT_LNKLSTN, 0x1FFF, OUR_VECTORS),
    ("PFQF_CTL_0", Array::single(PFQF_CTL_0), 0x03FF_FFFF, Owner::Any),
    ("PFQF_HLUT", PFQF_HLUT, 0x3F3F_3F3F, Owner::Any),
];

/// What all ports of the card share. `GLQF_PCNT`, in the gap, is handed out to functions.
const CARD_WIDE: &[(&str, Range<u32>)] = &[
    ("GLINT_CTL", GLINT_CTL..GLINT_CTL + 4),
    ("GLRPB_*", 0x0A_C828..0x0A_C84C),
    ("GLGEN_RTRIG", 0x0B_8190..0x0B_8194),
    ("GL_SWT_L2TAGCTRL", 0x1C_0A70..0x1C_0A90),
    ("GLQF_*", 0x26_0000..0x26_6800),
    ("GLQF_* or GL_SWR_*", 0x26_7000..0x27_0400),
];

/// What is wrong with a write.
pub(super) enum Trespass {
    Reserved { name: &'static str, bits: u32 },
    Sibling { name: &'static str, index: u16 },
    CardWide { name: &'static str },
}

pub(super) fn check_write(function: u8, offset: u32, value: u32) -> Result<(), Trespass> {
    if let Some(&(name, _)) = CARD_WIDE.iter().find(|(_, range)| range.contains(&offset)) {
        return Err(Trespass::CardWide { name });
    }
    for &(name, array, defined, owner) in WRITABLE {
        let Some(index) = array.index_of(offset) else { continue };
        let is_ours = match owner {
            Owner::Any => true,
            Owner::First(count) => index < count,
            Owner::Function => index == function.into(),
        };
        if !is_ours {
            return Err(Trespass::Sibling { name, index });
        }
        if value & !defined != 0 {
            return Err(Trespass::Reserved { name, bits: value & !defined });
        }
    }
    Ok(())
}

/// Whether firmware from API 1.5 on must be asked to write this register.
pub(super) fn is_receive_control(offset: u32) -> bool {
    offset == PFQF_CTL_0 || offset == PRTQF_CTL_0 || PFQF_HENA.index_of(offset).is_some()
}
