//! `hopbench send`: the tester's sender, on an interface of the user's.

use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use hopbench_port::{Transmit, XskSender};
use hopbench_traffic::{
    BitRate, Count, FAR_END, Flows, FrameSize, Pace, Rate, Schedule, Span, Stream, Traffic,
};
use serde_json::json;

use super::{EXIT_STATUS, show, tell};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::lab::cpus::{CpuId, Pinned};
use crate::lab::links::{self, Link};
use crate::lab::namespace::{Namespace, require_root};
use crate::plan::{Mode, check_schedule};
use crate::tester::worker::{Deaf, Sending, Worker};
use crate::{interrupt, units};

const DEFAULT_DURATION: Duration = Duration::from_secs(10);

/// Send numbered UDP test frames out of an interface
///
/// The frames go from 198.18.0.1 to 198.19.0.1, through queue 0, from the CPU that hopbench starts
/// on (choose it with taskset).
#[derive(Args)]
#[command(after_help = EXIT_STATUS)]
pub struct Send {
    /// The interface
    port: String,

    /// Bytes in a frame, with its FCS: 64 to 1518
    #[arg(long, value_name = "BYTES", default_value = "64")]
    size: FrameSize,

    /// l2:N for N source MACs, l3:N for N 5-tuples
    #[arg(long, default_value = "l2:1")]
    flows: Flows,

    /// As in 100kpps, 1Gbps or 50% of the link [default: as fast as it can]
    #[arg(long)]
    rate: Option<Rate>,

    /// Stop after this long, as in 2s [default: 10s, unless --count is given]
    #[arg(long, value_name = "TIME")]
    duration: Option<Span>,

    /// Stop after offering this many frames, as in 1M
    #[arg(long, value_name = "N")]
    count: Option<Count>,

    /// The AF_XDP mode: auto, zerocopy, copy
    #[arg(long, default_value = "auto")]
    mode: Mode,

    /// Send even on an interface that carries a default route
    #[arg(long)]
    force: bool,

    /// Print the summary as one JSON object
    #[arg(long)]
    json: bool,
}

impl Send {
    pub fn execute(self) -> Result<ExitCode> {
        let links = links::all()?;
        let link = self.check_port(&links)?;
        require_root("open an AF_XDP socket")?;
        let schedule = self.schedule(link)?;

        let _pinned = Pinned::to(CpuId(rustix::thread::sched_getcpu()))?;
        let mut port = XskSender::open(&link.name, self.mode.into())?;
        let mut stream =
            Stream::new(Traffic { size: self.size, flows: self.flows, verify: false }, 1);
        port.prime(stream.template());
        let zero_copy = port.zero_copy();
        tell(format!(
            "sending {}-byte frames, flows {}, to {} on {}, in {} mode",
            self.size,
            self.flows,
            FAR_END.ip,
            link.name,
            if zero_copy { Mode::ZeroCopy } else { Mode::Copy },
        ));
        let sending = Worker::<_, Deaf>::new(&mut port, None).send(&mut stream, schedule, false);
        let sending = sending.cannot(format!("send on {}", link.name))?;

        self.summarise(&sending, schedule, zero_copy);
        if interrupt::raised() {
            return Ok(ErrorKind::Interrupted.into());
        }
        if sending.sent() == 0 || sending.tester.gave_up {
            return Err(Error::failed(format!("{} does not take frames", link.name)));
        }
        Ok(ExitCode::SUCCESS)
    }

    fn check_port<'a>(&self, links: &'a [Link]) -> Result<&'a Link> {
        let name = &self.port;
        let Some(link) = links.iter().find(|link| link.is_called(name)) else {
            let names: Vec<&str> = links.iter().map(|link| link.name.as_str()).collect();
            return Err(Error::usage(format!("there is no interface named {name:?}"))
                .help(format!("this namespace has: {}", names.join(", "))));
        };
        if let Some(routed) = links::default_route_over(link, links)?.filter(|_| !self.force) {
            let through = if routed.name == link.name {
                String::new()
            } else {
                format!(", through {}", routed.name)
            };
            return Err(Error::usage(format!(
                "{name} carries a default route{through}: a flood would hit a live network"
            ))
            .help("send on a test interface, or give --force if you mean it"));
        }
        if !link.has_flag("LOWER_UP") {
            return Err(Error::usage(format!("the link of {name} is down"))
                .help(format!("run `ip link set {name} up`, and check its cable or its peer")));
        }
        if self.size.mtu() > link.mtu {
            return Err(Error::usage(format!(
                "{}-byte frames do not fit {name}'s MTU of {}",
                self.size, link.mtu
            ))
            .help(format!(
                "run `ip link set {name} mtu {}`, or give a smaller --size",
                self.size.mtu()
            )));
        }
        Ok(link)
    }

    fn schedule(&self, link: &Link) -> Result<Schedule> {
        let speed = Namespace::current().and_then(|here| here.attribute(&link.name, "speed"));
        let speed = speed.ok().map(|megabits| BitRate(megabits * 1_000_000));
        let pace = |rate: Rate| {
            rate.pps(self.size, speed).map(Pace::smooth).ok_or_else(|| {
                Error::usage(format!("{rate} of what? {} reports no speed", link.name))
                    .help("give the rate in pps or bps")
            })
        };
        let schedule = Schedule {
            pace: self.rate.map(pace).transpose()?,
            duration: self
                .duration
                .map(|span| span.0)
                .or(self.count.is_none().then_some(DEFAULT_DURATION)),
            count: self.count.map(|count| count.0),
        };
        check_schedule(&schedule).map(|()| schedule)
    }

    fn summarise(&self, sending: &Sending, schedule: Schedule, zero_copy: bool) {
        let per_second = |frames: u64| frames as f64 * 1e9 / sending.duration_ns as f64;
        let (pps, offered_pps) = (per_second(sending.sent()), per_second(sending.offered));
        let gbps = pps * self.size.wire_bits() as f64 / 1e9;
        let asked_pps = schedule.pace.map(|pace| pace.pps);
        if !crate::method::met_rate(asked_pps, offered_pps) {
            tell(format!(
                "warning: the tester offered only {}, less than was asked",
                units::pps(offered_pps)
            ));
        }
        if self.json {
            return show(json!({
                "port": self.port,
                "size": self.size.to_string(),
                "flows": self.flows.to_string(),
                "observed": { "zero_copy": zero_copy },
                "duration_ns": sending.duration_ns,
                "asked_pps": asked_pps,
                "offered_pps": offered_pps,
                "pps": pps,
                "gbps": gbps,
                "ledger": { "offered": sending.offered, "refused": sending.refused, "sent": sending.sent() },
            }));
        }
        show(format!(
            "sent {} frames in {}: {}, {}; {} offered, {} refused",
            sending.sent(),
            units::TIME.show(sending.duration_ns as f64),
            units::pps(pps),
            units::GBPS.show(gbps),
            sending.offered,
            sending.refused,
        ));
    }
}
