//! Virtual machines whose first process is this binary: a lab's guests, and those that hold whole labs.

pub mod first_steps;
pub mod initramfs;
pub mod inside;
pub mod lab_init;
pub mod lab_machine;
