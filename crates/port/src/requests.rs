//! Two netlink requests, for which the usual programs are too old or seldom installed. They act on the calling thread's
//! namespace.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use neli::consts::nl::NlmF;
use neli::consts::socket::NlFamily;
use neli::nl::{NlPayload, NlmsghdrBuilder};
use neli::socket::synchronous::NlSocketHandle;
use neli::types::Buffer;
use neli::utils::Groups;

fn request(family: NlFamily, kind: u16, flags: NlmF, body: Vec<u8>) -> io::Result<()> {
    let message =
        NlmsghdrBuilder::default().nl_type(kind).nl_flags(NlmF::REQUEST | NlmF::ACK | flags);
    let message = message
        .nl_payload(NlPayload::Payload(Buffer::from(body)))
        .build()
        .map_err(io::Error::other)?;
    let socket =
        NlSocketHandle::connect(family, None, Groups::empty()).map_err(io::Error::other)?;
    socket.send(&message).map_err(io::Error::other)?;
    let reply = socket.recv::<u16, Buffer>().map_err(io::Error::other)?.0.next();
    match reply.ok_or(io::ErrorKind::UnexpectedEof)?.map_err(io::Error::other)?.nl_payload() {
        NlPayload::Err(error) => Err(io::Error::from_raw_os_error(-error.error())),
        _ => Ok(()),
    }
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes =
        [&(4 + value.len() as u16).to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// Makes a netkit pair that carries Ethernet frames. `ip` can do that only from iproute2 6.8 on.
pub fn add_netkit(name: &str, peer: &str, peer_namespace: BorrowedFd) -> io::Result<()> {
    // IFLA_NETKIT_PEER_INFO, IFLA_NETKIT_MODE and NETKIT_L2, in linux/if_link.h.
    const PEER: u16 = 1;
    const MODE: u16 = 5;
    const L2: u32 = 0;
    let link = |name: &str, rest: Vec<u8>| {
        let name = attribute(libc::IFLA_IFNAME, format!("{name}\0").as_bytes());
        [vec![0; size_of::<libc::ifinfomsg>()], name, rest].concat()
    };
    let peer =
        link(peer, attribute(libc::IFLA_NET_NS_FD, &peer_namespace.as_raw_fd().to_ne_bytes()));
    let data = [attribute(PEER, &peer), attribute(MODE, &L2.to_ne_bytes())].concat();
    let kind = [attribute(libc::IFLA_INFO_KIND, b"netkit"), attribute(libc::IFLA_INFO_DATA, &data)]
        .concat();
    request(
        NlFamily::Route,
        libc::RTM_NEWLINK,
        NlmF::CREATE | NlmF::EXCL,
        link(name, attribute(libc::IFLA_LINKINFO, &kind)),
    )
}

/// Empties the table of connections, as `conntrack -F` does.
pub fn flush_connections() -> io::Result<()> {
    /// IPCTNL_MSG_CT_DELETE. With no tuple and no family, it deletes them all.
    const DELETE: u16 = (libc::NFNL_SUBSYS_CTNETLINK as u16) << 8 | 2;
    request(NlFamily::Netfilter, DELETE, NlmF::empty(), vec![0; 4])
}
