//! The flags of `send`, read into frames and a schedule.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use hopbench_measure::tool::{Load, Period, PortAddress, read_recording, read_script};
use hopbench_model::error::{Error, Result};
use hopbench_model::plan::{Pacing, Proto, check_schedule};
use hopbench_traffic::pktgen;
use hopbench_traffic::{
    BitRate, Churn, Count, Flows, FrameSize, Pace, Popularity, Rate, Recording, Schedule, Shape,
    Sizes, Spacing, Span, Speed, Tunnel,
};

use crate::cli::port::PortFlags;
use crate::cli::settings::FrameFlags;
use crate::cli::{EXIT_STATUS, tell};

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
/// The largest capture that can be replayed, as all of it is held in memory.
const MOST_REPLAY_BYTES: u64 = 1_000_000_000;

/// What the frames must fit.
#[derive(Default)]
pub(super) struct Wire {
    pub mtu: Option<usize>,
    pub speed: Option<BitRate>,
    pub has_several_queues: bool,
}

/// Send numbered test frames, a capture or a Pktgen script's traffic
///
/// It sends from the CPU that it starts on, which taskset chooses. `hopbench recv` counts the
/// frames at the other end.
#[derive(Args)]
#[command(after_help = EXIT_STATUS)]
pub struct Send {
    /// An interface, virtio:SOCKET for a vhost-user socket, memif:SOCKET, or pcap:FILE to write the frames to a file. pcap:- is standard output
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

    /// smooth, jittered by up to half the time between bursts, or poisson [default: smooth]
    #[arg(long)]
    pacing: Option<Pacing>,

    /// Receive the frames on this port too, for the whole ledger and their latency
    #[arg(long, value_name = "PORT", conflicts_with = "queues")]
    pub(super) recv: Option<PortAddress>,

    /// Print the summary as one JSON object
    #[arg(long)]
    pub(super) json: bool,

    /// Bytes in a frame with its FCS, 64 to 9216; or a mix: imix, imix:aaafg, 64x7+570x4+1518, 64..1518
    /// [default: 64, or the least that the headers need]
    #[arg(long, value_name = "BYTES", help_heading = "Frames")]
    size: Option<Sizes>,

    /// l2:N for N source MACs, l3:N for N 5-tuples [default: l2:1]
    #[arg(long, help_heading = "Frames")]
    flows: Option<Flows>,

    /// udp, tcp [default: udp]
    #[arg(long, help_heading = "Frames")]
    proto: Option<Proto>,

    /// How often each flow comes: even, or zipf:S for the k-th flow as often as 1/k^S [default: even]
    #[arg(long, help_heading = "Frames")]
    popularity: Option<Popularity>,

    /// New flows a second, each in the oldest one's place
    #[arg(long, value_name = "RATE", help_heading = "Frames", requires = "rate", conflicts_with_all = ["queues", "pktgen"])]
    churn: Option<Count>,

    /// Send the frames inside vxlan, geneve, gre, ipip or mpls. Its headers are part of their size
    #[arg(long, help_heading = "Frames")]
    tunnel: Option<Tunnel>,

    /// Give each frame a payload of its own, for `recv --verify` to check
    #[arg(long, help_heading = "Frames")]
    pub(super) verify: bool,

    #[command(flatten)]
    frames: FrameFlags,

    #[command(flatten)]
    pub(super) ports: PortFlags,

    /// Replay the frames of a capture, or of standard input for -: once, unless there is a count or a duration.
    /// --src-mac and --dst-mac rewrite them
    #[arg(long, value_name = "FILE", help_heading = "Files")]
    #[arg(conflicts_with_all = ["size", "flows", "proto", "popularity", "churn", "tunnel", "verify", "pktgen", "queues", "recv"])]
    #[arg(conflicts_with_all = FrameFlags::names().filter(|name| !name.ends_with("-mac")))]
    pub(super) pcap: Option<PathBuf>,

    /// In place of a rate, keep the capture's gaps: 1 as they are, 2 halved
    #[arg(long, value_name = "FACTOR", help_heading = "Files", requires = "pcap")]
    #[arg(conflicts_with_all = ["rate", "burst", "pacing"])]
    timing: Option<Speed>,

    /// Send what a Pktgen-DPDK command script says. Flags override it
    #[arg(long, value_name = "FILE", help_heading = "Files", conflicts_with_all = ["flows", "vary"])]
    pub(super) pktgen: Option<PathBuf>,

    /// The script's port to play [default: 0]
    #[arg(long, value_name = "N", help_heading = "Files", requires = "pktgen")]
    pktgen_port: Option<u8>,
}

impl Send {
    pub(super) fn spacing(&self) -> Spacing {
        self.pacing.map_or(Spacing::Even, Into::into)
    }

