//! Finds the signature of a frame, behind its VLAN tags and inside its tunnels.

use crate::layout::{Layout, link};
use crate::signature::Signature;
use crate::tunnel::{Tunnel, look_inside};

/// Each MPLS label counts as one.
const MOST_TUNNELS: usize = 4;

/// Where the signed packet of a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Located {
    /// The bytes that tags and tunnels add in front. Without them the frame has `layout`, though not its MACs.
    pub shift: usize,
    pub layout: Layout,
    /// The bytes at the start that tell flows apart: the MACs and the tags.
    pub link: usize,
    /// The outermost.
    pub tunnel: Option<Tunnel>,
    pub is_fragment: bool,
}

impl Located {
    pub const PLAIN: Located =
        Located { shift: 0, layout: Layout::PLAIN, link: 12, tunnel: None, is_fragment: false };

    /// The outermost packet that has a signature. So a test frame may have a tunnel's port.
    #[inline]
    pub fn signature_in(frame: &[u8]) -> Option<(Signature, Located)> {
        let (mut at, mut kind) = link(frame, 0)?;
        let mut located = Located { link: at - 2, ..Located::PLAIN };
        for _ in 0..=MOST_TUNNELS {
            let packet = frame.get(at - 14..)?;
            if let Some(layout) = Layout::at(packet, 14, kind)
                && let Some(signature) = layout.specialise(|layout| Signature::read(packet, layout))
            {
                let is_fragment = located.is_fragment || layout.is_fragment(packet);
                return Some((
                    signature,
                    Located { shift: at - 14, layout, is_fragment, ..located },
                ));
            }
            let inside = look_inside(frame, at, kind)?;
            (at, kind) = (inside.at, inside.kind);
            located.tunnel.get_or_insert(inside.tunnel);
            located.is_fragment |= inside.is_fragment;
        }
        None
    }
}
