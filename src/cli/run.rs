//! `hopbench run`: flags to a plan, and the plan to results.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, value_parser};
use hopbench_traffic::{BitRate, Count, Flows, Rate, Shape, Sizes, Span};

use super::frames::FrameFlags;
use super::progress::Bar;
use super::virtio::VirtioFlags;
use super::{CpuFlags, EXIT_STATUS, dry_run, hold, show, tell};
use crate::datapath::DatapathId;
use crate::error::{Error, ErrorKind, Result};
use crate::lab::namespace::require_root;
use crate::lab::presence::Presence;
use crate::plan::{Guest, Mode, Pacing, Plan, Proto, Rules, Switch, Test, Topology, Wire, XdpMode};
use crate::report;
use crate::results::{CaseResult, Folder, Results, Status};
use crate::runner::{self, Agenda, Records, Runner};

/// Build a private lab and measure datapaths in it
///
/// With no flags it runs the quick comparison: the top rate, cost and latency of each datapath
/// that this host can run. A LIST is separated by commas, and lists multiply into cases.
#[derive(Args)]
#[command(after_help = EXIT_STATUS)]
pub struct Run {
    /// What to measure: none (the bare wire), bridge, xdp, ovs-afxdp, ovs-dpdk, testpmd
    /// [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Cases")]
    datapath: Vec<DatapathId>,

    /// max (top rate), cost (CPU a packet), latency, verify (order and content)
    /// [default: max,cost,latency]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Cases")]
    test: Vec<Test>,

    /// Bytes in a frame with its FCS, 64 to 9018; or a mix: imix, imix:aaafg, 64x7+570x4+1518
    /// [default: 64, or the least that the headers need]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Cases")]
    size: Vec<Sizes>,

    /// l2:N for N source MACs, l3:N for N 5-tuples [default: l2:1]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Cases")]
    flows: Vec<Flows>,

    /// udp, tcp [default: udp]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Cases")]
    proto: Vec<Proto>,

    /// As in 100kpps, 1Gbps or 50% [default: 100kpps for cost, 10kpps for latency]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Cases")]
    rate: Vec<Rate>,

    /// Frames that leave together at a set rate, up to 128 [default: 32; 1 for latency]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Cases")]
    #[arg(value_parser = value_parser!(u32).range(1..=128))]
    burst: Vec<u32>,

    /// smooth, jittered [default: jittered for cost, else smooth]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Cases")]
    pacing: Vec<Pacing>,

    /// The tester's ports: auto, zerocopy or copy (AF_XDP), packet (AF_PACKET) [default: auto]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Cases")]
    mode: Vec<Mode>,

    /// The datapath's XDP mode: native, generic [default: native]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Cases")]
    xdp_mode: Vec<XdpMode>,

    /// Whether the bridge passes frames through netfilter: on, off [default: as on this host]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Cases")]
    bridge_netfilter: Vec<Switch>,

    /// What joins tester and datapath: veth, virtio [default: virtio for ovs-dpdk and testpmd, else
    /// veth]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Cases")]
    wire: Vec<Wire>,

    /// The way through the datapath: p2p (port to port), pv (port to guests), pvp (port, guest,
    /// port), loop (between two testpmds) [default: p2p]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Cases")]
    topology: Vec<Topology>,

    /// How the datapath forwards: port (in on one, out on another), learning (by MAC) [default:
    /// port]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Cases")]
    rules: Vec<Rules>,

    /// The length of a trial, as in 2s [default: 500ms; 1s for latency]
    #[arg(long, value_name = "TIME", help_heading = "Trials")]
    duration: Option<Span>,

    /// The frames in a trial, as in 1M. With --duration, the first to be reached ends it
    #[arg(long, value_name = "N", help_heading = "Trials")]
    count: Option<Count>,

    /// How often to measure each case, each time in a fresh lab
    #[arg(long, value_name = "N", default_value_t = 3, help_heading = "Trials")]
    #[arg(value_parser = value_parser!(u32).range(1..=1000))]
    repeat: u32,

    /// A line rate for the wire, as in 10Gbps: it caps every test, and 50% is half of it
    #[arg(long, value_name = "RATE", help_heading = "Trials")]
    link_speed: Option<BitRate>,

    /// A name for the run, kept in its results
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    label: String,

