//! TCP between the lab's two ends. The client is at the near one, on the tester's first CPU, and the
//! server at the far one, on its last.

mod iperf;
mod transactions;

use hopbench_lab::Lab;
use hopbench_model::error::Result;
use hopbench_model::plan::{Case, Test};
use hopbench_model::results::Trial;
pub(super) use transactions::probe;

use super::RawCounters;

pub(super) fn measure(lab: &mut Lab, case: &Case) -> Result<(Trial, RawCounters)> {
    match case.test {
        Test::TcpStream => iperf::measure(lab, case),
        _ => transactions::measure(lab, case),
    }
}
