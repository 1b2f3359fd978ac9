//! A virtual machine's user space, which is this binary.

pub mod initramfs;
pub mod inside;
