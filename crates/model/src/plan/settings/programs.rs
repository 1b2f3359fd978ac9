//! The settings of the program that is the datapath.

use crate::error::Error;
use crate::plan::datapaths::DatapathId;
use crate::plan::expect::Expect;
use crate::plan::names::{Forwarding, Redirect};
use crate::plan::setting::{
    FileReaders, Form, Heading, Label, PathKind, Setting, Value, parsed, stored, within,
};
use crate::plan::test_kinds::Test;
use crate::plan::tuning::{BpfObject, ConfigSweep, Tunable};

pub(super) fn all() -> Vec<Setting> {
    let own = users().into_iter().map(|setting| setting.under(Heading::OwnDatapath));
    own.chain(pollers().into_iter().map(|setting| setting.under(Heading::Virtio))).collect()
}

fn script(text: &str) -> Result<String, String> {
    if text.is_empty() { Err("it is empty".into()) } else { Ok(text.to_owned()) }
}

/// `None` for hopbench's own program.
fn object(
    text: &str,
    read: fn(&str) -> Result<BpfObject, String>,
) -> Result<Option<BpfObject>, String> {
    (!text.eq_ignore_ascii_case("builtin")).then(|| read(text)).transpose()
}

fn users() -> Vec<Setting> {
    vec![
        Setting::new(
            "command",
            "Your own datapath: a shell command, with its ports in $HOPBENCH_PORT0 and \
             $HOPBENCH_PORT1. Give it again to compare several",
            script,
            |case, command| case.setup.tuning.command = Some(command),
            |case| case.setup.tuning.command.clone(),
        )
        .only(|case| case.setup.datapath.takes(Tunable::Command), "the datapath command")
        .written(Form::SweptByFlag("CMD"))
        .labelled(Label::Contender("")),
        Setting::read_by(
            "xdp-object",
            "Your own XDP program for the datapath xdp, as FILE or FILE:PROGRAM; builtin is \
             hopbench's",
            |text, files| {
                let object = object(text, files.xdp_object)?;
                Ok(vec![Value::new(move |case| case.setup.tuning.xdp_object = object.clone())])
            },
            |case| case.setup.tuning.xdp_object.clone(),
        )
        .only(|case| case.setup.datapath.takes(Tunable::XdpObject), "the datapath xdp")
        .naming(PathKind::File)
        .labelled(Label::Contender("")),
        Setting::read_by(
            "tc-object",
            "The same for the datapath tc",
            |text, files| {
                let object = object(text, files.tc_object)?;
                Ok(vec![Value::new(move |case| case.setup.tuning.tc_object = object.clone())])
            },
            |case| case.setup.tuning.tc_object.clone(),
        )
        .only(|case| case.setup.datapath.takes(Tunable::Tc), "the datapath tc")
        .naming(PathKind::File)
        .labelled(Label::Contender("")),
        Setting::named(
            "redirect",
            "Where hopbench's own tc program sends a frame: to the host's device, or to its peer in the container [default: device]",
            |case, redirect| case.setup.tuning.redirect = redirect,
            |case| Some(case.setup.tuning.redirect).filter(|&redirect| redirect == Redirect::Peer),
        )
        .only(
            |case| case.setup.datapath.takes(Tunable::Tc) && case.setup.tuning.tc_object.is_none(),
            "the datapath tc, with its own program",
        )
        .unspelt(|case| {
            (stored::<DatapathId>(case, "datapath")?.takes(Tunable::Tc) && !case.contains_key("tc_object")).then_some("device")
        })
        .labelled(Label::Contender("to the "))
        .usually("device"),
        Setting::new(
            "setup",
            "A shell command to run once the datapath has started, as to fill the maps in $HOPBENCH_MAPS or to \
             load nftables rules. Give it again to compare several",
            script,
            |case, command| case.setup.tuning.setup = Some(command),
            |case| case.setup.tuning.setup.clone(),
        )
        .only(
            |case| ![DatapathId::None, DatapathId::External].contains(&case.setup.datapath),
            "a datapath that hopbench starts",
        )
        .written(Form::SweptByFlag("CMD"))
        .labelled(Label::Contender("")),
        Setting::new(
            "expect",
            "What your program or rules do with a frame: forward, return, drop; or shares, as in \
             forward:75%+drop:25% [default: forward]",
            parsed,
            |case, expect| case.setup.expect = expect,
            |case| Some(case.setup.expect).filter(|&expect| expect != Expect::FORWARD),
        )
        .only(
            |case| case.setup.is_users() && !case.setup.tcp && !case.test.has_no_traffic && case.test != Test::Connections,
            "a test that sends frames through a program or rules of your own",
        )
        .unspelt(|case| case.contains_key("size").then_some("forward"))
        .usually("forward"),
    ]
}