    /// What to send, and when.
    pub(super) fn read(&self, wire: Wire) -> Result<(Load, Vec<Period>)> {
        let mut script = pktgen::Script::default();
        if let Some(path) = &self.pktgen {
            script = read_script(path, self.pktgen_port.unwrap_or(0))?;
            script.notes.iter().for_each(|note| tell(format!("note: {}, {note}", path.display())));
            if !script.passed_over.is_empty() {
                let commands = script.passed_over.join(", ");
                tell(format!("note: passed over, as they do not shape traffic: {commands}"));
            }
        }
        let given = self.frames.0.shape()?;
        let load = match &self.pcap {
            Some(path) => {
                let (mut recording, packets) =
                    read_recording(path, MOST_REPLAY_BYTES, FrameSize::MAX.buffer_len(), wire.mtu)?;
                given.fields.into_iter().for_each(|mac| recording.set_mac(mac));
                if let Some(speed) = self.timing {
                    let refusal = |error| {
                        Error::usage(format!(
                            "cannot keep the times of {}: {error}",
                            path.display()
                        ))
                    };
                    recording = recording.timed(speed).map_err(refusal)?;
                }
                Load::Recorded(recording, packets)
            }
            None => {
                // The flags take the place of what a script says.
                let mut shape = script.shape;
                given.fields.into_iter().for_each(|values| shape.set(values));
                let mut shape = Shape {
                    sizes: self
                        .size
                        .clone()
                        .map(|sizes| sizes.with_mtu(wire.mtu.unwrap_or(1500)))
                        .or(shape.sizes),
                    flows: self.flows.unwrap_or_default(),
                    ipv6: shape.ipv6 || given.ipv6,
                    seed: given.seed,
                    proto: self.proto.map_or(shape.proto, Into::into),
                    spreads: wire.has_several_queues,
                    popularity: self.popularity.unwrap_or_default(),
                    tunnel: self.tunnel,
                    ..shape
                };
                let wire_bits = shape.traffic()?.sizes.wire_bits();
                if let Some((flows, pps)) =
                    self.churn.zip(self.rate.and_then(|rate| rate.pps(wire_bits, wire.speed)))
                {
                    shape.churn = Some(Churn::new(flows.0, pps)?);
                }
                Load::Generated(shape.traffic()?.verified(self.verify).into())
            }
        };
        let mut scripted = script.periods;
        scripted
            .resize(scripted.len().max(1), pktgen::Period { is_open: true, ..Default::default() });
        if self.count.is_some() || self.duration.is_some() {
            scripted.dedup_by_key(|period| self.rate.or(period.load.rate));
            if scripted.len() > 1 {
                return Err(Error::usage("the script has several rates, each with its own time")
                    .help("leave out --count and --duration, or give --rate too"));
            }
        }
        let periods = scripted
            .into_iter()
            .map(|period| self.period(period, &load, wire.speed))
            .collect::<Result<_>>()?;
        Ok((load, periods))
    }

    /// A count or a duration among the flags takes the place of a script's times.
    fn period(
        &self,
        scripted: pktgen::Period,
        load: &Load,
        speed: Option<BitRate>,
    ) -> Result<Period> {
        let (duration, count) = (self.duration.map(|span| span.0), self.count.map(|count| count.0));
        let has_own_end = duration.is_some() || count.is_some();
        let recording =
            if let Load::Recorded(recording, _) = load { Some(recording) } else { None };
        let count = count
            .or(scripted.load.count)
            .or(recording.filter(|_| duration.is_none()).map(Recording::count));
        let duration = match scripted.is_open {
            _ if has_own_end => duration,
            true => count.is_none().then_some(DEFAULT_DURATION.max(scripted.duration)),
            false => Some(scripted.duration),
        };
        let schedule = match recording.and_then(Recording::timeline) {
            Some(timeline) => {
                let due = duration.map(|time| timeline.frames_in(time));
                timeline.schedule(
                    due.into_iter().chain(count).min().expect("it has one end or the other"),
                )
            }
            None => Schedule { pace: self.pace(scripted.load, load, speed)?, duration, count },
        };
        check_schedule(&schedule)?;
        Ok(Period { begins: if has_own_end { Duration::ZERO } else { scripted.begins }, schedule })
    }

    fn pace(
        &self,
        scripted: pktgen::Load,
        load: &Load,
        speed: Option<BitRate>,
    ) -> Result<Option<Pace>> {
        let Some(rate) = self.rate.or(scripted.rate) else {
            let is_asked = self.burst.is_some() || self.pacing.is_some();
            return if is_asked {
                Err(Error::usage("--burst and --pacing need a rate").help("give --rate"))
            } else {
                Ok(None)
            };
        };
        let pps = rate.pps(load.wire_bits(), speed).ok_or_else(|| {
            Error::usage(format!("{rate} of what? {} reports no speed", self.port))
                .help("give --rate in pps or bps")
        })?;
        let is_random = self.spacing() == Spacing::Poisson;
        let least = if is_random {
            1
        } else {
            Pace::smooth(pps as u64 / u64::from(self.ports.queues)).burst
        };
        Ok(Some(Pace {
            pps,
            burst: self.burst.or(scripted.burst).unwrap_or(least),
            spacing: self.spacing(),
        }))
    }
}
