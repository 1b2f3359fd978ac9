//! Frames from a capture: sent as they are by `send`, and with signatures by `run`.

mod packet;
mod recording;
mod segments;
mod signed;
#[cfg(test)]
mod tests;
mod timeline;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

pub use recording::{Playback, Recording};
pub(crate) use signed::Signed;
pub use timeline::Timeline;

use crate::quantity::{ParseError, Speed};

/// A capture, and how a lab sends it.
#[derive(Clone, Debug)]
pub struct Replay {
    pub name: String,
    /// Longer frames are cut up if they are TCP, and else left out.
    pub mtu: usize,
    /// Frames that no router forwards are left out.
    pub is_routed: bool,
    /// With one, the frames keep their gaps.
    pub speed: Option<Speed>,
    recording: Arc<Recording>,
    /// What the capture comes to for each `mtu` and `is_routed`, as that takes long to work out.
    versions: Arc<Mutex<Versions>>,
}

type Versions = BTreeMap<(usize, bool), Result<Arc<Signed>, ParseError>>;

/// Each file is read once, so its frames need not be compared.
impl PartialEq for Replay {
    fn eq(&self, other: &Replay) -> bool {
        (&self.name, self.mtu, self.is_routed, self.speed)
            == (&other.name, other.mtu, other.is_routed, other.speed)
    }
}

impl Replay {
    pub const USUAL_MTU: usize = 1500;

    pub fn new(name: String, recording: Recording) -> Replay {
        let (recording, versions) = (Arc::new(recording.in_order_of_time()), Arc::default());
        Replay { name, mtu: Replay::USUAL_MTU, is_routed: false, speed: None, recording, versions }
    }

    pub(crate) fn signed(&self) -> Result<Arc<Signed>, ParseError> {
        let mut versions = self.versions.lock().expect("nothing panics with it");
        let signed = versions
            .entry((self.mtu, self.is_routed))
            .or_insert_with(|| Signed::of(self).map(Arc::new))
            .clone()?;
        self.speed.map(|speed| Timeline::new(signed.times.clone(), speed)).transpose()?;
        Ok(signed)
    }
}
