//! The Unix sockets on which vhost-user's two sides meet. Either may be the server.

use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use hopbench_model::error::{Context, Error, Result};

use crate::interrupt;

pub fn connect(path: &Path) -> Result<UnixStream> {
    UnixStream::connect(path).cannot(format!("connect to {}", path.display()))
}

/// The same, for a server that may still be starting. `healthy` fails if it has died.
pub fn connect_within(
    limit: Duration,
    path: &Path,
    mut healthy: impl FnMut() -> Result<()>,
) -> Result<UnixStream> {
    let stream = interrupt::retry(limit, || healthy().map(|()| UnixStream::connect(path).ok()))?;
    stream.map_or_else(|| connect(path), Ok)
}

/// Its file is removed when it is dropped.
pub struct Listening {
    listener: UnixListener,
    path: PathBuf,
}

impl Listening {
    /// Takes the place of a socket that a killed server has left, and of nothing else.
    pub fn at(path: &Path) -> Result<Listening> {
        // A connection would disturb a live server. A datagram is turned away for its type.
        let is_dead = || {
            let knock = std::os::unix::net::UnixDatagram::unbound().and_then(|s| s.connect(path));
            knock.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        };
        if fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket()) && is_dead() {
            let _ = fs::remove_file(path);
        }
        let listener = UnixListener::bind(path)
            .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
            .cannot(format!("listen on {}", path.display()))?;
        Ok(Listening { listener, path: path.into() })
    }

    /// Waits for one client.
    pub fn accept(self, limit: Duration) -> Result<UnixStream> {
        let client = interrupt::retry(limit, || Ok(self.listener.accept().ok()))?;
        client.map(|(stream, _)| stream).ok_or_else(|| {
            Error::failed(format!("nothing connected to {} in {limit:?}", self.path.display()))
        })
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
