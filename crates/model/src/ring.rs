//! Virtio ring layouts, and the feature bits that select them.

use std::fmt;
use std::str::FromStr;

use virtio_bindings::virtio_config::{VIRTIO_F_IN_ORDER, VIRTIO_F_RING_PACKED};
use virtio_bindings::virtio_net::VIRTIO_NET_F_MRG_RXBUF;

/// Written as `split` or `packed`, optionally followed by `+in-order` and `+mergeable`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RingLayout {
    pub packed: bool,
    /// The device gives buffers back in the order in which it got them.
    pub in_order: bool,
    /// A frame may arrive in several buffers.
    pub mergeable: bool,
}

impl RingLayout {
    pub fn of(features: u64) -> RingLayout {
        let has = |bit: u32| features & (1 << bit) != 0;
        RingLayout {
            packed: has(VIRTIO_F_RING_PACKED),
            in_order: has(VIRTIO_F_IN_ORDER),
            mergeable: has(VIRTIO_NET_F_MRG_RXBUF),
        }
    }

    pub fn features(self) -> u64 {
        (u64::from(self.packed) << VIRTIO_F_RING_PACKED)
            | (u64::from(self.in_order) << VIRTIO_F_IN_ORDER)
            | (u64::from(self.mergeable) << VIRTIO_NET_F_MRG_RXBUF)
    }
}

impl FromStr for RingLayout {
    type Err = String;

    fn from_str(text: &str) -> Result<RingLayout, String> {
        let text = text.to_lowercase().replace('_', "-");
        let words: Vec<&str> = text.split('+').map(str::trim).collect();
        let has = |word| words.contains(&word);
        let known = ["split", "packed", "in-order", "mergeable"];
        if has("split") == has("packed") || !words.iter().all(|word| known.contains(word)) {
            return Err("write split or packed, then perhaps +in-order and +mergeable".into());
        }
        Ok(RingLayout {
            packed: has("packed"),
            in_order: has("in-order"),
            mergeable: has("mergeable"),
        })
    }
}

impl fmt::Display for RingLayout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.packed { "packed" } else { "split" })?;
        f.write_str(if self.in_order { "+in-order" } else { "" })?;
        f.write_str(if self.mergeable { "+mergeable" } else { "" })
    }
}
