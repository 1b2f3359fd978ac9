//! Gives any bytes to the parsers of users' input. Each must refuse them, or make something sound of them.

use std::ops::ControlFlow;

use hopbench_model::plan::{FileReaders, Plan, Setting};
use hopbench_model::source::Source as File;
use hopbench_port::forward::Link;
use hopbench_traffic::{
    Analyser, Clock, FrameSize, ParsedFrame, PollWindow, Recording, Replay, Shape, Source, Speed,
    Stream, Traffic, name_headers, pktgen,
};

pub type Target = (&'static str, fn(&[u8]));

pub const TARGETS: [Target; 4] =
    [("settings", settings), ("script", script), ("capture", capture), ("rules", rules)];

/// Checks that the frames of `traffic` all pass its own verification.
fn assert_arrives(traffic: &Traffic) {
    let traffic = traffic.clone().verified(true);
    let (mut stream, mut analyser) =
        (Stream::new(&traffic, 1), Analyser::of_stream(&traffic, 1, false));
    let mut buffer = vec![0; FrameSize::MAX.buffer_len()];
    for _ in 0..20 {
        let len = stream.write_next(&mut buffer, 0);
        analyser.observe(&buffer[..len], PollWindow::default());
    }
    assert_eq!(analyser.arrivals().received, 20, "{traffic}");
}

/// Lines of `FLAG=VALUE`, as flags and plans give them.
fn settings(input: &[u8]) {
    let mut plan = Plan::of("datapath=xdp test=cost");
    for (flag, word) in
        String::from_utf8_lossy(input).lines().filter_map(|line| line.split_once('='))
    {
        if let Some(setting) = Setting::of_flag(flag)
            && let Ok(given) = setting.read(word, &FileReaders::NONE)
        {
            plan.given.insert(setting.flag, vec![given]);
        }
    }
    let cases = if plan.combinations() < 10 {
        plan.expand().map(|all| all.cases).unwrap_or_default()
    } else {
        Vec::new()
    };
    for case in cases.iter().take(1) {
        assert_ne!(case.schedule().frames(), Some(0));
        assert_arrives(&case.setup.traffic());
    }
}

fn script(input: &[u8]) {
    if let Ok(script) = pktgen::read(&String::from_utf8_lossy(input), 0) {
        assert!(!script.periods.is_empty());
        script.shape.traffic().iter().for_each(assert_arrives);
    }
}

/// A capture is analysed as by `recv`, and replayed as by `run`.
fn capture(input: &[u8]) {
    let (mut analyser, mut recording) =
        (Analyser::of_any(true, Some(Clock::Other)), Recording::default());
    let _ = hopbench_port::capture::read(input, 100_000, |packet| {
        let time = packet.time.map_or(0, |time| time.as_nanos() as u64);
        analyser.observe(packet.bytes, PollWindow { after: time, by: time });
        let _ = (name_headers(packet.bytes), ParsedFrame::may_hide_signature(packet.bytes));
        if packet.is_whole() && packet.len <= Recording::LONGEST {
            recording.push(packet.bytes, time);
        }
        ControlFlow::Continue(())
    });
    assert!(analyser.missing() + analyser.arrivals().distinct() <= analyser.next_expected());
    let mut replay = Replay::new(String::new(), recording);
    for (is_routed, speed) in [(false, None), (true, Some(Speed(1.0)))] {
        (replay.is_routed, replay.speed) = (is_routed, speed);
        Shape { replay: Some(replay.clone()), ..Shape::default() }
            .traffic()
            .iter()
            .for_each(assert_arrives);
    }
}

/// A forwarder's table, or a file of flows.
fn rules(input: &[u8]) {
    let text = String::from_utf8_lossy(input).into_owned();
    let flows = hopbench_lab::datapath::FlowFile::of(&text);
    assert!(flows.undefined().is_none_or(|(line, _)| line <= text.lines().count()));
    let link = |name: &str| Link {
        name: name.into(),
        mac: [2; 6],
        vlan: 0,
        fallback: None,
        members: Vec::new(),
    };
    let _ = hopbench_forward::parse_table(
        &File { name: "table".into(), text },
        ["eth0", "eth1", "tap0"].map(link).into(),
    );
}

#[cfg(test)]
mod tests {
    /// Each file in `inputs` is a seed of the fuzzer's, or a fault that it has found.
    #[test]
    fn the_kept_inputs_pass() {
        let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/inputs")).unwrap();
        let inputs: Vec<Vec<u8>> =
            files.map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
        assert!(!inputs.is_empty());
        super::TARGETS.iter().for_each(|(_, target)| inputs.iter().for_each(|input| target(input)));
    }
}
