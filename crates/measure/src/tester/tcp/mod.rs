//! TCP between the lab's two ends. The client is at the near one, on the tester's first CPU, and the
//! server at the far one, on its last.

mod iperf;
mod transactions;

pub(super) use iperf::measure as stream;
pub(super) use transactions::{Transactions, probe};
