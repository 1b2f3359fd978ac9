//! `tcp-stream`: iperf3's connections.

use std::time::Duration;

use hopbench_host::interrupt;
use hopbench_host::process::{Program, TIME_OUT};
use hopbench_lab::Lab;
use hopbench_model::cpus::Cpus;
use hopbench_model::error::{Context, Error, Result};
use hopbench_model::plan::{Case, Setup};
use hopbench_model::results::{LimitedBy, TcpUse, Trial};
use hopbench_traffic::FAR_END;
use serde::Deserialize;

use crate::tester::RawCounters;

const IPERF: Program = Program { name: "iperf3", package: "iperf3" };

/// The payload of a full segment with time stamps, over its bytes on the busier wire.
fn goodput_share(setup: &Setup) -> f64 {
    (setup.mtu.unwrap_or(1500) - 52) as f64 / (setup.link_mtu() + 38) as f64
}

/// The kernel paces the stream, since iperf3 3.16 and 3.17 spin while they do that themselves. But some releases give it
/// the bytes a second in 32 bits.
const MOST_PACED: f64 = 8.0 * u32::MAX as f64;

#[derive(Deserialize)]
struct Report {
    error: Option<String>,
    end: End,
}

#[derive(Deserialize)]
struct End {
    sum_sent: Option<Sum>,
    sum_received: Option<Sum>,
}

#[derive(Deserialize)]
struct Sum {
    seconds: f64,
    bytes: u64,
    /// Only the sender has them.
    retransmits: Option<u64>,
}

pub fn measure(lab: &mut Lab, case: &Case) -> Result<(Trial, RawCounters)> {
    let duration = case.duration.expect("a stream has a duration").0;
    let (cpus, streams) = (lab.blueprint.placement.tester.clone(), case.tcp.streams);
    let server =
        IPERF.with(format!("--server --one-off --forceflush --interval 0 --bind {}", FAR_END.ip));
    let cap = case.link_speed.map(|speed| {
        let goodput = speed.0 as f64 * goodput_share(&case.setup) / f64::from(streams);
        format!("--{} {goodput:.0}", if goodput < MOST_PACED { "fq-rate" } else { "bitrate" })
    });
    let client = IPERF.with(format!(
        "--client {} --json --interval 0 --parallel {streams} --time {} {}",
        FAR_END.ip,
        duration.as_secs(),
        cap.unwrap_or_default()
    ));
    lab.transcript += &format!("     far$ {server} &\n    near$ {client}\n");

    let mut server = lab.far.namespace.enter(|| server.spawn(Some(&Cpus::of(&[cpus.last()]))))?;
    if interrupt::retry(TIME_OUT, || Ok(server.log().contains("listening").then_some(())))?
        .is_none()
    {
        return Err(Error::failed(format!("iperf3's server did not start: {}", server.log())));
    }
    let (output, raw) = RawCounters::round(lab, |lab| {
        let mut client =
            lab.near.namespace.enter(|| client.spawn(Some(&Cpus::of(&[cpus.first()]))))?;
        // Waking each millisecond would take time from it.
        interrupt::sleep(duration.saturating_sub(Duration::from_millis(20)))?;
        interrupt::retry(TIME_OUT, || client.child.ended())?.ok_or_else(|| {
            Error::failed(format!("iperf3 had not finished {TIME_OUT:?} after its time"))
        })?;
        Ok(client.output())
    })?;

    let Report { error, end } = serde_json::from_str(&output).cannot("read iperf3's report")?;
    let (None, Some(sent), Some(received @ Sum { bytes: 1.., .. })) =
        (&error, end.sum_sent, end.sum_received)
    else {
        return Err(Error::failed(format!(
            "iperf3: {}",
            error.unwrap_or("no data arrived".into())
        )));
    };
    let duration_ns = (received.seconds * 1e9) as u64;
    let tester_busy_percent =
        (100.0 * raw.tester_cpu.busiest_cpu_ns() as f64 / duration_ns as f64).min(100.0);
    let goodput = 8.0 * received.bytes as f64 / received.seconds;
    let is_full = case
        .link_speed
        .is_some_and(|speed| goodput >= 0.98 * goodput_share(&case.setup) * speed.0 as f64);
    let trial = Trial {
        limited_by: if is_full { LimitedBy::LineRate } else { LimitedBy::Unknown },
        gbps: goodput / 1e9,
        tcp: Some(TcpUse::Stream {
            bytes: received.bytes,
            retransmits: sent
                .retransmits
                .ok_or_else(|| Error::failed("iperf3 gave no count of retransmits"))?,
            tester_busy_percent,
        }),
        ..raw.trial(lab, duration_ns)
    };
    Ok((trial, raw))
}
