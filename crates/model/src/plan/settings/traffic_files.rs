//! The settings that take the frames from a user's file.

use hopbench_traffic::{Rate, Replay};

use crate::error::{Error, Result};
use crate::plan::case::Case;
use crate::plan::setting::{Form, Heading, Label, PathKind, Setting, Value, parsed, within};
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
            "The MTU for the capture's frames. Longer ones, as GRO makes them, are cut up if they are TCP, and else left out [default: 1500]",
            within(68..=9198),
            |case, mtu| case.setup.shape.replay.iter_mut().for_each(|replay| replay.mtu = mtu),
            |case| Some(case.setup.shape.replay.as_ref()?.mtu).filter(|&mtu| mtu != Replay::USUAL_MTU),
        )
        .only(|case| case.setup.shape.replay.is_some(), "--pcap")
        .written(Form::One("BYTES")),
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
        .map(|setting| setting.under(Heading::OwnTraffic).labelled(Label::Traffic).optional())
        .into()
}

fn set_script(case: &mut Case, file: &ScriptFile) -> Result<()> {
    if case.setup.shape.replay.is_some() {
        return Err(Error::usage(
            "the frames come from --pcap or from --pktgen, and not from both",
        ));
    }
    (case.setup.shape, case.setup.script) = (file.script.shape.clone(), Some(file.clone()));
    Ok(())
}
