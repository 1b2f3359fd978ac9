//! The man pages and the shells' completions.

use std::path::Path;
use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;
use hopbench_model::error::{Context, Result};

use super::{Cli, EXIT_STATUS, show};

/// The command line without its hidden subcommands, which clap_complete would otherwise offer.
fn for_users() -> clap::Command {
    let all = Cli::command();
    let about = all.get_about().cloned().unwrap_or_default();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let top = clap::Command::new("hopbench").version(env!("CARGO_PKG_VERSION")).about(about);
    top.after_help(EXIT_STATUS).subcommand_required(true).subcommands(shown)
}

pub fn print_completions(shell: Shell) -> ExitCode {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut for_users(), "hopbench", &mut script);
    show(String::from_utf8_lossy(&script));
    ExitCode::SUCCESS
}

pub fn write_pages(folder: &Path) -> Result<ExitCode> {
    clap_mangen::generate_to(for_users(), folder).cannot("write the man pages")?;
    Ok(ExitCode::SUCCESS)
}
