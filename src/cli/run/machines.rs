//! The flags of `run` for virtual machines.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueHint, value_parser};
use hopbench_host::machine::Kernel;
use hopbench_model::plan::{Accel, GuestApp, Plan};
use hopbench_model::ring::RingLayout;

#[derive(Args)]
#[command(next_help_heading = "Virtual machines (--guest qemu)")]
pub struct MachineFlags {
    /// What runs in it: drop, macswap, testpmd [default: drop in pv, macswap in pvp]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    guest_app: Vec<GuestApp>,

    /// Its CPUs [default: one for each queue]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = value_parser!(u32).range(1..=16))]
    vcpus: Vec<u32>,

    /// Its rings: split or packed, then perhaps +mergeable [default: split+mergeable]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    guest_ring: Vec<RingLayout>,

    /// The places in each of its rings: 256, 512, 1024 [default: 256]
    #[arg(long, value_name = "LIST", value_delimiter = ',', hide_possible_values = true)]
    #[arg(value_parser = PossibleValuesParser::new(["256", "512", "1024"]).try_map(|text| text.parse::<u32>()))]
    ring_size: Vec<u32>,

    /// auto (KVM if a boot shows that it works), kvm, tcg (emulation) [default: auto]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    accel: Vec<Accel>,

    /// Its kernel, as in /boot/vmlinuz-6.12.0, or dut:PATH on the --dut host [default: the host's own, or
    /// else the one in /var/cache/hopbench/kernel]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_hint = ValueHint::FilePath)]
    #[arg(value_parser = kernel)]
    guest_kernel: Vec<String>,
}

fn kernel(text: &str) -> Result<String, String> {
    let on_dut = text.strip_prefix(super::ON_DUT).map(|path| Ok(path.into()));
    on_dut.unwrap_or_else(|| Kernel::at(text.as_ref()).map(|kernel| kernel.image))
}

impl MachineFlags {
    pub fn over(&self, plan: Plan) -> Plan {
        Plan {
            guest_apps: self.guest_app.clone(),
            vcpus: self.vcpus.clone(),
            guest_rings: self.guest_ring.clone(),
            ring_sizes: self.ring_size.clone(),
            accels: self.accel.clone(),
            guest_kernels: self.guest_kernel.clone(),
            ..plan
        }
    }
}
