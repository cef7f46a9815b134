//! Requests and replies: each is one JSON object on one line.

use std::io::{self, BufRead, BufReader, Read};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Report;
use crate::server::Client;

const VERSION: u64 = 1;
const LONGEST_REQUEST: u64 = 64 << 10;

#[derive(Deserialize)]
#[serde(tag = "command", rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Request {
    Show {},
    Log { filter: String },
    Workers { count: usize },
    Run { words: Vec<String> },
    Capture(CaptureWishes),
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct CaptureWishes {
    pub port: Option<usize>,
    pub dropped: bool,
    pub count: Option<u64>,
}

impl Request {
    /// The error is for the client.
    pub fn read(client: &mut Client) -> Result<Self, String> {
        let mut line = Vec::new();
        let read =
            BufReader::new(client.by_ref().take(LONGEST_REQUEST)).read_until(b'\n', &mut line);
        client.note_request();
        match read {
            Ok(len) if len as u64 == LONGEST_REQUEST => {
                Err(format!("the request is too long; keep it under {LONGEST_REQUEST} bytes"))
            }
            Ok(_) => Self::parse(&line),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                Err("no request came in time; send one line, and end it with a newline".into())
            }
            Err(error) => Err(format!("cannot read the request: {error}")),
        }
    }

    fn parse(line: &[u8]) -> Result<Self, String> {
        let malformed = |error| {
            format!(
                r#"malformed request: {error}; send a line such as {{"version":{VERSION},"command":"show"}}"#
            )
        };
        let mut fields: Map<String, Value> = serde_json::from_slice(line).map_err(malformed)?;
        if fields.remove("version") != Some(VERSION.into()) {
            return Err(format!(
                r#"this program speaks version {VERSION} only; send "version":{VERSION}"#
            ));
        }
        serde_json::from_value(fields.into()).map_err(malformed)
    }
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Reply {
    Text {
        text: String,
    },
    Report {
        report: Box<Report>,
        text: String,
    },
    /// So many `bytes` of pcapng follow the line. The counts are totals so far.
    Piece {
        bytes: usize,
        captured: u64,
        lost: u64,
        last: bool,
    },
    Refusal {
        error: String,
    },
}

impl Reply {
    pub fn to_line(&self) -> Vec<u8> {
        #[derive(Serialize)]
        struct Versioned<'a> {
            version: u64,
            #[serde(flatten)]
            reply: &'a Reply,
        }

        let line = serde_json::to_vec(&Versioned { version: VERSION, reply: self });
        let mut line = line.expect("replies are plain data");
        line.push(b'\n');
        line
    }
}
