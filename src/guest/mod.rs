//! What sits behind the datapath's guest ports.

pub mod builtin;
pub mod testpmd;
