//! What the kernel's tracepoints and counters tell of a trial: why frames were dropped, and what XDP programs did.

use std::io;

use hopbench_host::links;
use hopbench_host::sysfs::{entries, read_value};
use hopbench_model::error::Result;
use hopbench_model::modes::XdpMode;
use hopbench_model::results::{Counters, KERNEL_DROP, Trace};
use hopbench_port::trace::{Event, FrameTracer, Happening};
use hopbench_port::{ProgramTimer, driver_statistics};
use rustix::mount::{MountFlags, mount};

use crate::blueprint::Blueprint;
use crate::meter::DatapathCounters;
use crate::meter::symbols::Symbols;
use crate::node::Node;

/// The reasons for which the stack drops its own copy of each frame that a packet socket has had.
const OF_A_COPY: [&str; 3] = ["OTHERHOST", "UNHANDLED_PROTO", "IP_INADDRERRORS"];
/// The functions whose drops the wire counts itself.
const OF_THE_WIRE: [&str; 3] = ["veth_", "tun_", "__dev_forward_skb"];

/// It must live on the datapath's side.
pub struct Tracing {
    tracer: FrameTracer,
    timer: ProgramTimer,
    symbols: Symbols,
    /// The format of the tracepoint kfree_skb, which lists this kernel's reasons.
    reasons: String,
    before: Counters,
}

/// The sums of the veths' own counts of what XDP did. They are empty for another driver.
fn xdp_counters(node: &Node) -> Counters {
    let mut sums = Counters::new();
    for (name, count) in entries(node.namespace.interfaces())
        .iter()
        .flat_map(|(device, _)| driver_statistics(device))
        .flatten()
    {
        if let Some((_, kind)) =
            name.strip_prefix("rx_queue_").and_then(|rest| rest.split_once("_xdp_"))
        {
            *sums.entry(kind.into()).or_default() += count;
        }
    }
    sums
}

impl Tracing {
    pub fn start(node: &Node) -> Result<Tracing> {
        const TRACEFS: &str = "/sys/kernel/tracing";
        // Without it, the reasons are numbers.
        let _ = mount("tracefs", TRACEFS, "tracefs", MountFlags::RDONLY, None);
        Ok(Tracing {
            tracer: FrameTracer::attach()?,
            timer: ProgramTimer::start(&links::xdp_ids()?)?,
            symbols: Symbols::new(),
            reasons: read_value(format!("{TRACEFS}/events/skb/kfree_skb/format"))
                .unwrap_or_default(),
            before: xdp_counters(node),
        })
    }

    fn reason(&self, number: u32) -> String {
        let named = self
            .reasons
            .split_once(&format!("{{ {number}, \""))
            .and_then(|(_, rest)| rest.split('"').next());
        named.map_or(format!("reason {number:#x}"), String::from)
    }

    pub fn count(&self, has_frame_socket: bool, counters: &mut DatapathCounters) -> Result<()> {
        for Event { what, frames, .. } in self.tracer.events()? {
            let Happening::Dropped { reason, location } = what else { continue };
            let (reason, function) = (self.reason(reason), self.symbols.of_kernel(location));
            let is_copy = has_frame_socket && OF_A_COPY.contains(&reason.as_str());
            if !is_copy && !OF_THE_WIRE.iter().any(|start| function.starts_with(start)) {
                counters.add_drops(&format!("{KERNEL_DROP}{reason} in {function}"), frames);
            }
        }
        Ok(())
    }

    fn in_words(&self, lab: &Blueprint, Event { what, device, .. }: &Event) -> String {
        let port = lab
            .ports
            .iter()
            .find(|port| port.name == *device)
            .map_or(device.clone(), |port| port.id.to_string());
        match *what {
            Happening::Received => format!("came to the stack on {port}"),
            Happening::Sent => format!("left by {port}"),
            Happening::Dropped { reason, location } => {
                format!(
                    "was dropped on {port} for {} in {}",
                    self.reason(reason),
                    self.symbols.of_kernel(location)
                )
            }
            Happening::Redirected => format!("was redirected by XDP on {port}"),
            Happening::NotRedirected { errno } => format!(
                "could not be redirected by XDP on {port}: {}",
                io::Error::from_raw_os_error(errno)
            ),
            Happening::Aborted => format!("got XDP_ABORTED, or no valid verdict, on {port}"),
        }
    }

    pub fn stop(self, lab: &Blueprint, node: &Node) -> Result<Trace> {
        let all = self.tracer.events()?;
        let events = all.iter().map(|event| (self.in_words(lab, event), event.frames)).collect();
        let total = |is_it: fn(Happening) -> bool| {
            all.iter().filter(|event| is_it(event.what)).map(|event| event.frames).sum::<u64>()
        };
        let redirect =
            total(|what| matches!(what, Happening::Redirected | Happening::NotRedirected { .. }));
        let (aborted, programs, after) =
            (total(|what| what == Happening::Aborted), self.timer.stop(), xdp_counters(node));
        let rise = |kind: &str| {
            after.get(kind).zip(self.before.get(kind)).map_or(0, |(now, then)| now - then)
        };
        let rest = programs
            .iter()
            .map(|program| program.runs)
            .sum::<u64>()
            .saturating_sub(redirect + aborted);
        // No tracepoint tells the other three apart, and of the drivers only veth is known to.
        let others = if lab.has_hardware_ports() || !is_native(lab) {
            vec![("drop, pass or tx", rest)]
        } else {
            let (drop, tx) =
                (rise("drops").saturating_sub(aborted), rise("tx") + rise("tx_errors"));
            vec![("drop", drop), ("tx", tx), ("pass", rest.saturating_sub(drop + tx))]
        };
        let verdicts = [("redirect", redirect), ("aborted", aborted)].into_iter().chain(others);
        let xdp_verdicts = verdicts
            .filter(|verdict| verdict.1 > 0)
            .map(|(name, frames)| (name.into(), frames))
            .collect();
        Ok(Trace { events, xdp_verdicts, programs })
    }
}

fn is_native(lab: &Blueprint) -> bool {
    lab.ports
        .first()
        .is_some_and(|port| matches!(links::xdp_mode(&port.name), Ok(Some(XdpMode::Native))))
}
