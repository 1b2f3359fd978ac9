//! The command line. Results go to standard output, and all else to standard error.

mod diff;
mod doctor;
mod forward;
mod frames;
mod port;
mod reception;
mod recv;
mod report;
mod run;
mod send;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use clap_complete::Shell;

use crate::error::{Context, Result};
use crate::interrupt;
use crate::lab::cpus::Cpus;
use crate::lab::namespace::require_root;
use crate::lab::placement::Asked;
use crate::lab::side;
use crate::plan::studies;
use crate::results::{Observed, Results};
use crate::testbed::{journal, keeper};

const EXIT_STATUS: &str = "Exit status: 0 done; 1 a case failed, --verify found a fault, or diff a regression; \
    2 bad usage or input; 3 this host cannot do what was asked; 130 interrupted.";

/// Measures what a packet's hop through this host costs, and which datapath should carry it
#[derive(Parser)]
#[command(version, max_term_width = 100, after_help = EXIT_STATUS)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(Box<run::Run>),
    Send(Box<send::Send>),
    Recv(recv::Recv),
    Forward(forward::Forward),
    Report(report::Report),
    Diff(diff::Diff),
    /// List the built-in plans, or print one to copy and edit
    Studies {
        /// The study to print
        name: Option<String>,
    },
    Doctor(doctor::Doctor),
    /// Put back the interfaces that a killed run has left changed
    Clean,
    /// Print a JSON Schema, for editors and validators
    Schema {
        /// The kind of file
        #[arg(ignore_case = true)]
        of: FileKind,
    },
    /// Print a shell's completions
    Completions {
        /// As in: hopbench completions bash | sudo tee /etc/bash_completion.d/hopbench
        #[arg(ignore_case = true)]
        shell: Shell,
    },
    /// Write the man pages
    #[command(name = "internal-manual", hide = true)]
    Manual {
        folder: PathBuf,
    },
    #[command(name = side::SERVE_COMMAND, hide = true)]
    Side,
    #[command(name = side::remote::COMMAND, hide = true)]
    Remote,
    #[command(name = keeper::COMMAND, hide = true)]
    Keeper,
    #[command(name = crate::meter::SPINNER_COMMAND, hide = true)]
    Spinner,
    #[command(name = side::INIT_COMMAND, hide = true)]
    Init,
    #[command(name = crate::guest::qemu::INSIDE_COMMAND, hide = true)]
    Guest,
}

#[derive(Clone, ValueEnum)]
enum FileKind {
    Plan,
    Results,
}

pub fn run() -> Result<ExitCode> {
    // Otherwise `ps` would show the lab's own children as "exe".
    let _ = rustix::thread::set_name(c"hopbench");
    let typed = Cli::command().get_matches();
    match Cli::from_arg_matches(&typed).unwrap_or_else(|error| error.exit()).command {
        Command::Run(run) => {
            interrupt::catch_signals()?;
            run.execute(typed.subcommand_matches("run").expect("that is the command"))
        }
        Command::Report(report) => report.execute(),
        Command::Diff(diff) => diff.execute(),
        Command::Studies { name } => {
            show(name.map_or_else(
                || Ok(studies::list()),
                |name| studies::find(&name).map(|plan| plan.trim_end().into()),
            )?);
            Ok(ExitCode::SUCCESS)
        }
        Command::Schema { of } => {
            let schema = match of {
                FileKind::Plan => run::plan_schema(),
                FileKind::Results => schemars::schema_for!(Results).to_value(),
            };
            show(format!("{schema:#}"));
            Ok(ExitCode::SUCCESS)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut for_users(), "hopbench", &mut script);
            show(String::from_utf8_lossy(&script));
            Ok(ExitCode::SUCCESS)
        }
        Command::Manual { folder } => clap_mangen::generate_to(for_users(), folder)
            .cannot("write the man pages")
            .map(|()| ExitCode::SUCCESS),
        Command::Send(send) => interrupt::catch_signals_briefly().and_then(|()| send.execute()),
        Command::Recv(recv) => interrupt::catch_signals_briefly().and_then(|()| recv.execute()),
        Command::Forward(forward) => forward.execute(),
        Command::Doctor(doctor) => interrupt::catch_signals().and_then(|()| doctor.execute()),
        Command::Guest => crate::guest::qemu::run_inside().map(|()| ExitCode::SUCCESS),
        Command::Side => side::serve().map(|()| ExitCode::SUCCESS),
        Command::Clean => clean(),
        Command::Remote => side::remote::stand_in().map(|()| ExitCode::SUCCESS),
        Command::Keeper => keeper::keep().map(|()| ExitCode::SUCCESS),
        Command::Spinner => crate::meter::spin().map(|()| ExitCode::SUCCESS),
        Command::Init => side::hold_pid_namespace().map(|()| ExitCode::SUCCESS),
    }
}

/// The command line without its hidden commands, which completions would offer.
fn for_users() -> clap::Command {
    let all = Cli::command();
    let about = all.get_about().cloned().unwrap_or_default();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let top = clap::Command::new("hopbench").version(env!("CARGO_PKG_VERSION")).about(about);
    top.after_help(EXIT_STATUS).subcommand_required(true).subcommands(shown)
}

fn clean() -> Result<ExitCode> {
    require_root("change interfaces")?;
    interrupt::ignore_signals()?;
    let (entries, mut status) = (journal::left_behind()?, ExitCode::SUCCESS);
    if entries.is_empty() {
        show("There is nothing to undo.");
    }
    for entry in entries {
        let name = entry.interface().to_owned();
        match entry.undo() {
            Ok(()) => show(format!("{name} is as it was.")),
            Err(error) => {
                tell(format!("error: {error}"));
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}

/// Prints a result. Unlike `println!`, it does not panic when the reader has gone.
fn show(text: impl Display) {
    let _ = writeln!(io::stdout(), "{text}");
}

/// The same for standard error.
pub fn tell(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// "mode: copy, queues: 2".
fn facts(observed: &Observed) -> String {
    let fact = |(name, value): (&String, &serde_json::Value)| {
        format!("{name}: {}", value.as_str().map_or_else(|| value.to_string(), String::from))
    };
    observed.iter().map(fact).collect::<Vec<_>>().join(", ")
}

#[derive(Args)]
#[command(next_help_heading = "CPUs")]
struct CpuFlags {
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
    fn asked(&self) -> Asked {
        let [tester, datapath, guests] =
            [&self.tester_cpus, &self.datapath_cpus, &self.guest_cpus].map(Clone::clone);
        Asked { tester, datapath, guests, ..Asked::default() }
    }
}
