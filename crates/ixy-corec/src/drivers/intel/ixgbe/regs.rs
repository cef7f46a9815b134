//! The 82599's registers and their fields, from `ixgbe_type.h`.

use crate::drivers::intel::registers::register_map;

// General control, EEPROM and the firmware's semaphores.
register_map! {
    CTRL = 0x0_0000;
    STATUS = 0x0_0008;
    CTRL_EXT = 0x0_0018;
    ESDP = 0x0_0020;
    I2CCTL = 0x0_0028;
    MANC = 0x0_5820;
    EEC = 0x1_0010;
    EERD = 0x1_0014;
    SWSM = 0x1_0140;
    FWSM = 0x1_0148;
    FACTPS = 0x1_0150;
    GSSR = 0x1_0160;
    GCR_EXT = 0x1_1050;
}
pub const CTRL_GIO_DIS: u32 = 1 << 2;
pub const CTRL_LNK_RST: u32 = 1 << 3;
pub const CTRL_RST: u32 = 1 << 26;
pub const STATUS_LAN_ID: u32 = 3 << 2;
pub const STATUS_GIO: u32 = 1 << 19;
pub const CTRL_EXT_NS_DIS: u32 = 1 << 16;
pub const CTRL_EXT_DRV_LOAD: u32 = 1 << 28;
pub const ESDP_MODULE_PRESENT: u32 = 1 << 2;
pub const ESDP_LASER_OFF: u32 = 1 << 3;
pub const ESDP_RATE_10G: u32 = 1 << 5;
pub const ESDP_RATE_IS_OUTPUT: u32 = 1 << 13;
pub const I2C_CLK_IN: u32 = 1 << 0;
pub const I2C_CLK_OUT: u32 = 1 << 1;
pub const I2C_DATA_IN: u32 = 1 << 2;
pub const I2C_DATA_OUT: u32 = 1 << 3;
pub const MANC_RCV_TCO_EN: u32 = 1 << 17;
pub const EEC_PRES: u32 = 1 << 8;
pub const EEC_ARD: u32 = 1 << 9;
pub const EERD_START: u32 = 1 << 0;
pub const EERD_DONE: u32 = 1 << 1;
pub const SWSM_SMBI: u32 = 1 << 0;
pub const SWSM_SWESMBI: u32 = 1 << 1;
pub const FWSM_MODE: u32 = 7 << 1;
pub const FWSM_MODE_PASS_THROUGH: u32 = 2 << 1;
pub const FACTPS_MNGCG: u32 = 1 << 29;
pub const GSSR_PHY0: u32 = 1 << 1;
pub const GSSR_MAC_CSR: u32 = 1 << 3;
pub const GCR_EXT_BUFFERS_CLEAR: u32 = 1 << 30;

// Interrupts.
register_map! {
    EICR = 0x0800;
    EICS = 0x0808;
    EIAC = 0x0810;
    eitr[4] = 0x0820;
    EIMS = 0x0880;
    EIMC = 0x0888;
    GPIE = 0x0898;
    ivar[4] = 0x0900;
    IVAR_MISC = 0x0a00;
    eims_ex[4] = 0x0aa0;
    eimc_ex[4] = 0x0ab0;
    eiam_ex[4] = 0x0ad0;
}
pub const EICR_QUEUES: u32 = 0xffff;
pub const EICR_FLOW_TABLE_FULL: u32 = 1 << 16;
pub const EICR_LSC: u32 = 1 << 20;
pub const EICR_MODULE_CHANGED: u32 = 1 << 26;
pub const EICR_ECC: u32 = 1 << 28;
pub const EICR_OTHER: u32 = 1 << 31;
pub const EITR_CNT_WDIS: u32 = 1 << 31;
pub const GPIE_SDP2: u32 = 1 << 2;
pub const GPIE_MSIX_MODE: u32 = 1 << 4;
pub const GPIE_OCD: u32 = 1 << 5;
pub const GPIE_EIAME: u32 = 1 << 30;
pub const GPIE_PBA_SUPPORT: u32 = 1 << 31;
pub const IVAR_VALID: u32 = 1 << 7;

