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

/// Like `connect`, but retries for up to `limit` while the server starts. `healthy` must fail if
/// the server has died.
pub fn connect_within(
    limit: Duration,
    path: &Path,
    mut healthy: impl FnMut() -> Result<()>,
) -> Result<UnixStream> {
    let stream = interrupt::retry(limit, || healthy().map(|()| UnixStream::connect(path).ok()))?;
    stream.map_or_else(|| connect(path), Ok)
}

/// A listening socket, whose file is removed when it is dropped.
pub struct Listening {
    listener: UnixListener,
    path: PathBuf,
}

impl Listening {
    /// Listens at `path`. It replaces a stale socket that a killed server left, but no other file.
    pub fn at(path: &Path) -> Result<Listening> {
        // Probe with a datagram socket, as a real connection would disturb a live server. A live
        // stream socket rejects it for its type, and only a dead one gives ECONNREFUSED.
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
