//! The Ethernet header and its VLAN tags.

use std::ops::{Deref, DerefMut};

use crate::bytes::{get, read, read_u16, write};
use crate::error::Error;
use crate::numbers::ether_type::TAGS;

pub(crate) const ETHER_TYPE: usize = 12;
pub(crate) const HEADER_LEN: usize = 14;
pub(crate) const TAG_LEN: usize = 4;
pub(crate) const VLAN_ID: u16 = 0xfff;

/// A view of a frame's Ethernet header.
#[derive(Debug, Clone, Copy)]
pub struct Ethernet<B>(B);

impl<B: Deref<Target = [u8]>> Ethernet<B> {
    /// # Errors
    ///
    /// If the frame is shorter than the header.
    #[inline(always)]
    pub fn parse(frame: B) -> Result<Self, Error> {
        if frame.len() < HEADER_LEN { Err(Error::Truncated) } else { Ok(Self(frame)) }
    }

    /// The address of the station or group that the frame is for.
    #[inline(always)]
    pub fn destination(&self) -> [u8; 6] {
        read(&self.0, 0)
    }

    /// The sender's address.
    #[inline(always)]
    pub fn source(&self) -> [u8; 6] {
        read(&self.0, 6)
    }

    /// Whether the destination is a group, as the broadcast address is.
    #[inline(always)]
    pub fn is_multicast(&self) -> bool {
        self.0[0] & 1 != 0
    }

    /// The id in the outermost VLAN tag.
    #[inline]
    pub fn vlan(&self) -> Option<u16> {
        let tag =
            get(&self.0, HEADER_LEN).filter(|_| TAGS.contains(&read_u16(&self.0, ETHER_TYPE)));
        Some(u16::from_be_bytes(tag?) & VLAN_ID)
    }

    /// The [`ether_type`](crate::ether_type) behind any VLAN tags. `None` if the frame ends in one.
    #[inline]
    pub fn ether_type(&self) -> Option<u16> {
        Some(skip_tags(&self.0, 0)?.0)
    }

    /// What follows the header and its VLAN tags.
    #[inline]
    pub fn payload(&self) -> &[u8] {
        skip_tags(&self.0, 0).map_or(&[], |(_, at)| &self.0[at..])
    }
}

impl<B: DerefMut<Target = [u8]>> Ethernet<B> {
    /// Sets the address of the station or group that the frame is for.
    #[inline(always)]
    pub fn set_destination(&mut self, address: impl Into<[u8; 6]>) {
        write(&mut self.0, 0, address.into());
    }

    /// Sets the sender's address.
    #[inline(always)]
    pub fn set_source(&mut self, address: impl Into<[u8; 6]>) {
        write(&mut self.0, 6, address.into());
    }

    /// Addresses the frame back to its sender.
    #[inline(always)]
    pub fn swap_addresses(&mut self) {
        let (source, destination) = (self.source(), self.destination());
        self.set_source(destination);
        self.set_destination(source);
    }
}

/// The EtherType behind the tags of the frame at `start`, and where its payload begins.
#[inline]
pub(crate) fn skip_tags(bytes: &[u8], start: usize) -> Option<(u16, usize)> {
    let mut at = start + ETHER_TYPE;
    loop {
        match u16::from_be_bytes(get(bytes, at)?) {
            tag if TAGS.contains(&tag) => at += TAG_LEN,
            ether_type => return Some((ether_type, at + 2)),
        }
    }
}
