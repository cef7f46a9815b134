//! The syntax of port names: `KIND:TARGET,OPTION=VALUE,...`.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use crate::{Error, ErrorKind, Result};

/// A port's name, split up. Whoever opens the port takes the options that it knows.
///
/// ```
/// let mut name = ixy_corec::PortName::parse("af_packet:eth0,block=4096".as_ref())?;
/// let block = name.take("block", "a number of bytes", |text| text.to_str()?.parse().ok())?;
/// name.finish(&["block"])?;
/// assert_eq!((name.target(), block), ("eth0", Some(4096)));
/// # Ok::<(), ixy_corec::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct PortName {
    /// What stands before the options.
    pub label: String,
    options: Vec<(String, OsString)>,
}

impl PortName {
    /// Within a file name, a comma stands for itself unless `OPTION=` follows or it is doubled.
    pub(super) fn split(name: &OsStr) -> Result<Self> {
        let mut pieces = name.as_bytes().split(|&byte| byte == b',');
        let label = String::from_utf8_lossy(pieces.next().unwrap_or_default()).into_owned();
        let mut options: Vec<(String, Vec<u8>)> = Vec::new();
        let mut escaped = false;
        for piece in pieces {
            let file = options.last_mut().filter(|(key, _)| key.ends_with("_pcap"));
            match (file, split_option(piece)) {
                (Some((_, file)), option) if escaped || option.is_none() => {
                    file.extend((!escaped).then_some(b','));
                    file.extend(piece);
                    escaped = !escaped && piece.is_empty();
                }
                (_, Some((key, value))) => {
                    if options.iter().any(|(earlier, _)| earlier == key) {
                        return Err(invalid(&label, format_args!("option `{key}` is given twice")));
                    }
                    options.push((key.to_owned(), value.to_vec()));
                }
                (_, None) => {
                    let piece = String::from_utf8_lossy(piece);
                    return Err(invalid(&label, format_args!("`{piece}` is not an option"))
                        .with_remedy("write options as NAME=VALUE"));
                }
            }
        }
        let options = options.into_iter().map(|(key, value)| (key, OsString::from_vec(value)));
        Ok(Self { label, options: options.collect() })
    }

    /// What stands between the first colon and the options, such as the name of an interface.
    pub fn target(&self) -> &str {
        self.label.split_once(':').map_or("", |(_, target)| target)
    }

    /// Removes an option and converts its value.
    ///
    /// # Errors
    ///
    /// If the value is empty or `convert` refuses it. `expected` completes "is not ..." there.
    pub fn take<T>(
        &mut self,
        key: &str,
        expected: &str,
        convert: impl FnOnce(&OsStr) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(index) = self.options.iter().position(|(name, _)| name == key) else {
            return Ok(None);
        };
        let (_, value) = self.options.remove(index);
        let cause = || format!("`{key}={}` is not {expected}", value.display());
        let converted = if value.is_empty() { None } else { convert(&value) };
        converted.map(Some).ok_or_else(|| invalid(&self.label, cause()))
    }

    /// Checks that every option has been taken.
    ///
    /// # Errors
    ///
    /// If one is left. The message offers those in `known`.
    pub fn finish(&self, known: &[&str]) -> Result<()> {
        let Some((key, _)) = self.options.first() else { return Ok(()) };
        let error = invalid(&self.label, format_args!("unknown option `{key}`"));
        Err(match known {
            [] => error.with_remedy("this kind of port takes none"),
            _ => error.with_remedy(format_args!("use {}", known.join(", "))),
        })
    }
}

fn split_option(piece: &[u8]) -> Option<(&str, &[u8])> {
    let (key, value) = piece.split_at(piece.iter().position(|&byte| byte == b'=')?);
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    let key = str::from_utf8(key).ok().filter(|key| key.bytes().all(|byte| is_word(&byte)))?;
    (!key.is_empty()).then_some((key, &value[1..]))
}

pub(super) fn invalid(object: impl Display, cause: impl Display) -> Error {
    Error::new(ErrorKind::InvalidInput, object, cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(name: &str) -> Result<Vec<String>> {
        let options = PortName::split(name.as_ref())?.options;
        Ok(options.iter().map(|(key, value)| format!("{key}|{}", value.display())).collect())
    }

    #[test]
    fn file_names_may_hold_commas_and_equals_signs() {
        let parsed = options("emu:x710,rx_pcap=a, b=c,d.pcap,loop=2").unwrap();
        assert_eq!(parsed, ["rx_pcap|a, b=c,d.pcap", "loop|2"]);
        let parsed = options("emu:x710,rx_pcap=a,,b=c,tx_pcap=d,,,loop=2").unwrap();
        assert_eq!(parsed, ["rx_pcap|a,b=c", "tx_pcap|d,", "loop|2"]);
    }

    #[test]
    fn malformed_options_are_refused() {
        for name in ["emu:x710,gen", "emu:x710,", "emu:x710,=1", "emu:x710,gen=60,gen=61"] {
            assert_eq!(options(name).unwrap_err().kind(), ErrorKind::InvalidInput, "{name}");
        }
    }
}
