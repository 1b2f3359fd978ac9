//! The real binary, as far as it goes without privileges: its usage, and ports that are files.

mod captures;
mod diffs;
mod files;
mod frames;
mod limits;
mod plans;
mod released;
mod reports;
mod scripts;
mod sharing;
mod support;
mod usage;
