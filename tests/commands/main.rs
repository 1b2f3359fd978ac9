//! The real binary, as far as it goes without privileges: its usage, and ports that are files.

mod captures;
mod diffs;
mod frames;
mod plans;
mod reports;
mod scripts;
mod support;
mod usage;
