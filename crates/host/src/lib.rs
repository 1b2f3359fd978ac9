//! This machine: its namespaces, processes, CPUs and NICs, and the kernels that it can boot.

mod apt;
pub mod architecture;
pub mod cache;
pub mod channel;
pub mod child;
pub mod cpus;
pub mod describe;
pub mod interrupt;
pub mod kernels;
pub mod links;
pub mod machine;
pub mod namespace;
pub mod napi;
pub mod nics;
pub mod other_namespaces;
pub mod other_runs;
pub mod output;
pub mod packages;
pub mod placement;
pub mod process;
pub mod releases;
pub mod socket;
pub mod sysctl;
pub mod sysfs;
pub mod terminal;
