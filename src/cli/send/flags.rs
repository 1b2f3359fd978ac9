//! The flags of `send`, read into frames and a schedule.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use hopbench_measure::tool::{Load, PortAddress, read_script};
use hopbench_model::error::{Error, Result};
use hopbench_model::plan::{Pacing, Proto, check_schedule};
use hopbench_traffic::pktgen::Script;
use hopbench_traffic::{BitRate, Count, Flows, Pace, Rate, Schedule, Shape, Sizes, Span};

use crate::cli::port::PortFlags;
use crate::cli::settings::FrameFlags;
use crate::cli::{EXIT_STATUS, tell};

const DEFAULT_DURATION: Duration = Duration::from_secs(10);

/// Send numbered test frames, a capture or a Pktgen script's traffic
///
/// It sends from the CPU that it starts on, which taskset chooses. `hopbench recv` counts the
/// frames at the other end.
#[derive(Args)]
#[command(after_help = EXIT_STATUS)]
pub struct Send {
    /// An interface, virtio:SOCKET for a vhost-user socket, or pcap:FILE to write the frames to a file
    pub(super) port: PortAddress,

    /// As in 100kpps, 1Gbps or 50% of the link [default: as fast as it can]
    #[arg(long)]
    rate: Option<Rate>,

    /// Stop after this long, as in 2s [default: 10s, unless there is a count]
    #[arg(long, value_name = "TIME")]
    duration: Option<Span>,

    /// Stop after offering this many frames, as in 1M
    #[arg(long, value_name = "N")]
    count: Option<Count>,

    /// Frames that leave together at a set rate, up to 128 [default: as few as the rate needs]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=128))]
    pub(super) burst: Option<u32>,

    /// smooth, or jittered by up to half the time between bursts [default: smooth]
    #[arg(long)]
    pacing: Option<Pacing>,

    /// Receive the frames on this port too, for the whole ledger and their latency
    #[arg(long, value_name = "PORT", conflicts_with = "queues")]
    pub(super) recv: Option<PortAddress>,

    /// Print the summary as one JSON object
    #[arg(long)]
    pub(super) json: bool,

    /// Bytes in a frame with its FCS, 64 to 9018; or a mix: imix, imix:aaafg, 64x7+570x4+1518
    /// [default: 64, or the least that the headers need]
    #[arg(long, value_name = "BYTES", help_heading = "Frames")]
    size: Option<Sizes>,

    /// l2:N for N source MACs, l3:N for N 5-tuples [default: l2:1]
    #[arg(long, help_heading = "Frames")]
    flows: Option<Flows>,

    /// udp, tcp [default: udp]
    #[arg(long, help_heading = "Frames")]
    proto: Option<Proto>,

    /// Give each frame a payload of its own, for `recv --verify` to check
    #[arg(long, help_heading = "Frames")]
    pub(super) verify: bool,

    #[command(flatten)]
    frames: FrameFlags,

    #[command(flatten)]
    pub(super) ports: PortFlags,

    /// Replay the frames of a pcap or pcapng file: once, unless there is a count or a duration
    #[arg(long, value_name = "FILE", help_heading = "Files")]
    #[arg(conflicts_with_all = ["size", "flows", "proto", "verify", "pktgen", "queues", "recv"])]
    #[arg(conflicts_with_all = FrameFlags::names())]
    pub(super) pcap: Option<PathBuf>,

    /// Send what a Pktgen-DPDK command script says. Flags override it
    #[arg(long, value_name = "FILE", help_heading = "Files", conflicts_with_all = ["flows", "vary"])]
    pub(super) pktgen: Option<PathBuf>,

    /// The script's port to play [default: 0]
    #[arg(long, value_name = "N", help_heading = "Files", requires = "pktgen")]
    pktgen_port: Option<u8>,
}

impl Send {
    pub(super) fn is_jittered(&self) -> bool {
        self.pacing == Some(Pacing::Jittered)
    }

    /// What to send, and when, on a port with that MTU and speed.
    pub(super) fn read(
        &self,
        mtu: Option<usize>,
        speed: Option<BitRate>,
    ) -> Result<(Load, Schedule)> {
        let mut script = Script::default();
        if let Some(path) = &self.pktgen {
            script = read_script(path, self.pktgen_port.unwrap_or(0))?;
            script.notes.iter().for_each(|note| tell(format!("note: {}, {note}", path.display())));
            if !script.passed_over.is_empty() {
                let commands = script.passed_over.join(", ");
                tell(format!("note: passed over, as they do not shape traffic: {commands}"));
            }
        }
        let load = match &self.pcap {
            Some(path) => Load::recorded(path)?,
            None => {
                // The flags take the place of what a script says.
                let (given, mut shape) =
                    (self.frames.0.shape()?, std::mem::take(&mut script.shape));
                shape.fields.retain(|old| given.fields.iter().all(|new| new.field != old.field));
                shape.fields.extend(given.fields);
                let shape = Shape {
                    sizes: self
                        .size
                        .clone()
                        .map(|sizes| sizes.with_mtu(mtu.unwrap_or(1500)))
                        .or(shape.sizes),
                    flows: self.flows.unwrap_or_default(),
                    ipv6: shape.ipv6 || given.ipv6,
                    seed: given.seed,
                    proto: self.proto.map_or(shape.proto, Into::into),
                    ..shape
                };
                Load::Generated(shape.traffic()?.verified(self.verify).into())
            }
        };
        let schedule = self.schedule(&script, &load, speed)?;
        check_schedule(&schedule).map(|()| (load, schedule))
    }

    fn schedule(&self, script: &Script, load: &Load, speed: Option<BitRate>) -> Result<Schedule> {
        let pace = |rate: Rate| {
            let pps = rate.pps(load.wire_bits(), speed).ok_or_else(|| {
                Error::usage(format!("{rate} of what? {} reports no speed", self.port))
                    .help("give --rate in pps or bps")
            })?;
            let smooth = Pace::smooth(pps / u64::from(self.ports.queues));
            let burst = self.burst.or(script.burst).unwrap_or(smooth.burst);
            Ok::<_, Error>(Pace { pps, burst, jitter: self.is_jittered() })
        };
        let pace = self.rate.or(script.rate).map(pace).transpose()?;
        if pace.is_none() && (self.burst.is_some() || self.pacing.is_some()) {
            return Err(Error::usage("--burst and --pacing need a rate").help("give --rate"));
        }
        let once = match load {
            Load::Recorded(recording, _) if self.duration.is_none() => Some(recording.count()),
            _ => None,
        };
        let count = self.count.map(|count| count.0).or(script.count).or(once);
        let duration = self.duration.map(|span| span.0);
        Ok(Schedule {
            pace,
            duration: duration.or(count.is_none().then_some(DEFAULT_DURATION)),
            count,
        })
    }
}
