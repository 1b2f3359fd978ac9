//! The flags that name each side's CPUs.

use clap::Args;
use hopbench_host::placement::Asked;
use hopbench_model::cpus::Cpus;

#[derive(Args)]
#[command(next_help_heading = "CPUs")]
pub struct CpuFlags {
    /// The tester's CPU, as in 2. With two, as in 2+3, the kernel receives on the second. On NICs, one for each worker
    /// [default: chosen from the topology]
    #[arg(long, value_name = "CPUS")]
    tester_cpus: Option<Cpus>,

    /// The datapath's CPUs. Pollers get the last of them [default: one core, or one for each
    /// poller]
    #[arg(long, value_name = "CPUS")]
    datapath_cpus: Option<Cpus>,

    /// The CPUs of real guests: one for testpmd; for a virtual machine one for each vCPU, and one for
    /// its I/O [default: cores of their own, as far as there are any]
    #[arg(long, value_name = "CPUS")]
    guest_cpus: Option<Cpus>,
}

impl CpuFlags {
    pub fn asked(&self) -> Asked {
        let [tester, datapath, guests] =
            [&self.tester_cpus, &self.datapath_cpus, &self.guest_cpus].map(Clone::clone);
        Asked { tester, datapath, guests, ..Asked::default() }
    }
}
