//! Connects to a memif server, and tells it where the rings are.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    SocketAddrUnix, SocketFlags, SocketType,
};

use super::ring::{Plot, Ring};
use super::{MemifReceiver, MemifSender};
use crate::mapping::Mapping;

/// Every message has this length. It begins with its kind, and its fields are packed.
const MESSAGE: usize = 128;
const ACK: u16 = 1;
const HELLO: u16 = 2;
const INIT: u16 = 3;
const ADD_REGION: u16 = 4;
const ADD_RING: u16 = 5;
const CONNECT: u16 = 6;
const CONNECTED: u16 = 7;
const VERSION: u16 = 0x0200;
/// Where a hello has the largest ring that the server takes, and a disconnect its reason.
const MOST_LOG2_SIZE: usize = 44;
const REASON: usize = 6;
/// The receive ring must hold every frame that can be in flight.
const LOG2_SIZES: [u8; 2] = [10, 11];
const TIME_OUT: Duration = Duration::from_secs(5);

fn expect(socket: &OwnedFd, kind: u16) -> io::Result<[u8; MESSAGE]> {
    let mut message = [0; MESSAGE];
    net::recv(socket, &mut message, RecvFlags::empty())?;
    if message.starts_with(&kind.to_ne_bytes()) {
        return Ok(message);
    }
    let reason = String::from_utf8_lossy(&message[REASON..]);
    Err(io::Error::other(format!("the server broke off: {}", reason.trim_end_matches('\0'))))
}

fn ask(socket: &OwnedFd, kind: u16, fields: &[&[u8]], file: Option<BorrowedFd>) -> io::Result<()> {
    let mut message = [&kind.to_ne_bytes()[..], &fields.concat()].concat();
    message.resize(MESSAGE, 0);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if file.is_some() {
        control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
    }
    net::sendmsg(socket, &[IoSlice::new(&message)], &mut control, SendFlags::NOSIGNAL)?;
    expect(socket, if kind == CONNECT { CONNECTED } else { ACK }).map(drop)
}

/// Opens the interface with id 0 of the server at `path`. `longest` has the longest frame to send, and to receive. The
/// server gets a ring for each of its `transmit_queues`.
pub fn open_memif(
    path: &Path,
    longest: [usize; 2],
    transmit_queues: u16,
) -> io::Result<(MemifSender, Vec<MemifReceiver>)> {
    let socket =
        net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    set_socket_timeout(&socket, Timeout::Recv, Some(TIME_OUT))?;
    net::connect(&socket, &SocketAddrUnix::new(path)?)?;
    let (most, socket) = (expect(&socket, HELLO)?[MOST_LOG2_SIZE], Arc::new(socket));
    // The id, the mode and the secret are zero: the first interface, Ethernet, and none.
    ask(&socket, INIT, &[&VERSION.to_ne_bytes(), &[0; 29], b"hopbench"], None)?;

    let mut plots = vec![Plot::new(0, LOG2_SIZES[0].min(most), longest[0])];
    for queue in 0..usize::from(transmit_queues) {
        // Leave room for two VLAN tags that a datapath may have added.
        plots.push(Plot::new(plots[queue].end(), LOG2_SIZES[1].min(most), longest[1] + 8));
    }
    let len = plots[plots.len() - 1].end();
    let (file, memory) = Mapping::to_share(len)?;
    ask(&socket, ADD_REGION, &[&[0; 2], &(len as u64).to_ne_bytes()], Some(file.as_fd()))?;
    let add = |plot: &Plot, index: u16, receives: bool| {
        let ring = Ring::new(&memory, &socket, *plot, receives)?;
        // The flag of a ring from client to server, its index and its region, and where it is.
        let numbers = [u16::from(!receives), index, 0].map(u16::to_ne_bytes);
        let fields =
            [numbers.as_flattened(), &(plot.start as u32).to_ne_bytes(), &[plot.log2_size]];
        ask(&socket, ADD_RING, &fields, Some(ring.interrupt.as_fd())).map(|()| ring)
    };
    let sender = add(&plots[0], 0, false)?;
    let receivers = plots[1..]
        .iter()
        .zip(0..)
        .map(|(plot, index)| add(plot, index, true))
        .collect::<io::Result<Vec<_>>>()?;
    ask(&socket, CONNECT, &[b"hopbench"], None)?;
    // A server sets the heads and the tails to zero as it connects, so buffers are lent only now.
    Ok((MemifSender(sender), receivers.into_iter().map(MemifReceiver::new).collect()))
}
