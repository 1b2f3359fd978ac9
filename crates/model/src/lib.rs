//! Settings, cases, plans and stored results, and what each datapath and test can do.
//!
//! It is plain data, with no I/O but that of its own files.

pub mod choice;
pub mod compare;
pub mod cpus;
pub mod error;
pub mod files;
pub mod metrics;
pub mod modes;
pub mod placement;
pub mod plan;
pub mod replace;
pub mod results;
pub mod ring;
pub mod source;
pub mod testbed;
pub mod text;
pub mod units;
pub mod user;
