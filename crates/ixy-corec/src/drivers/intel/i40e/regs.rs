//! The X710's registers and their fields, from `i40e_register.h`.
//!
//! Those named `GL` belong to the whole card; the others exist once for each function.

use crate::drivers::intel::registers::register_map;

// Identity and reset.
register_map! {
    GL_FWSTS = 0x08_3048;
    PFGEN_CTRL = 0x09_2400;
    PF_FUNC_RID = 0x09_c000;
    GLNVM_ULD = 0x0b_6008;
    GLGEN_RSTAT = 0x0b_8188;
    GLPCI_CNF2 = 0x0b_e494;
    GLPCI_CAPSUP = 0x0b_e4a8;
    GLLAN_RCTL_0 = 0x12_a500;
    PFLAN_QALLOC = 0x1c_0400;
    PFGEN_PORTNUM = 0x1c_0480;
}
pub const FWSTS_RECOVERY: u32 = 0xff << 16;
pub const PFGEN_CTRL_PFSWR: u32 = 1 << 0;
pub const ULD_CORE_AND_GLOBAL_DONE: u32 = 1 << 3 | 1 << 4;
pub const RSTAT_DEVSTATE: u32 = 3;
pub const CAPSUP_ARI_EN: u32 = 1 << 4;
pub const RCTL_PXE_MODE: u32 = 1 << 0;
pub const QALLOC_VALID: u32 = 1 << 31;

// The admin queue's rings; 0 is for commands (ATQ) and 1 for events (ARQ).
register_map! {
    pf_aqbal[0x80] = 0x08_0000;
    pf_aqbah[0x80] = 0x08_0100;
    pf_aqlen[0x80] = 0x08_0200;
    pf_aqh[0x80] = 0x08_0300;
    pf_aqt[0x80] = 0x08_0400;
}
pub const AQLEN_OVERFLOW: u32 = 1 << 29;
pub const AQLEN_CRITICAL: u32 = 1 << 30;
pub const AQLEN_ENABLE: u32 = 1 << 31;
pub const AQH_HEAD: u32 = 0x3ff;

// The host memory cache. Its arrays are indexed by function.
register_map! {
    PFHMC_SDCMD = 0x0c_0000;
    PFHMC_SDDATALOW = 0x0c_0100;
    PFHMC_SDDATAHIGH = 0x0c_0200;
    PFHMC_ERRORINFO = 0x0c_0400;
    PFHMC_ERRORDATA = 0x0c_0500;
    GLHMC_LANTXOBJSZ = 0x0c_2004;
    GLHMC_LANRXOBJSZ = 0x0c_200c;
    glhmc_lantxbase[4] = 0x0c_6200;
    glhmc_lantxcnt[4] = 0x0c_6300;
    glhmc_lanrxbase[4] = 0x0c_6400;
    glhmc_lanrxcnt[4] = 0x0c_6500;
    glhmc_fcoeddpbase[4] = 0x0c_6600;
    glhmc_fcoeddpcnt[4] = 0x0c_6700;
    glhmc_fcoefbase[4] = 0x0c_6800;
    glhmc_fcoefcnt[4] = 0x0c_6900;
}
pub const SDCMD_WRITE: u32 = 1 << 31;
pub const SDDATA_VALID: u64 = 1 << 0;
pub const SDDATA_DIRECT: u64 = 1 << 1;
pub const SDDATA_512_PAGES: u64 = 512 << 2;

// Queues, numbered within the function.
register_map! {
    qtx_head[4] = 0x0e_4000;
    gllan_txpre_qdis[4] = 0x0e_6500;
    qtx_ena[4] = 0x10_0000;
    qtx_ctl[4] = 0x10_4000;
    qtx_tail[4] = 0x10_8000;
    qrx_ena[4] = 0x12_0000;
    qrx_tail[4] = 0x12_8000;
}
pub const QDIS_SET: u32 = 1 << 30;
pub const QDIS_CLEAR: u32 = 1 << 31;
pub const QENA_REQ: u32 = 1 << 0;
pub const QENA_STAT: u32 = 1 << 2;
pub const QTX_CTL_PF_QUEUE: u32 = 2;

