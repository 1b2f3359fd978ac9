//! `tcp-rr` and `tcp-crr`, as netperf defines them: a request and a response,
//! one at a time, on blocking sockets. In `tcp-crr` each has a connection of its own, which
//! the server closes.

use std::collections::BTreeSet;
use std::io;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use hopbench_host::cpus::{Pinned, pin};
use hopbench_host::interrupt;
use hopbench_lab::Lab;
use hopbench_model::error::{Context, Error, Result};
use hopbench_model::plan::{Case, TcpLoad, Test};
use hopbench_model::results::{Delays, LimitedBy, TcpUse, TesterUse, Trial};
use hopbench_traffic::{FAR_END, Schedule, Span};

use crate::tester::meters::Meters;
use crate::tester::pause_watch::{in_all, watched};
use crate::tester::slicer::{Slicer, TRIES_IN_A_TURN};
use crate::tester::turns::{Open, Outcome};
use crate::tester::{RawCounters, WARM_UP};

/// Long enough for two lost SYNs to be sent again.
const PATIENCE: Duration = Duration::from_secs(4);

fn listen(lab: &Lab) -> Result<(TcpListener, SocketAddr)> {
    let bind = || {
        let listener = TcpListener::bind((FAR_END.ip, 0))?;
        // Each connection inherits these, which saves the calls in a transaction.
        rustix::net::sockopt::set_tcp_nodelay(&listener, true)?;
        rustix::net::sockopt::set_socket_timeout(
            &listener,
            rustix::net::sockopt::Timeout::Recv,
            Some(PATIENCE),
        )?;
        listener.local_addr().map(|address| (listener, address))
    };
    lab.far.namespace.enter(|| bind().cannot("listen at the far end"))
}

/// Checks that a connection crosses the datapath, which may still be starting.
pub fn probe(lab: &mut Lab, patience: Duration) -> Result<()> {
    let (_listener, address) = listen(lab)?;
    let connects = || {
        lab.side.check_alive()?;
        lab.near
            .namespace
            .enter(|| Ok(TcpStream::connect_timeout(&address, Duration::from_millis(200)).ok()))
    };
    let connection = interrupt::retry(patience, connects)?;
    connection.map(drop).ok_or_else(|| {
        Error::failed(format!("no TCP connection crossed the datapath in {patience:?}"))
            .help("it must forward in both directions; --test verify --direction both says where frames stop")
    })
}

/// What a transaction is.
#[derive(Clone, Copy)]
struct Kind {
    sizes: TcpLoad,
    /// It has a connection of its own.
    closes: bool,
}

impl Kind {
    fn buffers(self) -> (Vec<u8>, Vec<u8>) {
        (vec![0; self.sizes.request_bytes], vec![0; self.sizes.response_bytes])
    }
}

/// Answers until the listener is shut down. A response ends as its request did.
fn serve(listener: &TcpListener, kind: Kind) {
    let (mut request, mut response) = kind.buffers();
    loop {
        match listener.accept() {
            Ok((mut connection, _)) => {
                while connection.read_exact(&mut request).is_ok() {
                    response[kind.sizes.response_bytes - 1] = request[request.len() - 1];
                    if connection.write_all(&response).is_err() || kind.closes {
                        break;
                    }
                }
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(_) => return,
        }
    }
}

fn connect(address: &SocketAddr, kind: Kind) -> io::Result<TcpStream> {
    use rustix::net::sockopt::{Timeout, set_socket_timeout};
    use rustix::net::{AddressFamily, SocketFlags, SocketType};
    let socket = rustix::net::socket_with(
        AddressFamily::INET,
        SocketType::STREAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    // The time-out for sending also bounds a blocking connect.
    [Timeout::Send, Timeout::Recv]
        .into_iter()
        .try_for_each(|kind| set_socket_timeout(&socket, kind, Some(PATIENCE)))?;
    // Otherwise the last part of a request would wait for the others' acknowledgement.
    if kind.sizes.request_bytes > 1 {
        rustix::net::sockopt::set_tcp_nodelay(&socket, true)?;
    }
    rustix::net::connect(&socket, address)?;
    Ok(socket.into())
}

fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(60_000_000_000, 3).expect("bounds are valid")
}

/// Times transactions until one of the bounds is met. Gives their times, and their whole time.
fn ask(
    address: &SocketAddr,
    kind: Kind,
    duration: Duration,
    count: u64,
) -> io::Result<(Histogram<u64>, Duration)> {
    let (mut times, closes, (mut request, mut response)) =
        (histogram(), kind.closes, kind.buffers());
    let mut kept = (!closes).then(|| connect(address, kind)).transpose()?;
    let began = Instant::now();
    let mut last = began;
    while last - began < duration && times.len() < count && !interrupt::raised() {
        let mut connection = kept.take().map_or_else(|| connect(address, kind), Ok)?;
        request[kind.sizes.request_bytes - 1] = times.len() as u8;
        connection.write_all(&request)?;
        connection.read_exact(&mut response)?;
        if response.last() != request.last() || (closes && connection.read(&mut response)? > 0) {
            return Err(io::Error::other("the response was not the request"));
        }
        kept = Some(connection).filter(|_| !closes);
        let now = Instant::now();
        times.saturating_record((now - std::mem::replace(&mut last, now)).as_nanos() as u64);
    }
    Ok((times, last - began))
}

/// A trial that has begun.
pub struct Transactions<'t> {
    lab: &'t mut Lab,
    listener: Arc<TcpListener>,
    address: SocketAddr,
    kind: Kind,
    meters: Meters,
    slicer: Slicer,
    /// Of the slices that were kept.
    times: Histogram<u64>,
    duration: Duration,
    pauses: TesterUse,
}

