//! The command line.

mod clean;
mod cpus;
mod diff;
mod doctor;
mod forward;
mod kernels;
mod manual;
mod named_files;
mod port;
mod reception;
mod recv;
mod releases;
mod report;
mod run;
mod send;
mod settings;
mod short_help;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use clap_complete::Shell;
use cpus::CpuFlags;
use hopbench_host::nics::restorer;
use hopbench_host::terminal::{show, tell};
use hopbench_host::{interrupt, terminal};
use hopbench_lab::side;
use hopbench_lab::vm::lab_init;
use hopbench_model::error::{ErrorKind, Result};
use hopbench_model::plan::studies;
use hopbench_model::results::{Observed, Results};

const EXIT_STATUS: &str = "Exit status: 0 done; 1 a case failed, --verify found a fault, or --gate or diff a regression; \
    2 bad usage or input; 3 this host cannot do what was asked; 4 --gate or diff could not judge it all; 130 interrupted.";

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
    /// Print which datapath runs with which wire, rules and test
    Datapaths,
    Doctor(doctor::Doctor),
    Kernels(kernels::Kernels),
    Releases(releases::Releases),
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
    #[command(name = restorer::COMMAND, hide = true)]
    Restorer,
    #[command(name = hopbench_lab::meter::SPINNER_COMMAND, hide = true)]
    Spinner,
    #[command(name = side::INIT_COMMAND, hide = true)]
    Init,
    #[command(name = hopbench_lab::vm::inside::INSIDE_COMMAND, hide = true)]
    Guest,
    #[command(name = lab_init::COMMAND, hide = true)]
    Machine,
    #[command(name = hopbench_measure::runner::JOB_COMMAND, hide = true)]
    Job,
}

#[derive(Clone, ValueEnum)]
enum FileKind {
    Plan,
    Results,
}

pub fn run() -> Result<ExitCode> {
    // Otherwise `ps` would show the lab's own children as "exe".
    let _ = rustix::thread::set_name(c"hopbench");
    let command = || Cli::command().mut_subcommand("run", run::reading_paths_later);
    let typed = match command().try_get_matches() {
        Ok(typed) => typed,
        Err(error) if error.use_stderr() => {
            let _ = error.print();
            return Ok(ErrorKind::Usage.exit_status().into());
        }
        Err(help) => {
            // clap has one template for both kinds of help.
            let short = command()
                .mut_subcommand("run", |run| short_help::of(run, short_help::RUN))
                .mut_subcommand("send", |send| short_help::of(send, short_help::SEND));
            let is_short = std::env::args_os().any(|word| word == "-h");
            let help = is_short.then(|| short.try_get_matches().err()).flatten().unwrap_or(help);
            terminal::note_output(help.print());
            return Ok(ExitCode::SUCCESS);
        }
    };
    if let Some(flags) = typed.subcommand_matches("run") {
        interrupt::catch_signals()?;
        return run::execute(flags);
    }
    match Cli::from_arg_matches(&typed).unwrap_or_else(|error| error.exit()).command {
        Command::Run(_) => unreachable!("its flags are read together with its plan"),
        Command::Report(report) => report.execute(),
        Command::Diff(diff) => diff.execute(),
        Command::Studies { name } => {
            show(name.map_or_else(
                || Ok(studies::list()),
                |name| studies::find(&name).map(|plan| plan.trim_end().into()),
            )?);
            Ok(ExitCode::SUCCESS)
        }
        Command::Datapaths => {
            show(hopbench_model::plan::matrix().trim_end());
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
        Command::Completions { shell } => Ok(manual::print_completions(shell)),
        Command::Manual { folder } => manual::write_pages(&folder),
        Command::Send(send) => interrupt::catch_signals_briefly().and_then(|()| send.execute()),
        Command::Recv(recv) => interrupt::catch_signals_briefly().and_then(|()| recv.execute()),
        Command::Forward(forward) => forward.execute(),
        Command::Doctor(doctor) => interrupt::catch_signals().and_then(|()| doctor.execute()),
        Command::Guest => hopbench_lab::vm::inside::run_inside().map(|()| ExitCode::SUCCESS),
        Command::Kernels(kernels) => interrupt::catch_signals().and_then(|()| kernels.execute()),
        Command::Releases(releases) => interrupt::catch_signals().and_then(|()| releases.execute()),
        Command::Machine => lab_init::run().map(|()| ExitCode::SUCCESS),
        Command::Job => run::carry_out_job(),
        Command::Side => side::serve().map(|()| ExitCode::SUCCESS),
        Command::Clean => clean::execute(),
        Command::Remote => side::remote::stand_in().map(|()| ExitCode::SUCCESS),
        Command::Restorer => restorer::keep().map(|()| ExitCode::SUCCESS),
        Command::Spinner => hopbench_lab::meter::spin().map(|()| ExitCode::SUCCESS),
        Command::Init => side::hold_pid_namespace().map(|()| ExitCode::SUCCESS),
    }
}

/// "mode: copy, queues: 2".
fn facts(observed: &Observed) -> String {
    let fact = |(name, value): (&String, &serde_json::Value)| {
        format!("{name}: {}", value.as_str().map_or_else(|| value.to_string(), String::from))
    };
    observed.iter().map(fact).collect::<Vec<_>>().join(", ")
}