// Malicious-driver detection.
register_map! {
    PF_MDET_TX = 0x0e_6400;
    GL_MDET_TX = 0x0e_6480;
    PF_MDET_RX = 0x12_a400;
    GL_MDET_RX = 0x12_a510;
}
pub const PF_MDET_VALID: u32 = 1 << 0;
pub const GL_MDET_VALID: u32 = 1 << 31;

// Interrupts. Index `n` of a PFINT array is vector `n + 1`.
register_map! {
    pfint_itr0n[4] = 0x03_0000;
    pfint_dyn_ctln[4] = 0x03_4800;
    pfint_lnklstn[4] = 0x03_5000;
    pfint_raten[4] = 0x03_5800;
    PFINT_STAT_CTL0 = 0x03_8400;
    PFINT_DYN_CTL0 = 0x03_8480;
    PFINT_LNKLST0 = 0x03_8500;
    PFINT_ICR0 = 0x03_8780;
    PFINT_ICR0_ENA = 0x03_8800;
    qint_rqctl[4] = 0x03_a000;
    qint_tqctl[4] = 0x03_c000;
}
pub const DYN_CTL_INTENA: u32 = 1 << 0;
pub const DYN_CTL_CLEARPBA: u32 = 1 << 1;
pub const DYN_CTL_SWINT_TRIG: u32 = 1 << 2;
pub const DYN_CTL_KEEP_INTERVALS: u32 = 3 << 3;
pub const DYN_CTL_SWINT_AT_ONCE: u32 = 1 << 24 | 3 << 25;
pub const STAT_CTL0_NO_INTERVAL: u32 = 3 << 2;
pub const END_OF_LIST: u32 = 0x7ff;
pub const QINT_CAUSE_ENA: u32 = 1 << 30;
pub const ICR0_ECC_ERR: u32 = 1 << 16;
pub const ICR0_MAL_DETECT: u32 = 1 << 19;
pub const ICR0_GRST: u32 = 1 << 20;
pub const ICR0_PCI_EXCEPTION: u32 = 1 << 21;
pub const ICR0_HMC_ERR: u32 = 1 << 26;
pub const ICR0_ADMINQ: u32 = 1 << 30;

// Filters and RSS.
register_map! {
    PFQF_CTL_0 = 0x1c_0ac0;
    pfqf_hlut[0x80] = 0x24_0000;
    pfqf_hkey[0x80] = 0x24_4800;
    pfqf_hena[0x80] = 0x24_5900;
    PRTQF_CTL_0 = 0x25_6e60;
}
pub const PRTQF_CTL_0_HSYM_ENA: u32 = 1 << 0;
pub const PFQF_CTL_0_LUT_512: u32 = 1 << 16;
pub const PFQF_CTL_0_FD_ENA: u32 = 1 << 17;
pub const PFQF_CTL_0_ETYPE_ENA: u32 = 1 << 18;
pub const PFQF_CTL_0_MACVLAN_ENA: u32 = 1 << 19;

// The tags that this port recognises.
pub const PRT_L2TAGSEN: u32 = 0x1c_0b20;
pub const PRT_L2TAGSEN_S_TAG: u32 = 1 << 1;

// Statistics, by port (GLPRT), by the VSI's counter set (GLV) and by function.
register_map! {
    glprt_crcerrs[8] = 0x30_0080;
    glprt_rlec[8] = 0x30_00a0;
    glprt_ruc[8] = 0x30_0100;
    glprt_roc[8] = 0x30_0120;
    glprt_rfc[8] = 0x30_0560;
    glprt_rjc[8] = 0x30_0580;
    glprt_uprc[8] = 0x30_05a0;
    glprt_mprc[8] = 0x30_05c0;
    glprt_bprc[8] = 0x30_05e0;
    glprt_rdpc[8] = 0x30_0600;
    glprt_gotc[8] = 0x30_0680;
    glprt_uptc[8] = 0x30_09c0;
    glprt_mptc[8] = 0x30_09e0;
    glprt_bptc[8] = 0x30_0a00;
    glprt_tdold[8] = 0x30_0a20;
    glv_rdpc[8] = 0x31_0000;
    gl_rxerr1_of_pf[8] = 0x31_8400;
    glv_gorc[8] = 0x35_8000;
    glv_uprc[8] = 0x36_c000;
    glv_mprc[8] = 0x36_cc00;
    glv_bprc[8] = 0x36_d800;
}
