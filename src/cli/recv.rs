//! `hopbench recv`: the tester's analyser, on a port of the user's.

use std::process::ExitCode;

use clap::{Args, value_parser};
use hopbench_host::interrupt;
use hopbench_measure::tool;
use hopbench_measure::tool::{Captured, Endpoint, Heard, Listening, Needs, Opened, PortAddress};
use hopbench_model::error::{Error, Result};
use hopbench_model::modes::{Mode, XdpMode};
use hopbench_model::results::Observed;
use hopbench_traffic::{Analyser, Count, Span};
use serde_json::json;

use super::port::{PortFlags, check_applies};
use super::reception::Reception;
use super::{EXIT_STATUS, facts, show, tell};

/// Count and analyse the test frames that arrive on a port
///
/// Start it before the sender. It needs to be told nothing of the traffic, and leaves all other
/// traffic to the stack. It gives no latency, as its clock is not the sender's: for that, use
/// `send --recv`.
#[derive(Args)]
#[command(after_help = EXIT_STATUS)]
pub struct Recv {
    /// An interface, virtio:SOCKET for a vhost-user socket, memif:SOCKET, or pcap:FILE to read a capture to its end. pcap:- is standard input
    port: PortAddress,

    /// How many frames are sent, so that a lost tail is seen. It ends when they are in or, without
    /// --duration, 2 s after the last that came
    #[arg(long, value_name = "N")]
    count: Option<Count>,

    /// Stop after this long, as in 30s [default: at Ctrl-C]
    #[arg(long, value_name = "TIME")]
    duration: Option<Span>,

    /// Check every frame's checksums and payload, and exit 1 on any fault, loss included
    #[arg(long)]
    verify: bool,

    /// native, generic [default: native where the driver has it]
    #[arg(long, value_name = "MODE")]
    xdp_mode: Option<XdpMode>,

    /// The threads that share the queues
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=256))]
    threads: u16,

    /// Print the summary as one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    ports: PortFlags,
}

impl Recv {
    pub fn execute(self) -> Result<ExitCode> {
        self.ports.check(&[&self.port])?;
        let is_interface = matches!(self.port, PortAddress::Interface(_));
        check_applies([("xdp-mode", self.xdp_mode.is_some())], is_interface, "an interface")?;
        check_applies(
            [("queues", self.ports.queues > 1)],
            !is_interface,
            "a virtio: port, as all of an interface's are used",
        )?;
        let (mut unseen, mut known) = (None, 0);
        let (heard, observed, packets) = match &self.port {
            PortAddress::Capture(path) => {
                check_applies(
                    [("threads", self.threads > 1)],
                    false,
                    "an interface or a virtio: port",
                )?;
                let Captured { heard, packets, hidden, sent_at_least, note } =
                    tool::read_frames(path, self.verify)?;
                known = sent_at_least;
                note.iter().for_each(|note| tell(format!("note: {note}")));
                unseen = hidden.map(|(packets, kept)| {
                    let cause = format!("the capture's snap length left {kept} bytes of {packets} packets, too few to tell whether they are test frames");
                    Error::failed(cause).help("capture with `tcpdump -s 128`, or with `-s 0` to check their content too")
                });
                (heard, Observed::new(), Some(packets))
            }
            port => {
                let (heard, observed) = self.listen(&Endpoint::new(port, self.ports.force)?)?;
                (heard, observed, None)
            }
        };

        let sent = self.sent(&heard.tally.analyser);
        let analyser = &heard.tally.analyser;
        let missing =
            analyser.missing().max(heard.drops.get(tool::NEW_QUEUE).copied().unwrap_or(0));
        let reception = Reception::new(
            &heard,
            sent.unwrap_or(known.max(analyser.arrivals().distinct() + missing)),
            0,
        )?;
        reception.warn();
        if let Some(packets) = packets.filter(|seen| seen.whole_ethernet_frames < seen.packets) {
            tell(format!("note: {packets}. What a capture has cut off cannot be checked"));
        }
        if self.json {
            let mut summary = json!(reception);
            let ledger = summary["ledger"].as_object_mut().expect("a ledger is an object");
            ledger.retain(|name, _| {
                name != "offered" && name != "refused" && (name != "sent" || sent.is_some())
            });
            summary["port"] = self.port.to_string().into();
            summary["observed"] = json!(observed);
            summary["capture"] = json!(packets);
            show(summary);
        } else {
            show(reception.text());
        }
        interrupt::check()?;
        heard.failure.map_or(Ok(()), Err)?;
        match unseen {
            Some(error) if self.verify || self.count.is_some() => return Err(error),
            Some(error) => tell(format!("warning: {}", error.message)),
            None => {}
        }
        if self.verify {
            reception.ledger.check_faultless()?;
            if reception.ledger.received == 0 {
                return Err(Error::failed("no test frame came, so none was verified"));
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn listen(&self, endpoint: &Endpoint) -> Result<(Heard, Observed)> {
        let mode = self.ports.mode;
        if let Some(xdp_mode) = self.xdp_mode
            && (mode == Mode::Packet || (mode, xdp_mode) == (Mode::ZeroCopy, XdpMode::Generic))
        {
            return Err(Error::usage(format!("--mode {mode} has no {xdp_mode} XDP")));
        }
        let mut port = endpoint.open(Needs {
            receives: true,
            xdp_mode: self.xdp_mode,
            ..self.ports.needs()
        })?;
        let queues = port.intake.as_ref().map_or(0, |intake| intake.queues.len());
        let threads = queues.min(self.threads.into());
        let observe = |port: &Opened| {
            port.observed().into_iter().chain([("threads".into(), threads.into())]).collect()
        };
        tell(format!("listening on {} ({})", self.port, facts(&observe(&port))));
        let listening = Listening {
            verify: self.verify,
            threads,
            duration: self.duration.map(|span| span.0),
            count: self.count.map(|count| count.0),
        };
        let heard = listening.receive(port.intake.as_mut().expect("it was opened to receive"))?;
        Ok((heard, observe(&port)))
    }

    /// The frames that were sent, if the user has said so and can be believed.
    fn sent(&self, analyser: &Analyser) -> Option<u64> {
        if analyser.untracked() > 0 {
            let (frames, most) = (analyser.untracked(), Analyser::MOST_STREAMS);
            tell(format!(
                "warning: {frames} frames count as foreign, as they are of over {most} streams"
            ));
        }
        let (distinct, numbered) = (analyser.arrivals().distinct(), analyser.next_expected());
        if let Some(first) = analyser.first_numbers().into_iter().max().filter(|&first| first > 0) {
            let fate = if self.count.is_some() {
                "count as lost"
            } else {
                "are not counted, as they may have been sent before recv began"
            };
            tell(format!(
                "note: the first frame to arrive was number {first}. Those before it {fate}"
            ));
        }
        let Count(count) = self.count?;
        if numbered > count {
            let verdict =
                if distinct > count { "is wrong, and is not used" } else { "may be too low" };
            tell(format!(
                "warning: the senders numbered {numbered} frames or more, so --count {verdict}"
            ));
        }
        (distinct <= count).then_some(count)
    }
}