// MAC and link.
register_map! {
    FCCFG = 0x0_3d00;
    PCS1GANA = 0x0_4218;
    HLREG0 = 0x0_4240;
    MSCA = 0x0_425c;
    MSRWD = 0x0_4260;
    MAXFRS = 0x0_4268;
    MFLCN = 0x0_4294;
    AUTOC = 0x0_42a0;
    LINKS = 0x0_42a4;
    AUTOC2 = 0x0_42a8;
    ANLP1 = 0x0_42b0;
    MMNGC = 0x0_42d0;
    CORECTL = 0x1_4f00;
}
pub const PCS1GANA_PAUSE: u32 = 3 << 7;
pub const HLREG0_TXCRCEN: u32 = 1 << 0;
pub const HLREG0_RXCRCSTRP: u32 = 1 << 1;
pub const HLREG0_JUMBOEN: u32 = 1 << 2;
pub const HLREG0_TXPADEN: u32 = 1 << 10;
pub const HLREG0_LPBK: u32 = 1 << 15;
pub const MSCA_WRITE: u32 = 1 << 26;
pub const MSCA_READ: u32 = 3 << 26;
pub const MSCA_BUSY: u32 = 1 << 30;
pub const MFLCN_DPF: u32 = 1 << 1;
pub const AUTOC_FLU: u32 = 1 << 0;
pub const AUTOC_AN_RESTART: u32 = 1 << 12;
pub const AUTOC_LMS: u32 = 7 << 13;
pub const AUTOC_LMS_10G_NO_AN: u32 = 1 << 13;
pub const AUTOC_LMS_1G_AN: u32 = 2 << 13;
pub const AUTOC_LMS_10G_SERIAL: u32 = 3 << 13;
pub const AUTOC_LMS_BIT_2: u32 = 4 << 13;
pub const AUTOC_PAUSE: u32 = 3 << 28;
pub const LINKS_UP: u32 = 1 << 30;
pub const AUTOC2_LINK_DISABLE: u32 = 7 << 28;
pub const ANLP1_AN_STATE: u32 = 0xf << 16;
pub const MMNGC_VETO: u32 = 1 << 0;

// Receive. The queue registers are those of queues 0 to 63.
register_map! {
    rdbal[0x40] = 0x1000;
    rdbah[0x40] = 0x1004;
    rdlen[0x40] = 0x1008;
    rdh[0x40] = 0x1010;
    rdt[0x40] = 0x1018;
    rxdctl[0x40] = 0x1028;
    rxdctl_from_64[0x40] = 0xd028;
    RDRXCTL = 0x2f00;
    RXCTRL = 0x3000;
    RSCDBU = 0x3028;
    rxpbsize[4] = 0x3c00;
    RXCSUM = 0x5000;
    RFCTL = 0x5008;
    FCTRL = 0x5080;
    VLNCTRL = 0x5088;
    MCSTCTRL = 0x5090;
    mta[4] = 0x5200;
    PSRTYPE = 0x5480;
    MRQC = 0x5818;
    reta[4] = 0x5c00;
    rssrk[4] = 0x5c80;
    SECRXCTRL = 0x8d00;
    SECRXSTAT = 0x8d04;
    ral[8] = 0xa200;
    rah[8] = 0xa204;
    mpsar_lo[8] = 0xa600;
    mpsar_hi[8] = 0xa604;
}
// Of queues 0 to 15.
register_map! {
    srrctl[4] = 0x2100;
    dca_rxctrl[4] = 0x2200;
}
pub const QUEUE_ENABLE: u32 = 1 << 25;
pub const QUEUE_SWFLSH: u32 = 1 << 26;
pub const SRRCTL_ADV_ONEBUF: u32 = 1 << 25;
pub const SRRCTL_DROP_EN: u32 = 1 << 28;
pub const DCA_RXCTRL_MUST_CLEAR: u32 = 1 << 12;
pub const DCA_RXCTRL_RELAXED_WRITES: u32 = 1 << 13 | 1 << 15;
pub const RDRXCTL_CRCSTRIP: u32 = 1 << 1;
pub const RDRXCTL_DMAIDONE: u32 = 1 << 3;
pub const RDRXCTL_RSCFRSTSIZE: u32 = 0x1f << 17;
pub const RDRXCTL_MUST_SET: u32 = 1 << 25 | 1 << 26;
pub const RXCTRL_RXEN: u32 = 1 << 0;
pub const RSCDBU_RSCACKDIS: u32 = 1 << 7;
/// TCP, UDP, IPv4, IPv6 and Ethernet.
pub const PSRTYPE_HEADERS: u32 = 0x1330;
pub const RXCSUM_PCSD: u32 = 1 << 13;
pub const RFCTL_RSC_DIS: u32 = 1 << 5;
pub const RFCTL_NFS_DIS: u32 = 3 << 6;
pub const FCTRL_PROMISCUOUS: u32 = 1 << 8 | 1 << 9;
pub const FCTRL_BAM: u32 = 1 << 10;
pub const VLNCTRL_FILTERS: u32 = 1 << 29 | 1 << 30;
pub const MRQC_RSSEN: u32 = 1 << 0;
pub const MRQC_ADDRESSES: u32 = 1 << 17 | 1 << 20;
pub const MRQC_TCP_PORTS: u32 = 1 << 16 | 1 << 21;
pub const MRQC_UDP_PORTS: u32 = 1 << 22 | 1 << 23;
pub const SECRXCTRL_RX_DIS: u32 = 1 << 1;
pub const SECRXSTAT_RDY: u32 = 1 << 0;
pub const RAH_AV: u32 = 1 << 31;

