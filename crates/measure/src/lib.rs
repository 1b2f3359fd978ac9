//! The tester, the tests that drive it, and the schedule that takes cases through labs.

mod check;
pub mod method;
pub mod observed;
mod profile;
pub mod runner;
pub mod tester;
pub mod tool;
