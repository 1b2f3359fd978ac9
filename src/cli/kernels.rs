//! `hopbench kernels`: list them, fetch one, or run a command on one.

use std::process::ExitCode;
use std::time::Instant;

use clap::{Args, Subcommand, ValueHint};
use hopbench_host::kernels::{self, Kernel};
use hopbench_host::machine::Machine;
use hopbench_host::placement::{Asked, choose};
use hopbench_lab::vm::lab_machine::{Heard, LabMachine, Order};
use hopbench_model::error::{Error, Result};
use hopbench_model::plan::{Accel, NicModel};
use hopbench_traffic::Span;

use super::{show, tell};

/// List the kernels that `run --kernel` can boot by name, or fetch one
#[derive(Args)]
pub struct Kernels {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Get a distribution's kernel with apt, and unpack it into the cache. Nothing is installed
    Fetch {
        /// A suite of this host's distribution, as in trixie or sid, or a package, as in
        /// linux-image-rt-amd64 [default: the newest in this host's sources]
        #[arg(value_name = "SUITE|PACKAGE")]
        what: Vec<String>,
    },
    Exec(Exec),
}

/// Run a command as root in a virtual machine on a kernel, and exit with its status
///
/// The machine has this host's files, read-only but for /tmp and /run, and no network. Nothing that it writes is kept.
#[derive(Args)]
struct Exec {
    /// As for `run --kernel` [default: this host's own, or else one that is at hand]
    #[arg(long, value_parser = kernels::locate, value_hint = ValueHint::AnyPath)]
    kernel: Option<String>,

    /// Give it NICs of this model: virtio-net, e1000e, igb. qemu-t0 is cabled to qemu-d0, qemu-t1 to qemu-d1, and
    /// qemu-b0 to qemu-b1. A second model is that of qemu-d0 and qemu-d1
    #[arg(long, value_name = "MODELS", value_delimiter = ',')]
    nic: Vec<NicModel>,

    /// auto (KVM if a boot shows that it works), kvm, tcg (emulation)
    #[arg(long, default_value = "auto")]
    accel: Accel,

    /// End it after this long
    #[arg(long, value_name = "TIME", default_value = "30min")]
    limit: Span,

    /// The command, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<String>,
}

fn show_kernels(all: &[Kernel]) {
    let width = all.iter().map(|kernel| kernel.release.len()).max().unwrap_or(0);
    all.iter().for_each(|kernel| show(format!("{:<width$}  {}", kernel.release, kernel.image)));
}

impl Kernels {
    pub fn execute(self) -> Result<ExitCode> {
        match self.action {
            Some(Action::Exec(exec)) => return exec.execute(),
            Some(Action::Fetch { what }) => {
                for what in
                    what.iter().map(|what| Some(&**what)).chain(what.is_empty().then_some(None))
                {
                    tell(format!("Fetching {}", what.unwrap_or("the newest kernel")));
                    show_kernels(&[kernels::fetch(what)?]);
                }
            }
            None => match &kernels::at_hand()[..] {
                [] => tell("There is no kernel at hand. `hopbench kernels fetch` gets one."),
                all => show_kernels(all),
            },
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Exec {
    fn execute(self) -> Result<ExitCode> {
        let nics = match self.nic[..] {
            [] => None,
            [model] => Some([model; 2]),
            [tester, datapath] => Some([tester, datapath]),
            _ => return Err(Error::usage("--nic takes one model or two")),
        };
        let cpus = choose(&Asked::default())?.for_machine();
        let order = Order { command: self.command, input: None, cpus, nics };
        let mut machine =
            LabMachine::boot(&Machine::find(self.kernel.as_ref(), self.accel)?, order)?;
        let began = Instant::now();
        loop {
            match machine.next(self.limit.0.saturating_sub(began.elapsed()))? {
                Heard::Line(_) if began.elapsed() > self.limit.0 => {
                    return Err(machine.failure("ran out of time"));
                }
                Heard::Line(line) => show(line),
                Heard::Ended(status) => return Ok(ExitCode::from(status as u8)),
            }
        }
    }
}
