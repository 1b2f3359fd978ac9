//! `hopbench doctor`: what this host can run, found by building each lab and probing it.

use std::process::ExitCode;

use clap::Args;
use hopbench_host::interrupt;
use hopbench_host::namespace::require_root;
use hopbench_host::nics::advice;
use hopbench_host::placement::Asked;
use hopbench_lab::blueprint::Blueprint;
use hopbench_measure::tester::Tester;
use hopbench_model::error::{Error, Result};
use hopbench_model::modes::Mode;
use hopbench_model::placement::Placement;
use hopbench_model::plan::{DatapathId, Plan, Setup, Topology};
use hopbench_model::results::{FaultKind, Observed};
use hopbench_model::testbed::{Nic, PortName};
use hopbench_report::indented;
use serde::Serialize;

use super::{facts, show};

/// Say what this host can run, and how to mend the rest
///
/// Each datapath is really started in a private lab, and a few frames are sent through it. Given
/// NICs, it says what they can do and what will hurt, and changes nothing.
#[derive(Args)]
pub struct Doctor {
    /// An interface, or a PCI address
    #[arg(value_name = "IFACE")]
    nics: Vec<PortName>,
    /// Print the findings, and the host's description, as one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Finding {
    name: String,
    ok: bool,
    reason: Option<String>,
    remedy: Option<String>,
    observed: Observed,
}

impl Finding {
    fn new(name: impl ToString, outcome: Result<Observed>) -> Finding {
        let name = name.to_string();
        match outcome {
            Ok(observed) => Finding { name, ok: true, reason: None, remedy: None, observed },
            Err(Error { message, help, .. }) => Finding {
                name,
                ok: false,
                reason: Some(message),
                remedy: help,
                observed: Observed::new(),
            },
        }
    }

    fn text(&self) -> String {
        let head = format!("{:<4}{:<11}", if self.ok { "yes" } else { "no" }, self.name);
        let found = self.observed.get("found").and_then(|found| found.as_str()).map(String::from);
        let mut text = self.reason.clone().or(found).unwrap_or_else(|| facts(&self.observed));
        text.extend(self.remedy.iter().map(|remedy| format!("\nhelp: {remedy}")));
        indented(&head, &text)
    }
}

impl Doctor {
    fn examine_nics(&self) -> Result<ExitCode> {
        let examine = |name| {
            let nic = hopbench_host::nics::probe::find(name)?;
            let finding = |(name, found): (_, Result<String>)| {
                Finding::new(name, found.map(|found| [("found".into(), found.into())].into()))
            };
            let checks: Vec<Finding> = advice::about(&nic)?.into_iter().map(finding).collect();
            Ok((nic, checks))
        };
        let all: Vec<_> = self.nics.iter().map(examine).collect::<Result<_>>()?;
        if self.json {
            let ports: Vec<_> = all
                .iter()
                .map(|(nic, checks)| serde_json::json!({ "port": nic, "checks": checks }))
                .collect();
            show(format!("{:#}", serde_json::json!({ "ports": ports })));
        } else {
            let text = |(nic, checks): &(Nic, Vec<Finding>)| {
                checks.iter().fold(nic.in_words(), |all, check| all + "\n" + &check.text())
            };
            show(all.iter().map(text).collect::<Vec<_>>().join("\n\n"));
        }
        Ok(ExitCode::SUCCESS)
    }

    pub fn execute(self) -> Result<ExitCode> {
        if !self.nics.is_empty() {
            return self.examine_nics();
        }
        let placement = hopbench_host::placement::choose(&Asked::default())?;
        let root = require_root("build a lab, so nothing was probed");
        let probe = |setup| root.clone().and_then(|()| probe(setup, &placement));

        let datapaths = DatapathId::usual().map(|datapath| {
            let case = Plan::of(&format!("datapath={datapath}")).first_case();
            Finding::new(datapath, case.and_then(|case| probe(case.setup)))
        });
        let datapaths: Vec<Finding> = datapaths.collect();
        let checks = [
            Finding::new("root", root.clone().map(|()| Observed::new())),
            Finding::new("cores", cores(&placement)),
            Finding::new(
                "zero-copy",
                probe(Setup { mode: Mode::ZeroCopy, ..Setup::default() }).map_err(|error| {
                    error.help(
                        "a veth never has it; `hopbench doctor IFACE` says whether a NIC does",
                    )
                }),
            ),
        ];
        interrupt::check()?;

        if self.json {
            let host = hopbench_host::describe::this_host(&placement);
            show(format!(
                "{:#}",
                serde_json::json!({ "checks": checks, "datapaths": datapaths, "host": host })
            ));
        } else {
            for (title, findings) in [("This host", &checks[..]), ("\nDatapaths", &datapaths)] {
                show(title);
                findings.iter().for_each(|finding| show(finding.text()));
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn cores(placement: &Placement) -> Result<Observed> {
    if placement.for_lab(&Setup::default()).shared_core(Topology::P2p, 1).is_some() {
        return Err(Error::unsupported(
            "this process may use only one core, which tester and datapath would share",
        )
        .help(FaultKind::SharedCore.remedy()));
    }
    let sides = [("tester_cpus", &placement.tester), ("datapath_cpus", &placement.datapath)];
    Ok(sides.into_iter().map(|(name, cpus)| (name.into(), cpus.to_string().into())).collect())
}

fn probe(setup: Setup, placement: &Placement) -> Result<Observed> {
    let mut tester = Tester::new(&setup, Blueprint::new(&setup, placement))?;
    let observed = tester.connect().and_then(|()| tester.observe());
    observed.map_err(|error| tester.into_lab().explain(error))
}