// Transmit.
register_map! {
    RTTDCS = 0x4900;
    RTTDQSEL = 0x4904;
    txpbthresh[4] = 0x4950;
    RTTBCNRC = 0x4984;
    DMATXCTL = 0x4a80;
    tdbal[0x40] = 0x6000;
    tdbah[0x40] = 0x6004;
    tdlen[0x40] = 0x6008;
    dca_txctrl[0x40] = 0x600c;
    tdh[0x40] = 0x6010;
    tdt[0x40] = 0x6018;
    txdctl[0x40] = 0x6028;
    tdwbal[0x40] = 0x6038;
    tdwbah[0x40] = 0x603c;
    DTXMXSZRQ = 0x8100;
    MTQC = 0x8120;
    txpbsize[4] = 0xcc00;
}
pub const RTTDCS_ARBDIS: u32 = 1 << 6;
pub const DMATXCTL_TE: u32 = 1 << 0;
pub const DCA_TXCTRL_RELAXED_WRITES: u32 = 1 << 11;

// Flow Director.
register_map! {
    FDIRCTRL = 0xee00;
    fdirsipv6[4] = 0xee0c;
    FDIRIPSA = 0xee18;
    FDIRIPDA = 0xee1c;
    FDIRPORT = 0xee20;
    FDIRVLAN = 0xee24;
    FDIRHASH = 0xee28;
    FDIRCMD = 0xee2c;
    FDIRFREE = 0xee38;
    FDIRDIP4M = 0xee3c;
    FDIRSIP4M = 0xee40;
    FDIRTCPM = 0xee44;
    FDIRUDPM = 0xee48;
    FDIRHKEY = 0xee68;
    FDIRSKEY = 0xee6c;
    FDIRM = 0xee70;
    FDIRIP6M = 0xee74;
}
pub const FDIRCTRL_INIT_DONE: u32 = 1 << 3;
pub const FDIRCTRL_PERFECT_MATCH: u32 = 1 << 4;
pub const FDIRM_ALL_BUT_PROTOCOL: u32 = 0x37;
pub const FDIRCMD_PENDING: u32 = 3;
/// With FILTER_UPDATE, LAST and QUEUE_EN.
pub const FDIRCMD_ADD: u32 = 1 | 1 << 3 | 1 << 11 | 1 << 15;
pub const FDIRCMD_REMOVE: u32 = 2;
pub const FDIRCMD_QUERY: u32 = 3;
pub const FDIRCMD_FILTER_VALID: u32 = 1 << 2;
pub const FDIRCMD_CLEARHT: u32 = 1 << 8;
pub const FDIRCMD_DROP: u32 = 1 << 9;

// Statistics; reading clears them.
register_map! {
    qbrc_l[0x40] = 0x1034;
    qprdc[0x40] = 0x1430;
    rqsmr[4] = 0x2300;
    mpc[4] = 0x3fa0;
    CRCERRS = 0x4000;
    RLEC = 0x4040;
    GPRC = 0x4074;
    GPTC = 0x4080;
    GOTCL = 0x4090;
    RUC = 0x40a4;
    RFC = 0x40a8;
    ROC = 0x40ac;
    RJC = 0x40b0;
    TPR = 0x40d0;
}
