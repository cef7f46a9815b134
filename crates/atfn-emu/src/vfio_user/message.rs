//! The protocol's messages, as bytes.

use nix::errno::Errno;

pub const HEADER_LEN: usize = 16;
/// The most data in one access: all of configuration space.
pub const MAX_TRANSFER: usize = 4096;
/// Room for any access, and for the client's list of capabilities.
const MAX_MESSAGE: usize = 4 * MAX_TRANSFER;

const TYPE: u32 = 0xF;
const TYPE_REPLY: u32 = 1;
const NO_REPLY: u32 = 1 << 4;
const ERROR: u32 = 1 << 5;

/// What is left of a message.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N], Errno> {
        let (field, rest) = self.0.split_first_chunk().ok_or(Errno::EINVAL)?;
        self.0 = rest;
        Ok(*field)
    }

    fn u16(&mut self) -> Result<u16, Errno> {
        self.take().map(u16::from_ne_bytes)
    }

    fn u32(&mut self) -> Result<u32, Errno> {
        self.take().map(u32::from_ne_bytes)
    }

    fn u64(&mut self) -> Result<u64, Errno> {
        self.take().map(u64::from_ne_bytes)
    }

    /// Skips the size that starts most commands, and returns their flags.
    fn flags(&mut self) -> Result<u32, Errno> {
        self.u32().and_then(|_| self.u32())
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Header {
    id: u16,
    command: u16,
    /// Of the whole message.
    pub len: usize,
    flags: u32,
}

impl Header {
    /// `None` if the bytes start no command, so that the stream is lost.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes.get(..HEADER_LEN)?);
        let (id, command) = (fields.u16().ok()?, fields.u16().ok()?);
        let (len, flags) = (fields.u32().ok()? as usize, fields.u32().ok()?);
        ((HEADER_LEN..=MAX_MESSAGE).contains(&len) && flags & TYPE == 0).then_some(Self {
            id,
            command,
            len,
            flags,
        })
    }

    /// The reply, if one is wanted.
    pub fn reply(&self, result: Result<Vec<u8>, Errno>) -> Option<Vec<u8>> {
        if self.flags & NO_REPLY != 0 {
            return None;
        }
        let (flags, errno, body) = match result {
            Ok(body) => (TYPE_REPLY, 0, body),
            Err(errno) => (TYPE_REPLY | ERROR, errno as u32, Vec::new()),
        };
        let start = [self.id, self.command].map(u16::to_ne_bytes);
        let rest = words(&[(HEADER_LEN + body.len()) as u32, flags, errno]);
        Some([start.as_flattened(), &rest, &body].concat())
    }
}

pub fn words(words: &[u32]) -> Vec<u8> {
    words.iter().copied().flat_map(u32::to_ne_bytes).collect()
}

/// A place in one of the function's regions.
#[derive(Debug, Clone, Copy)]
pub struct Access {
    pub region: u32,
    pub offset: u64,
    pub len: usize,
}

impl Access {
    fn parse(fields: &mut Fields<'_>) -> Result<Self, Errno> {
        let access =
            Self { offset: fields.u64()?, region: fields.u32()?, len: fields.u32()? as usize };
        if access.len <= MAX_TRANSFER { Ok(access) } else { Err(Errno::E2BIG) }
    }

    /// The body of the reply.
    pub fn answer(&self, data: &[u8]) -> Vec<u8> {
        [&self.offset.to_ne_bytes(), &words(&[self.region, self.len as u32])[..], data].concat()
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Command<'a> {
    Version { major: u16 },
    Map { writable: bool, file_offset: u64, address: u64, len: u64 },
    Unmap { address: u64, len: u64 },
    DeviceInfo,
    RegionInfo { region: u32 },
    InterruptInfo { kind: u32 },
    SetInterrupts { flags: u32, kind: u32, first: u32, count: u32 },
    Read(Access),
    Write(Access, &'a [u8]),
    Reset,
}

impl<'a> Command<'a> {
    pub fn parse(header: &Header, body: &'a [u8]) -> Result<Self, Errno> {
        const MAP_WRITABLE: u32 = 1 << 1;
        const UNMAP_ALL: u32 = 1 << 1;
        let mut fields = Fields(body);
        Ok(match header.command {
            1 => Self::Version { major: fields.u16()? },
            2 => Self::Map {
                writable: fields.flags()? & MAP_WRITABLE != 0,
                file_offset: fields.u64()?,
                address: fields.u64()?,
                len: fields.u64()?,
            },
            3 => match (fields.flags()?, fields.u64()?, fields.u64()?) {
                (0, address, len) => Self::Unmap { address, len },
                (UNMAP_ALL, ..) => Self::Unmap { address: 0, len: u64::MAX },
                _ => return Err(Errno::ENOTSUP),
            },
            4 => Self::DeviceInfo,
            5 => Self::RegionInfo { region: fields.flags().and_then(|_| fields.u32())? },
            7 => Self::InterruptInfo { kind: fields.flags().and_then(|_| fields.u32())? },
            8 => Self::SetInterrupts {
                flags: fields.flags()?,
                kind: fields.u32()?,
                first: fields.u32()?,
                count: fields.u32()?,
            },
            9 => Self::Read(Access::parse(&mut fields)?),
            10 => match Access::parse(&mut fields)? {
                access if access.len == fields.0.len() => Self::Write(access, fields.0),
                _ => return Err(Errno::EINVAL),
            },
            13 => Self::Reset,
            _ => return Err(Errno::ENOTSUP),
        })
    }
}
