//! The flags of `run` that make its cases.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use clap::{Args, ValueHint, value_parser};
use hopbench_model::error::{Error, Result};
use hopbench_model::modes::{Mode, XdpMode};
use hopbench_model::plan::{
    DatapathId, Direction, Pacing, Plan, Proto, Rules, RulesFile, Switch, Test, Topology, Uplink,
    Wire, XdpObject,
};
use hopbench_traffic::{BitRate, Count, Flows, Rate, Shape, Sizes, Span};

use super::machines::MachineFlags;
use super::search::SearchFlags;
use super::virtio::VirtioFlags;
use crate::cli::frames::FrameFlags;

#[derive(Args)]
pub struct SweepFlags {
    /// What to measure: none (the bare wire), bridge, route, xdp, af-xdp, ovs-kernel, ovs-afxdp, ovs-dpdk, testpmd, command,
    /// external (what is already between the tester's NICs) [default: none to testpmd; external with
    /// --gateway, or with --tester-ports alone]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Cases")]
    datapath: Vec<DatapathId>,

    /// max (top rate), cost (CPU a packet), latency, verify (order and content); ndr (rates with
    /// little or no loss), loss, back-to-back; tcp-stream, tcp-rr, tcp-crr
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

    /// Whether the bridge passes frames through netfilter: on, off [default: off]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Cases")]
    bridge_netfilter: Vec<Switch>,

    /// What joins tester and datapath: veth, virtio, nic [default: nic with --tester-ports, virtio for ovs-dpdk and testpmd, else
    /// veth]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Cases")]
    wire: Vec<Wire>,

    /// The way through the datapath: p2p (port to port), pv (port to guests), pvp (port, guest,
    /// port), loop (between two testpmds) [default: p2p]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Cases")]
    topology: Vec<Topology>,

    /// The first port: single, lacp (a bond of two veths) [default: single]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Cases")]
    uplink: Vec<Uplink>,

    /// In p2p: one, both. Rates are then totals of the two [default: one]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Cases")]
    direction: Vec<Direction>,

    /// How the datapath forwards: port (in on one, out on another), learning (by MAC), l3 (by address),
    /// or a file of flows for Open vSwitch [default: port; l3 for route]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Cases")]
    #[arg(value_parser = once_each(rules), value_hint = ValueHint::FilePath)]
    rules: Vec<(Rules, Option<RulesFile>)>,

    /// The length of a trial, or of a search's final trials [default: 500ms; 1s for latency; 2s for
    /// TCP]
    #[arg(long, value_name = "TIME", help_heading = "Trials")]
    duration: Option<Span>,

    /// The frames or transactions in a trial, as in 1M. With --duration, the first to be reached ends it
    #[arg(long, value_name = "N", help_heading = "Trials")]
    count: Option<Count>,

    /// A line rate for the wire, as in 10Gbps: it caps every test, and 50% is half of it [default: a NIC's own]
    #[arg(long, value_name = "RATE", help_heading = "Trials")]
    link_speed: Option<BitRate>,

    /// Check each cost by what a spinning process loses of the datapath's CPU
    #[arg(long, help_heading = "Trials")]
    spinner: bool,

    /// Your own datapath: a shell command, with its ports in $HOPBENCH_PORT0 and $HOPBENCH_PORT1.
    /// Give it again to compare several
    #[arg(long, value_name = "CMD", help_heading = "Your own datapath")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    command: Vec<String>,

    /// Your own XDP program for the datapath xdp, as FILE or FILE:PROGRAM; builtin is hopbench's
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Your own datapath")]
    #[arg(value_parser = once_each(xdp_object), value_hint = ValueHint::FilePath)]
    xdp_object: Vec<OwnOrUsers>,

    #[command(flatten)]
    search: SearchFlags,

    #[command(flatten)]
    frames: FrameFlags,

    #[command(flatten)]
    virtio: VirtioFlags,

    #[command(flatten)]
    machines: MachineFlags,
}

#[derive(Clone)]
struct OwnOrUsers(Option<XdpObject>);

/// A parser that reads each file once, however many sweeps name it. So all its cases have one version of it.
fn once_each<T: Clone>(
    read: fn(&str) -> Result<T, String>,
) -> impl Fn(&str) -> Result<T, String> + Clone {
    let known = Arc::new(Mutex::new(HashMap::new()));
    move |text| {
        let mut known = known.lock().expect("no reader has panicked");
        known.entry(text.to_owned()).or_insert_with(|| read(text)).clone()
    }
}

fn rules(text: &str) -> Result<(Rules, Option<RulesFile>), String> {
    let path = std::path::absolute(text).unwrap_or_default();
    match text.parse() {
        Ok(Rules::File) => Err("give the path of the file".into()),
        Ok(rules) => Ok((rules, None)),
        Err(_) if path.exists() => {
            let text = hopbench_model::files::read_text(&path, 10_000_000)
                .map_err(|error| error.message)?;
            let file =
                RulesFile { path: path.display().to_string(), text: text.replace('\r', "").into() };
            hopbench_lab::datapath::check_flows(&file).map_err(|error| error.message)?;
            Ok((Rules::File, Some(file)))
        }
        Err(_) if text.contains('.') => Err("there is no such file".into()),
        // In a plan, a name that was mistyped has become a path.
        Err(error) => Err(text
            .rsplit('/')
            .next()
            .and_then(|name| name.parse::<Rules>().err())
            .unwrap_or(error)),
    }
}

fn xdp_object(text: &str) -> Result<OwnOrUsers, String> {
    if text.eq_ignore_ascii_case("builtin") {
        return Ok(OwnOrUsers(None));
    }
    let split = text.rsplit_once(':').filter(|_| !std::path::Path::new(text).exists());
    let (path, asked) = split.map_or((text, None), |(path, program)| (path, Some(program)));
    let path = std::path::absolute(path).map_err(|error| error.to_string())?;
    let bytes =
        hopbench_model::files::read_bytes(&path, 100_000_000).map_err(|error| error.message)?;
    let programs = hopbench_port::xdp_programs(&bytes).map_err(|error| {
        format!("{}. Compile it with clang -O2 -g -target bpf -c", Error::from(error).message)
    })?;
    let program = match (asked, &programs[..]) {
        (_, []) => return Err("it has no program in a section named xdp".into()),
        (None, [only]) => only.as_str(),
        (Some(asked), _) if programs.iter().any(|name| name == asked) => asked,
        _ => return Err(format!("write FILE:PROGRAM, with one of: {}", programs.join(", "))),
    };
    Ok(OwnOrUsers(Some(XdpObject {
        path: path.display().to_string(),
        program: program.into(),
        bytes: bytes.into(),
    })))
}

impl SweepFlags {
    pub fn plan(&self) -> Result<Plan> {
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
            directions: self.direction.clone(),
            spinner: self.spinner,
            commands: self.command.clone(),
            xdp_objects: self.xdp_object.iter().map(|object| object.0.clone()).collect(),
            uplinks: self.uplink.clone(),
            ..self.search.over(self.machines.over(self.virtio.plan()))
        })
    }
}