fn pollers() -> Vec<Setting> {
    vec![
        Setting::read_by(
            "binary",
            "Another ovs-vswitchd or dpdk-testpmd to run, with this host's libraries and tools. \
             dut:PATH is one on the --dut host",
            |text, files| {
                let path = Some((files.program)(text)?);
                Ok(vec![Value::new(move |case| case.setup.tuning.binary = path.clone())])
            },
            |case| case.setup.tuning.binary.clone(),
        )
        .only(|case| case.setup.datapath.takes(Tunable::Program), "Open vSwitch or testpmd")
        .naming(PathKind::Program)
        .labelled(Label::Contender("")),
        Setting::read_by(
            "release",
            "Take Open vSwitch and DPDK from this root or prefix, or from one that `hopbench releases` \
             lists, as in trixie. / is this host's",
            |text, files| {
                let path = Some((files.release)(text)?).filter(|path| path != "/");
                Ok(vec![Value::new(move |case| case.setup.tuning.release = path.clone())])
            },
            |case| case.setup.tuning.release.clone(),
        )
        .only(|case| case.setup.datapath.takes(Tunable::Program), "Open vSwitch or testpmd")
        .naming(PathKind::Program)
        .labelled(Label::Contender("")),
        Setting::new(
            "pmd-cores",
            "The cores on which Open vSwitch or testpmd polls [default: 1]",
            within(1..=64),
            |case, cores| case.setup.tuning.pmd_cores = cores,
            |case| Some(case.setup.tuning.pmd_cores).filter(|&cores| cores > 1),
        )
        .only(|case| case.setup.datapath.takes(Tunable::Program), "Open vSwitch or testpmd")
        .unspelt(|case| stored::<DatapathId>(case, "datapath")?.poller_name.and(Some("1")))
        .labelled(Label::Contender("PMD cores "))
        .usually("1"),
        Setting::named(
            "forwarding",
            "What testpmd does to a frame: io, mac, macswap [default: io]",
            |case, mode| case.setup.tuning.forwarding = Some(mode),
            |case| case.setup.tuning.forwarding,
        )
        .only(|case| case.setup.datapath.takes(Tunable::Forwarding), "the datapath testpmd")
        .by_default(|case, _| case.setup.tuning.forwarding = Some(Forwarding::Io))
        .labelled(Label::Contender(""))
        .usually("io"),
        Setting::new(
            "queue-affinity",
            "Pin OVS's queues to its PMDs, both from 0, as in 0:0+1:1 [default: as OVS chooses]",
            parsed,
            |case, pairs| case.setup.tuning.queue_affinity = Some(pairs),
            |case| case.setup.tuning.queue_affinity.clone(),
        )
        .only(|case| case.setup.datapath.takes(Tunable::Ovs), "Open vSwitch")
        .labelled(Label::Contender("affinity ")),
        Setting::read_by(
            "other-config",
            "A key of OVS's other_config, as in smc-enable=true,false. Give it once for each key",
            other_config,
            |case| {
                let pairs = case.setup.tuning.other_config.iter();
                pairs.map(|(key, value)| format!("{key}={value}")).reduce(|a, b| a + " " + &b)
            },
        )
        .only(|case| case.setup.datapath.takes(Tunable::Ovs), "Open vSwitch")
        .written(Form::TogetherByFlag("KEY=LIST"))
        .labelled(Label::Contender("")),
    ]
}

fn other_config(text: &str, _: &FileReaders) -> Result<Vec<Value>, String> {
    let ConfigSweep { key, values } = text.parse()?;
    let value = |value: String| {
        let key = key.clone();
        Value::fallible(move |case| {
            match case.setup.tuning.other_config.insert(key.clone(), value.clone()) {
                Some(_) => Err(Error::usage(format!("{key} is given twice"))
                    .help("to sweep it, write KEY=VALUE,VALUE")),
                None => Ok(()),
            }
        })
    };
    Ok(values.into_iter().map(value).collect())
}
