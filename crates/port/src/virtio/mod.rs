//! A virtio-net driver over vhost-user, after virtio 1.2 and QEMU's docs/interop/vhost-user.rst.
//!
//! It polls, asks for no interrupts, and uses no offloads. Every buffer is one descriptor. The
//! device is not trusted: each index and length that it writes is checked, and a bad one is an
//! error. It can also rewrite a frame while we read it, which can only spoil that frame.

mod device;
mod queue;
mod receiver;
mod ring;
mod sender;
#[cfg(test)]
mod tests;

pub use device::{Device, Wishes};
pub use receiver::VirtioReceiver;
pub use sender::VirtioSender;

/// What a queue's error says when its socket has closed.
const GONE: &str = "the other side has gone";

/// The bytes of `virtio_net_hdr` that come before each frame (5.1.6).
const HEADER: usize = 12;

fn broken(rule: &str) -> std::io::Error {
    std::io::Error::other(format!("the other side broke virtio's rules: {rule}"))
}
