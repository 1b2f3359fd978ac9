//! A case as a running lab: the drivers of wires, datapaths and guests, and the meters.

pub mod blueprint;
pub mod datapath;
pub mod devices;
pub mod dpdk;
pub mod enquiry;
pub mod guest;
pub mod meter;
pub mod nic_drops;
pub mod nics;
pub mod node;
mod overlay;
mod running;
mod set_up;
mod settling;
pub mod side;
pub mod step;
pub mod survey;
pub mod tap;
mod tracing;
pub mod tune;
mod tuned;
mod turns;
pub mod veth;
pub mod vm;

pub use running::Lab;
mod wire;
