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
    let (mut trial, raw) = match case.test {
        Test::TcpStream => iperf::measure(lab, case),
        _ => transactions::measure(lab, case),
    }?;
    // On the tester's CPUs, the client and the server would read as foreign load.
    let tester = lab.blueprint.placement.tester.all();
    trial.loads.retain(|load| load.on_dut || tester.iter().all(|cpu| cpu.0 != load.cpu));
    Ok((trial, raw))
}
