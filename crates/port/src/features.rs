//! The XDP features that a driver reports. They are available only from netlink's `netdev` family,
//! since Linux 6.3.

use neli::consts::nl::NlmF;
use neli::consts::socket::NlFamily;
use neli::genl::{AttrTypeBuilder, Genlmsghdr, GenlmsghdrBuilder, NlattrBuilder};
use neli::nl::{NlPayload, NlmsghdrBuilder};
use neli::socket::synchronous::NlSocketHandle;
use neli::utils::Groups;

/// Sends a generic netlink `command` with one attribute, and gives the reply's attribute `wanted`.
fn ask(family: u16, command: u8, (kind, value): (u16, &[u8]), wanted: u16) -> Option<Vec<u8>> {
    let kind = AttrTypeBuilder::default().nla_type(kind).build().ok()?;
    let attribute = NlattrBuilder::default().nla_type(kind).nla_payload(value).build().ok()?;
    let body = GenlmsghdrBuilder::default()
        .cmd(command)
        .version(1)
        .attrs([attribute].into_iter().collect());
    let body = NlPayload::Payload(body.build().ok()?);
    let request =
        NlmsghdrBuilder::default().nl_type(family).nl_flags(NlmF::REQUEST).nl_payload(body);

    let socket = NlSocketHandle::connect(NlFamily::Generic, None, Groups::empty()).ok()?;
    socket.send(&request.build().ok()?).ok()?;
    let reply = socket.recv::<u16, Genlmsghdr<u8, u16>>().ok()?.0.next()?.ok()?;
    let attributes = reply.get_payload()?.attrs().get_attr_handle();
    Some(attributes.get_attribute(wanted)?.nla_payload().as_ref().into())
}

#[derive(Clone, Copy, Debug)]
pub struct XdpFeatures {
    pub native: bool,
    pub takes_redirects: bool,
    pub zero_copy: bool,
}

impl XdpFeatures {
    pub fn offers_zero_copy(interface: &str) -> bool {
        XdpFeatures::of(interface).is_some_and(|features| features.zero_copy)
    }

    /// `None` if the kernel does not report them.
    pub fn of(interface: &str) -> Option<XdpFeatures> {
        // NETDEV_XDP_ACT_BASIC, _NDO_XMIT and _XSK_ZEROCOPY in linux/netdev.h.
        let [native, takes_redirects, zero_copy] =
            bits(interface).map(|all| [1, 4, 8].map(|bit| all & bit != 0))?;
        Some(XdpFeatures { native, takes_redirects, zero_copy })
    }
}

fn bits(interface: &str) -> Option<u64> {
    // From linux/netdev.h.
    const DEV_GET: u8 = 1;
    const IFINDEX: u16 = 1;
    const XDP_FEATURES: u16 = 3;
    let name = (libc::CTRL_ATTR_FAMILY_NAME as u16, &b"netdev\0"[..]);
    let family = ask(
        libc::GENL_ID_CTRL as u16,
        libc::CTRL_CMD_GETFAMILY as u8,
        name,
        libc::CTRL_ATTR_FAMILY_ID as u16,
    )?;
    let index = crate::interface::interface_index(interface).ok()?.to_ne_bytes();
    let features =
        ask(u16::from_ne_bytes(*family.first_chunk()?), DEV_GET, (IFINDEX, &index), XDP_FEATURES)?;
    Some(u64::from_ne_bytes(*features.first_chunk()?))
}