    /// A new or empty folder for the results [default: hopbench-DATE-TIME-LABEL]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Print the cases and the steps that would build their labs, and do nothing
    #[arg(long)]
    dry_run: bool,

    /// Afterwards keep the last lab up until Ctrl-C, and print how to enter it
    #[arg(long)]
    hold: bool,

    #[command(flatten)]
    frames: FrameFlags,

    #[command(flatten)]
    virtio: VirtioFlags,

    #[command(flatten)]
    cpus: CpuFlags,
}

impl Run {
    pub fn execute(self) -> Result<ExitCode> {
        let (cases, left_out) = self.plan()?.expand()?;
        if self.cpus.guest_cpus.is_some()
            && !cases.iter().any(|case| case.setup.has_guest(Guest::Testpmd))
        {
            return Err(Error::usage(
                "--guest-cpus applies to none of the cases: it needs a testpmd guest",
            ));
        }
        let agenda = Agenda::new(cases);
        let placement = self.cpus.placement()?;
        self.out.as_deref().map_or(Ok(()), Folder::check)?;
        left_out.iter().for_each(|note| tell(format!("note: {note}")));

        let expected = runner::expected_time(&agenda.cases, self.repeat);
        let summary = format!(
            "{} × {}, about {}; tester on CPU {}, datapath on CPU {}",
            report::counted(agenda.asked().len(), "case"),
            report::counted(self.repeat as usize, "repeat"),
            indicatif::HumanDuration(expected),
            placement.tester,
            placement.datapath,
        );
        if self.dry_run {
            show(format!("# {summary}"));
            dry_run::show_steps(&agenda.cases, &placement);
            return Ok(ExitCode::SUCCESS);
        }

        require_root("create network namespaces, load XDP programs and pin kernel threads")?;
        let presence = Presence::announce(&placement)?;
        let records = Records::new(&agenda, self.label.clone(), self.repeat, &placement);
        let mut runner = Runner::new(&agenda, &placement, records, self.out.as_deref())?;
        tell(summary);
        let last_lab = runner.run(&mut Bar::new(expected, self.repeat), self.hold);

        let results = runner.records.results();
        show(report::text(results));
        show(format!("Results: {}", runner.folder.results_path().display()));
        match last_lab? {
            Some(lab) => hold::hold(&lab),
            None if self.hold => tell("note: no lab was left working, so there is none to hold"),
            None => {}
        }
        drop(presence);
        Ok(self.exit_status(results))
    }

    fn plan(&self) -> Result<Plan> {
        Ok(Plan {
            shape: self.frames.over(Shape::default())?,
            protos: self.proto.clone(),
            pacings: self.pacing.clone(),
            datapaths: self.datapath.clone(),
            wires: self.wire.clone(),
            topologies: self.topology.clone(),
            rules: self.rules.clone(),
            modes: self.mode.clone(),
            xdp_modes: self.xdp_mode.clone(),
            bridge_netfilter: self.bridge_netfilter.clone(),
            sizes: self.size.clone(),
            flows: self.flows.clone(),
            tests: self.test.clone(),
            rates: self.rate.clone(),
            bursts: self.burst.clone(),
            duration: self.duration,
            count: self.count,
            link_speed: self.link_speed,
            ..self.virtio.plan()
        })
    }

    /// A skipped case is an error only if a flag named what the host lacks, or nothing ran.
    fn exit_status(&self, results: &Results) -> ExitCode {
        let with = |status| {
            results.results.iter().chain(&results.floors).filter(move |case| case.status == status)
        };
        let is_named = |case: &CaseResult| {
            !self.datapath.is_empty()
                || case.setting("mode") == "zerocopy"
                || ["bridge_netfilter", "ring", "binary", "pmd_cores", "virtio_path"]
                    .iter()
                    .any(|&name| case.case.contains_key(name))
                || (!self.xdp_mode.is_empty()
                    && ["xdp", "ovs-afxdp"].contains(&case.setting("datapath")))
        };
        if with(Status::Failed).next().is_some() {
            ErrorKind::Failed.into()
        } else if with(Status::Skipped).any(is_named) || with(Status::Ok).next().is_none() {
            ErrorKind::Unsupported.into()
        } else {
            ExitCode::SUCCESS
        }
    }
}
