//! This host's NICs: what they are, and how they are borrowed and given back.
//!
//! A lab moves each into one of its namespaces, so that the host's own stack, firewall and Open
//! vSwitch keep out of the test, and the test out of theirs.

pub mod advice;
pub mod dependents;
pub mod ethtool;
pub mod guard;
pub mod interrupts;
pub mod journal;
pub mod link_up;
pub mod probe;
pub mod restorer;
mod settings;
