//! `hopbench forward`: flags to a job.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use hopbench_forward::Job;
use hopbench_forward::summary::Summary;
use hopbench_model::cpus::Cpus;
use hopbench_model::error::{Error, Result, first_fault};
use hopbench_model::modes::{Mode, XdpMode};
use hopbench_model::plan::Engine;
use hopbench_report::Table;
use hopbench_traffic::Span;

use super::show;

/// Switch and route frames between interfaces, in XDP or through AF_XDP
///
/// It runs until SIGINT or SIGTERM, and then prints each port's counts. SIGUSR1 prints them
/// meanwhile, and SIGHUP reads the table again. However it ends, its program is detached.
#[derive(Args)]
pub struct Forward {
    /// xdp (in the kernel), af-xdp (in this process)
    engine: Engine,

    /// Its ports. A bond stands for its members
    #[arg(value_name = "IFACE", required = true)]
    interfaces: Vec<String>,

    /// MAC entries and routes, in TOML. Without one, two interfaces are joined
    #[arg(long, value_name = "FILE")]
    table: Option<PathBuf>,

    /// Send each frame back out of the one interface that it came in on
    #[arg(long, conflicts_with = "table")]
    reflect: bool,

    /// native, generic
    #[arg(long, value_name = "MODE", default_value = "native")]
    xdp_mode: XdpMode,

    /// Stop after this long
    #[arg(long, value_name = "TIME")]
    duration: Option<Span>,

    /// Print the counts as a line of JSON
    #[arg(long)]
    json: bool,

    /// Take even an interface that carries a default route or a connection such as SSH's
    #[arg(long)]
    force: bool,

    /// Neither set nor check offloads: you have set them, or no frame needs them set
    #[arg(long)]
    keep_offloads: bool,

    /// auto (zero-copy if every port has it), zerocopy, copy
    #[arg(long, default_value = "auto", help_heading = "For af-xdp")]
    mode: Mode,

    /// Never sleep: it takes a core for each thread, and answers sooner
    #[arg(long, help_heading = "For af-xdp")]
    spin: bool,

    /// Pin the threads to these in turn, as in 2+3 or 2-5
    #[arg(long, help_heading = "For af-xdp")]
    cpus: Option<Cpus>,
}

impl Forward {
    pub fn execute(self) -> Result<ExitCode> {
        let Forward {
            engine,
            interfaces,
            table,
            reflect,
            xdp_mode,
            duration,
            json,
            force,
            keep_offloads,
            mode,
            spin,
            cpus,
        } = self;
        if table.is_none() && !reflect && interfaces.len() != 2 {
            return Err(Error::usage("without a table, it joins two interfaces")
                .help("name two, or give --table"));
        }
        let faults = [
            (reflect && interfaces.len() > 1, "--reflect takes one interface"),
            (
                engine == Engine::Xdp && (mode != Mode::Auto || spin || cpus.is_some()),
                "--mode, --spin and --cpus are for af-xdp",
            ),
            (mode == Mode::Packet, "--mode is auto, zerocopy or copy here"),
            (mode == Mode::ZeroCopy && xdp_mode == XdpMode::Generic, "zero-copy needs native XDP"),
        ];
        if let Some(fault) = first_fault(faults) {
            return Err(Error::usage(fault));
        }
        let duration = duration.map(|span| span.0);
        Job {
            engine,
            interfaces,
            table,
            xdp_mode,
            mode,
            spin,
            cpus,
            duration,
            force,
            keep_offloads,
        }
        .run(|summary| {
            if json { show(serde_json::json!(summary)) } else { show(table_of(summary)) }
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

fn table_of(summary: &Summary) -> String {
    let header = ["port", "received", "forwarded", "to the stack", "dropped", "sent", "not sent"];
    let rows = summary.ports.iter().map(|port| port.row()).collect();
    Table { title: summary.heading(), header: header.map(String::from).into(), rows }.text()
}
