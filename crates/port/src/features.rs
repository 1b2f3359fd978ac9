//! What a driver says that it can do in XDP. Only netlink's `netdev` family tells, since Linux 6.3.

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

/// The lengths of netlink's header and generic netlink's together.
const HEADERS: usize = 20;

/// Sends a generic netlink `command` with one attribute, and gives the reply's attribute `wanted`.
fn ask(family: u16, command: u8, (kind, value): (u16, &[u8]), wanted: u16) -> Option<Vec<u8>> {
    let attribute_len = 4 + value.len();
    let len = HEADERS + attribute_len.next_multiple_of(4);
    let mut request = (len as u32).to_ne_bytes().to_vec();
    request.extend(
        [family, libc::NLM_F_REQUEST as u16, 0, 0, 0, 0].map(u16::to_ne_bytes).as_flattened(),
    );
    request.extend([command, 1, 0, 0]);
    request.extend([attribute_len as u16, kind].map(u16::to_ne_bytes).as_flattened());
    request.extend(value);
    request.resize(len, 0);

    let (kind, protocol) = (SocketType::RAW, Some(netlink::GENERIC));
    let socket =
        rustix::net::socket_with(AddressFamily::NETLINK, kind, SocketFlags::CLOEXEC, protocol)
            .ok()?;
    rustix::net::send(&socket, &request, SendFlags::empty()).ok()?;
    let mut reply = [0; 8192];
    let (len, _) = rustix::net::recv(&socket, &mut reply, RecvFlags::DONTWAIT).ok()?;
    let number = |at: usize| Some(u16::from_ne_bytes(*reply[..len].get(at..)?.first_chunk()?));

    // An error has a type of its own.
    let mut at = (number(4)? == family).then_some(HEADERS)?;
    while number(at + 2)? != wanted {
        at += usize::from(number(at)?).max(4).next_multiple_of(4);
    }
    reply.get(at + 4..at + usize::from(number(at)?)).map(Vec::from)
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

    /// `None` if the kernel does not tell.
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
