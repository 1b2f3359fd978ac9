//! The files that a run's figures depend on.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Input {
    pub path: String,
    pub sha256: String,
    pub bytes: u64,
    /// Where a small one has been copied to, from the folder of results.json.
    pub copy: Option<String>,
    /// It is on the datapath's host, and that is another.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub on_dut: bool,
}

impl Input {
    /// Hashes `content`, and records it under the name `path`.
    pub fn of(path: &str, mut content: impl Read) -> io::Result<Input> {
        let (mut digest, mut bytes, mut buffer) = (Sha256::new(), 0, vec![0; 1 << 16]);
        while let len @ 1.. = content.read(&mut buffer)? {
            digest.update(&buffer[..len]);
            bytes += len as u64;
        }
        let sha256 = digest.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(Input { path: path.into(), sha256, bytes, copy: None, on_dut: false })
    }

    pub fn read(path: &str, file: impl AsRef<Path>) -> io::Result<Input> {
        Input::of(path, File::open(file)?)
    }
}
