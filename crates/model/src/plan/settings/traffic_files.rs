//! The settings that take the frames from a user's file.

use hopbench_traffic::{Rate, Replay, Shape};

use crate::error::{Error, Result};
use crate::plan::case::Case;
use crate::plan::setting::{Heading, Label, PathKind, Setting, Value, parsed, within};
use crate::plan::tuning::ScriptFile;

const NEEDS_FRAMES: &str = "a test that sends frames; TCP makes its own";

pub(super) fn all() -> Vec<Setting> {
    let settings = [
        Setting::read_by(
            "pcap",
            "Send the frames of a capture, over and over, in place of hopbench's own",
            |path, files| {
                let replay = (files.capture)(path)?;
                Ok(vec![Value::new(move |case| case.setup.shape.replay = Some(replay.clone()))])
            },
            |case| Some(case.setup.shape.replay.as_ref()?.name.clone()),
        )
        .only(|case| !case.setup.tcp, NEEDS_FRAMES)
        .naming(PathKind::File),
        Setting::new(
            "mtu",
            "The MTU for TCP, for a program of yours that adds headers, or for a capture, whose longer frames are cut up \
             if they are TCP and else left out [default: 1500, or what the frames need]",
            within(68..=9198),
            |case, mtu| match &mut case.setup.shape.replay {
                Some(replay) => replay.mtu = mtu,
                None => case.setup.mtu = Some(mtu).filter(|&mtu| mtu != Replay::USUAL_MTU),
            },
            |case| case.setup.shape.replay.as_ref().map(|replay| replay.mtu).or(case.setup.mtu).filter(|&mtu| mtu != Replay::USUAL_MTU),
        )
        .only(|case| case.setup.shape.replay.is_some() || case.setup.wire.has_interfaces, "--pcap, or a wire of interfaces")
        .unspelt(|_| Some("1500"))
        .usually("1500"),
        Setting::new(
            "timing",
            "In place of a rate, keep the capture's gaps: 1 as they are, 2 halved",
            parsed,
            |case, speed| {
                case.setup.shape.replay.iter_mut().for_each(|replay| replay.speed = Some(speed));
                let timeline = case.setup.try_traffic().ok().and_then(|traffic| traffic.timeline());
                (case.rate, case.burst) = (timeline.map(|timeline| Rate::about(timeline.mean_pps())), Some(1));
            },
            |case| case.setup.shape.replay.as_ref()?.speed,
        )
        .only(
            |case| case.setup.shape.replay.is_some() && case.test.takes_rate,
            "--pcap, and a test that sends at a set rate, such as cost",
        ),
        Setting::read_by(
            "pktgen",
            "Send the frames that a Pktgen-DPDK script sets up for its port 0. Flags override it",
            |path, files| {
                let file = (files.script)(path)?;
                Ok(vec![Value::fallible(move |case| set_script(case, &file))])
            },
            |case| Some(case.setup.script.as_ref()?.path.clone()),
        )
        .only(|case| !case.setup.tcp, NEEDS_FRAMES)
        .naming(PathKind::File),
    ];
    settings
        .map(|setting| {
            let label = if setting.usual.is_some() { Label::Lab } else { Label::Traffic };
            setting.under(Heading::OwnTraffic).labelled(label).optional()
        })
        .into()
}

fn set_script(case: &mut Case, file: &ScriptFile) -> Result<()> {
    if case.setup.shape.replay.is_some() {
        return Err(Error::usage(
            "the frames come from --pcap or from --pktgen, and not from both",
        ));
    }
    case.setup.shape = Shape { churn: case.setup.shape.churn, ..file.script.shape.clone() };
    case.setup.script = Some(file.clone());
    Ok(())
}
