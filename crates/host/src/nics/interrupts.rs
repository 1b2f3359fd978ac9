//! Keeps a NIC's interrupts on chosen CPUs.

use hopbench_model::cpus::{CpuId, Cpus};
use hopbench_model::error::{Context, Error, Result};

use super::journal::affinity_file;
use super::probe::interrupts_in;
use super::restorer::Restorer;
use crate::namespace::Namespace;
use crate::sysfs::read_value;

/// Pins a NIC's interrupts to `cpus`, after `restorer` has recorded their affinities. Returns each
/// interrupt with its CPU.
pub fn place_interrupts(
    namespace: &Namespace,
    restorer: &Restorer,
    device: &str,
    cpus: &Cpus,
) -> Result<Vec<(u32, CpuId)>> {
    let interrupts = interrupts_in(&namespace.interfaces().join(device));
    if !interrupts.is_empty() && crate::sysfs::irqbalance_runs() {
        return Err(Error::unsupported(
            "irqbalance is running, and would move the port's interrupts",
        )
        .help("sudo systemctl stop irqbalance"));
    }
    restorer.note_affinities(device, interrupts.iter().map(|&(number, _)| number).collect())?;
    let place = |(number, queue)| {
        let cpu = cpus.nth(queue);
        std::fs::write(affinity_file(number), cpu.to_string())
            .cannot(format!("move interrupt {number} to CPU {cpu}"))
            .map_err(|error| {
                error.or_unsupported("give --tune none,pause-off to leave it where it is")
            })?;
        Ok((number, cpu))
    };
    interrupts.into_iter().map(place).collect()
}

/// Fails if an interrupt is no longer on the CPU that it was given.
pub fn check_interrupt(number: u32, cpu: CpuId) -> Result<()> {
    match read_value(affinity_file(number)) {
        Some(now) if now != cpu.to_string() => Err(Error::failed(format!(
            "interrupt {number} was moved from CPU {cpu} to {now} meanwhile"
        ))
        .help("stop what moves it, and resume the run")),
        _ => Ok(()),
    }
}
