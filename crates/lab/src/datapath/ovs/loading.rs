//! Has `ovs-ofctl` check a file of flows, and load it.

use std::io::Write;
use std::os::fd::AsRawFd;

use hopbench_host::process::Program;
use hopbench_model::error::{Context, Error, ErrorKind, Result};
use hopbench_model::plan::RulesFile;
use rustix::fs::{MemfdFlags, memfd_create};

use super::flow_file::{FlowFile, Lines, numbered};
use super::{FOLDER, Ovs};
use crate::blueprint::Blueprint;
use crate::step::Step;

pub(super) const PROTOCOLS: &str = "--protocols=OpenFlow10,OpenFlow13,OpenFlow14,OpenFlow15";
const LATEST: &str = "--protocols=OpenFlow15";
const MOST_FLOWS: usize = 200_000;
/// Each group and meter is checked by a command of its own.
const MOST_OTHERS: usize = 1000;
/// Without a bundle, each flow waits for an answer. This many are loaded well within a command's time-out.
const FLOWS_ONE_BY_ONE: usize = 10_000;

const OFCTL: Program = Program { name: "ovs-ofctl", package: "openvswitch-switch" };

/// What `ovs-ofctl` says of its input. `None` on a host without it, which skips its cases anyway.
fn complaint(error: &Error) -> Option<&str> {
    error.message.rsplit("ovs-ofctl: ").next().filter(|_| error.kind == ErrorKind::Failed)
}

/// Has OVS read the flows, and returns whether they must be loaded in OpenFlow 1.0.
fn check_flow_lines(path: &str, flows: &Lines) -> Result<bool> {
    // `parse-flows` knows no keywords. Each flow stays on its line.
    let (mut text, mut lines) = (String::new(), 1);
    for (number, flow) in flows {
        text += &"\n".repeat(number - std::mem::replace(&mut lines, *number));
        match flow.split_once(' ').unwrap_or((flow, "")) {
            ("modify" | "modify_strict", rest) => text += rest,
            // Only a deletion may mask a cookie, or name an output.
            ("delete" | "delete_strict", rest)
                if rest.contains("cookie") || rest.contains("out_") => {}
            ("delete" | "delete_strict", rest) => text += &format!("{rest} actions=drop"),
            _ => text += flow,
        }
    }
    let mut copy =
        std::fs::File::from(memfd_create("flows", MemfdFlags::CLOEXEC).cannot("copy the flows")?);
    copy.write_all(text.as_bytes()).cannot("copy the flows")?;
    let own = format!("/proc/{}/fd/{}", std::process::id(), copy.as_raw_fd());
    match OFCTL.with(format!("{PROTOCOLS} parse-flows {own}")).run() {
        Ok(output) => {
            let usable = output.lines().next().unwrap_or("any");
            let has = |names: &[&str]| names.iter().any(|name| usable.contains(name));
            // In later versions, these actions push a second tag on a frame whose flow does not match its first.
            let sets_tags = text.contains("mod_vlan_") && has(&["any", "NXM", "OpenFlow10"]);
            Ok(sets_tags || !has(&["any", "OXM"]))
        }
        Err(error) => complaint(&error).map_or(Ok(false), |words| {
            Err(Error::usage(format!("Open vSwitch says: {}", words.replace(&own, path))))
        }),
    }
}

/// Checks a user's file, before any lab is built.
pub fn check_flows(path: String, text: &str) -> Result<RulesFile> {
    let file = FlowFile::of(&numbered(text, |_| Some(1)));
    if file.flows.is_empty() {
        return Err(Error::usage("it has no flows"));
    }
    if file.flows.len() > MOST_FLOWS || file.groups.len() + file.meters.len() > MOST_OTHERS {
        return Err(Error::usage(format!(
            "the limit is {MOST_FLOWS} flows, and {MOST_OTHERS} groups and meters"
        )));
    }
    if let Some((line, action)) = file.undefined() {
        return Err(Error::usage(format!(
            "{path}:{line}: the file does not define `{action}`. Add its line, as `ovs-ofctl dump-groups` or `dump-meters` prints it"
        )));
    }
    // No command only parses a meter. This one does that first, and then finds no switch.
    for (command, lines) in
        [("parse-group", &file.groups), ("add-meter unix:/dev/null", &file.meters)]
    {
        for (line, text) in lines {
            let error = OFCTL.with(format!("{LATEST} {command}")).words([text]).run().err();
            if let Some(words) = error
                .as_ref()
                .and_then(complaint)
                .filter(|words| !words.starts_with("connecting to"))
            {
                return Err(Error::usage(format!("Open vSwitch says: {path}:{line}: {words}")));
            }
        }
    }
    Ok(RulesFile {
        needs_openflow_10: check_flow_lines(&path, &file.flows)?,
        path,
        text: text.into(),
    })
}

impl Ovs {
    pub(super) fn load(
        self,
        lab: &Blueprint,
        file: &FlowFile,
        needs_openflow_10: bool,
    ) -> Vec<Step> {
        let from_file = |flags: &str, kind: &str, lines: &[(usize, String)]| {
            let (path, text) = (
                format!("{FOLDER}/{kind}"),
                lines.iter().map(|(_, line)| format!("{line}\n")).collect(),
            );
            let add = self.program(lab, "ovs-ofctl", format!("{flags} add-{kind} br0 {path}"));
            [Step::WriteFile { path, text }, add.into()]
        };
        let meter = |(_, meter): &(usize, String)| {
            self.program(lab, "ovs-ofctl", format!("{LATEST} add-meter br0")).words([meter])
        };
        let mut steps: Vec<Step> = file.meters.iter().map(|line| meter(line).into()).collect();
        steps.extend(
            file.groups.chunks(MOST_OTHERS).flat_map(|groups| from_file(LATEST, "groups", groups)),
        );
        let (flags, at_once) = match needs_openflow_10 {
            true => ("--protocols=OpenFlow10", FLOWS_ONE_BY_ONE),
            false => ("--protocols=OpenFlow14,OpenFlow15 --bundle", 2 * MOST_FLOWS),
        };
        steps.extend(file.flows.chunks(at_once).flat_map(|flows| from_file(flags, "flows", flows)));
        steps
    }
}
