//! `hopbench recv`: the tester's analyser, on a port of the user's.

use std::process::ExitCode;

use clap::{Args, value_parser};
use hopbench_traffic::{Analyser, Count, Span};
use serde_json::json;

use super::reception::Reception;
use super::{EXIT_STATUS, facts, only_for_interfaces, show, tell};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::plan::{Mode, XdpMode};
use crate::results::{Observed, observed};
use crate::tool::{self, Checked, Heard, Listening, Port};

/// Count and analyse the test frames that arrive on a port
///
/// Start it before the sender. It needs to be told nothing of the traffic, and leaves all other
/// traffic to the stack. It gives no latency, as its clock is not the sender's: for that, use
/// `send --recv`.
#[derive(Args)]
#[command(after_help = EXIT_STATUS)]
pub struct Recv {
    /// An interface, or pcap:FILE to read a pcap or pcapng file to its end
    port: Port,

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

    /// auto (the fastest that works), zerocopy or copy (AF_XDP), packet (AF_PACKET)
    #[arg(long, default_value = "auto")]
    mode: Mode,

    /// native, generic [default: native where the driver has it]
    #[arg(long, value_name = "MODE")]
    xdp_mode: Option<XdpMode>,

    /// The threads that share the queues
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=256))]
    threads: u16,

    /// Attach even to an interface that carries a default route
    #[arg(long)]
    force: bool,

    /// Print the summary as one JSON object
    #[arg(long)]
    json: bool,
}

impl Recv {
    pub fn execute(self) -> Result<ExitCode> {
        let (heard, observed, packets) = match &self.port {
            Port::Capture(path) => {
                only_for_interfaces([
                    ("mode", self.mode != Mode::Auto),
                    ("xdp-mode", self.xdp_mode.is_some()),
                    ("threads", self.threads > 1),
                ])?;
                let (heard, packets) = tool::read_frames(path, self.verify)?;
                (heard, Observed::new(), Some(packets))
            }
            Port::Interface(name) => {
                let (heard, observed) = self.listen(&Checked::new(name, self.force)?)?;
                (heard, observed, None)
            }
        };

        let sent = self.sent(&heard.tally.analyser);
        let reception =
            Reception::new(&heard, sent.unwrap_or(heard.tally.analyser.next_expected()), 0)?;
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
        if self.verify {
            reception.ledger.check_faultless()?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn listen(&self, interface: &Checked) -> Result<(Heard, Observed)> {
        if let Some(xdp_mode) = self.xdp_mode
            && (self.mode == Mode::Packet
                || (self.mode, xdp_mode) == (Mode::ZeroCopy, XdpMode::Generic))
        {
            return Err(Error::usage(format!("--mode {} has no {xdp_mode} XDP", self.mode)));
        }
        let mut intake = interface.intake(self.mode, self.xdp_mode)?;
        let (queues, threads) = (intake.queues.len(), intake.queues.len().min(self.threads.into()));
        let observe = |port| {
            let counts = [("queues".into(), queues.into()), ("threads".into(), threads.into())];
            observed::of_port(port).into_iter().chain(counts).collect::<Observed>()
        };
        tell(format!("listening on {} ({})", interface.name, facts(&observe(intake.facts()))));
        let listening = Listening {
            verify: self.verify,
            threads,
            duration: self.duration.map(|span| span.0),
            count: self.count.map(|count| count.0),
        };
        Ok((listening.receive(&mut intake)?, observe(intake.facts())))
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
        if let Some(first) =
            analyser.first_numbers().into_iter().max().filter(|&n| n > 0 && numbered > distinct)
        {
            tell(format!(
                "note: the first frame to arrive was number {first}. Any sent before recv began count as lost"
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
