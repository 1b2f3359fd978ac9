//! The flags of `run` for real NICs and a second host. They can also be given in a `--testbed` file.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueHint};
use hopbench_lab::survey::Wishes;
use hopbench_model::error::{Error, Result, first_fault};
use hopbench_model::plan::studies;
use hopbench_model::testbed::{Dut, PortName, Tune};
use strum::VariantArray;

use super::plan_file;
use super::request::Request;

/// The keys allowed in a `--testbed` file.
const KEYS: [&str; 11] = [
    "tester-ports",
    "datapath-ports",
    "dut",
    "dut-binary",
    "gateway",
    "tune",
    "force",
    "link-speed",
    "tester-cpus",
    "datapath-cpus",
    "guest-cpus",
];

#[derive(Args)]
#[command(next_help_heading = "Real NICs and a second host")]
pub struct TestbedFlags {
    /// A TOML file whose keys are the flags of this group, those of the CPUs, and link-speed
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    testbed: Option<PathBuf>,

    /// The tester's interfaces: two, or one that is used both ways. The wire is then nic
    #[arg(long, value_name = "PORTS", value_delimiter = ',')]
    tester_ports: Vec<PortName>,

    /// The datapath's, in the order of their cables: interfaces, or PCI addresses for DPDK's own drivers
    #[arg(long, value_name = "PORTS", value_delimiter = ',')]
    datapath_ports: Vec<PortName>,

    /// The host that has the datapath's ports, as ssh takes it [default: this one]
    #[arg(long, value_name = "USER@HOST", value_parser = NonEmptyStringValueParser::new())]
    dut: Option<String>,

    /// Where hopbench is on that host [default: on its PATH]
    #[arg(long, value_name = "PATH", value_parser = NonEmptyStringValueParser::new())]
    dut_binary: Option<String>,

    /// For an external router: its address on the link of each of the tester's ports, as in
    /// 198.18.0.254,198.19.0.254
    #[arg(long, value_name = "ADDRESSES", value_delimiter = ',')]
    gateway: Vec<IpAddr>,

    /// Changed for each lab, and then put back: channels, affinity, rps-off, ntuple, noqueue,
    /// vlan-offload-off, pause-off, promiscuous; or `all`, for whichever of them each port has.
    /// affinity and pause-off are always applied, unless the list has `none`
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    tune: Vec<Tune>,

    /// Take even an interface that carries a default route, or a connection such as SSH's
    #[arg(long)]
    force: bool,
}

/// Merges the settings: the command line (`typed`) overrides the testbed file, which overrides the
/// plan. If the plan names no NICs but the other two do, the plan's `wire` and `link-speed` are
/// ignored.
pub fn combine(typed: Request, plan: Option<&Path>) -> Result<Request> {
    let mut below = plan.map(plan_file::read).transpose()?.unwrap_or_default();
    let file = [&typed, &below].into_iter().find_map(|request| request.common.get("testbed"));
    let mut above = match file.map(|setting| PathBuf::from(&setting.words[0])) {
        Some(path) => typed.over(plan_file::read_keys(&path, &KEYS)?),
        None => typed,
    };
    if above.common.contains_key("tester-ports") && !below.common.contains_key("tester-ports") {
        if !above.common.contains_key("wire") {
            above.set("wire", "nic")?;
        }
        below.common.remove("link-speed");
        // A built-in study's caveat describes the virtual wires, so it does not apply to NICs.
        if plan.is_some_and(|path| {
            !path.is_file() && studies::find(&path.display().to_string()).is_ok()
        }) {
            below.prose.remove("caveat");
        }
    }
    Ok(above.over(below))
}

impl TestbedFlags {
    /// `None` for a lab that has no NICs.
    pub fn wishes(&self) -> Result<Option<Wishes>> {
        let TestbedFlags {
            tester_ports,
            datapath_ports,
            dut,
            dut_binary,
            gateway,
            tune,
            force,
            ..
        } = self;
        let (cables, is_address) =
            (tester_ports.len(), |port: &PortName| matches!(port, PortName::Address(_)));
        let says_more = !(datapath_ports.is_empty() && gateway.is_empty() && tune.is_empty())
            || dut.is_some()
            || *force;
        let faults = [
            (cables == 0 && says_more, "the tester's own ports are missing: give --tester-ports"),
            (cables > 2, "the tester has two ports, or one that is used both ways"),
            (
                ![0, cables].contains(&datapath_ports.len()),
                "the tester and the datapath need the same number of ports",
            ),
            (
                ![0, cables].contains(&gateway.len()),
                "--gateway takes an address for each of the tester's ports",
            ),
            (
                dut.is_some() && datapath_ports.is_empty(),
                "--dut needs that host's ports: give --datapath-ports",
            ),
            (
                tune.contains(&Tune::All) && tune.contains(&Tune::None),
                "--tune has both all and none",
            ),
            (dut.is_none() && dut_binary.is_some(), "--dut-binary needs --dut"),
            (
                datapath_ports.iter().any(is_address) && !datapath_ports.iter().all(is_address),
                "name both of the datapath's ports by their interfaces, or both by their PCI addresses",
            ),
        ];
        if let Some(fault) = first_fault(faults) {
            return Err(Error::usage(fault));
        }
        let binary = dut_binary.clone().unwrap_or_else(|| "hopbench".into());
        Ok((cables > 0).then(|| Wishes {
            tester_ports: tester_ports.clone(),
            datapath_ports: datapath_ports.clone(),
            dut: dut.clone().map(|destination| Dut { destination, binary }),
            gateways: gateway.clone(),
            tune: Tune::VARIANTS.iter().copied().filter(|one| tune.contains(one)).collect(),
            force: *force,
        }))
    }
}
