//! Reads a file that a user names, with a limit on its size.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::error::{Context, Error, Result};
use crate::units::BYTES;

pub fn too_large(path: &Path, most: u64) -> Error {
    Error::usage(format!("{} is over the limit of {}", path.display(), BYTES.show(most as f64)))
}

/// Reads a text file of up to `most` bytes. It is decoded as UTF-8 unless a byte-order mark says otherwise.
pub fn read_text(path: &Path, most: u64) -> Result<String> {
    Ok(encoding_rs::UTF_8.decode(&read_bytes(path, most)?).0.into_owned())
}

pub fn read_bytes(path: &Path, most: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if path.metadata().is_ok_and(|file| file.len() > most) {
        return Err(too_large(path, most));
    }
    File::open(path)
        .and_then(|file| file.take(most + 1).read_to_end(&mut bytes))
        .cannot(format!("read {}", path.display()))
        .map_err(Error::into_usage)?;
    if bytes.len() as u64 > most {
        return Err(too_large(path, most));
    }
    Ok(bytes)
}