fn ask_from(
    lab: &Lab,
    address: &SocketAddr,
    kind: Kind,
    schedule: Schedule,
) -> Result<(Histogram<u64>, Duration)> {
    let (duration, count) =
        (schedule.duration.unwrap_or(Span::LONGEST), schedule.count.unwrap_or(u64::MAX));
    let outcome = lab.near.namespace.enter(|| match ask(address, kind, duration, count) {
        Err(error)
            if error.kind() == io::ErrorKind::WouldBlock
                || error.raw_os_error() == Some(libc::EINPROGRESS) =>
        {
            Err(Error::failed(format!("a TCP transaction got no answer in {PATIENCE:?}")))
        }
        outcome => outcome.cannot("finish a TCP transaction"),
    });
    interrupt::check().and(outcome)
}

fn stop_server(listener: &TcpListener) {
    let _ = rustix::net::shutdown(listener, rustix::net::Shutdown::Both);
}

impl<'t> Transactions<'t> {
    pub fn begin(lab: &'t mut Lab, case: &Case, slice: Option<Duration>) -> Result<Self> {
        let (listener, address) = listen(lab)?;
        let (kind, cpu) = (
            Kind { sizes: case.tcp, closes: case.test == Test::TcpCrr },
            lab.blueprint.placement.tester.last(),
        );
        let listener = scopeguard::guard(Arc::new(listener), |listener| stop_server(&listener));
        let own = Arc::clone(&listener);
        std::thread::spawn(move || pin(None, cpu).map(|()| serve(&own, kind)));
        ask_from(
            lab,
            &address,
            kind,
            Schedule { pace: None, duration: Some(WARM_UP), count: None },
        )?;
        let before = lab.counters()?;
        Ok(Transactions {
            meters: Meters::begin(lab, before)?,
            lab,
            listener: scopeguard::ScopeGuard::into_inner(listener),
            address,
            kind,
            slicer: Slicer::new(Schedule { pace: None, ..case.schedule() }, slice),
            times: histogram(),
            duration: Duration::ZERO,
            pauses: TesterUse::default(),
        })
    }
}

impl Drop for Transactions<'_> {
    fn drop(&mut self) {
        stop_server(&self.listener);
    }
}

impl Open for Transactions<'_> {
    fn lab(&mut self) -> &mut Lab {
        self.lab
    }

    fn threads(&self) -> Vec<i32> {
        self.meters.threads()
    }

    fn take_turn(&mut self) -> Result<bool> {
        let _pinned = Pinned::to(self.lab.blueprint.placement.tester.first())?;
        let (address, kind) = (self.address, self.kind);
        self.meters.resume(self.lab)?;
        let lead_in =
            self.slicer.lead_in().map(|schedule| ask_from(self.lab, &address, kind, schedule));
        let mut led_in = lead_in.transpose()?.map_or(0, |(times, _)| times.len());
        for _ in 0..TRIES_IN_A_TURN {
            let Some(schedule) = self.slicer.next() else { break };
            let (outcome, pauses) = watched(|| {
                self.meters.read(self.lab, |lab| ask_from(lab, &address, kind, schedule))
            });
            let ((times, duration), slice) = outcome?;
            let share = times.len() as f64 / (std::mem::take(&mut led_in) + times.len()) as f64;
            if self.slicer.take_in(slice.was_disturbed(&pauses), duration, times.len()) {
                self.meters.keep(&slice, share);
                self.times += times;
                self.duration += duration;
                self.pauses = in_all(self.pauses, pauses);
                break;
            }
        }
        Ok(self.slicer.next().is_some())
    }

    fn finish(&mut self, company: Option<&BTreeSet<i32>>) -> Outcome {
        let Transactions { lab, meters, slicer, times, duration, pauses, .. } = self;
        let cpus = lab.blueprint.placement.tester.clone();
        meters.end_slices(lab, &[cpus.first(), cpus.last()], company)?;
        let raw = RawCounters { pauses: *pauses, ..meters.finish(lab.counters()?) };
        let at = |quantile| (times.value_at_quantile(quantile), times.value_at_quantile(quantile));
        let tcp = TcpUse::Transactions {
            mean_ns: duration.as_nanos() as f64 / times.len() as f64,
            stddev_ns: times.stdev(),
            round_trips: Delays::by(times.len(), at),
        };
        let (trial, slices) = (raw.trial(lab, duration.as_nanos() as u64), slicer.record());
        Ok((Trial { limited_by: LimitedBy::None, tcp: Some(tcp), slices, ..trial }, Some(raw)))
    }
}
