//! The real binary, as far as it goes without privileges: its usage, and ports that are files.

mod captures;
mod frames;
mod plans;
mod scripts;
mod support;
mod usage;
