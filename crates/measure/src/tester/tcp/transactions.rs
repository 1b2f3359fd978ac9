//! `tcp-rr` and `tcp-crr`, as netperf defines them: a request of one byte and a response of one
//! byte, one at a time, on blocking sockets. In `tcp-crr` each has a connection of its own, which
//! the server closes.

use std::io;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use hopbench_host::cpus::pin;
use hopbench_host::interrupt;
use hopbench_lab::Lab;
use hopbench_model::error::{Context, Error, Result};
use hopbench_model::plan::{Case, Test};
use hopbench_model::results::{Delays, LimitedBy, TcpUse, Trial};
use hopbench_traffic::{FAR_END, Span};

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

/// Answers until the listener is shut down.
fn serve(listener: &TcpListener, closes: bool) {
    loop {
        match listener.accept() {
            Ok((mut connection, _)) => {
                let mut byte = [0];
                while connection.read_exact(&mut byte).is_ok()
                    && connection.write_all(&byte).is_ok()
                    && !closes
                {}
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(_) => return,
        }
    }
}

fn connect(address: &SocketAddr) -> io::Result<TcpStream> {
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
    rustix::net::connect(&socket, address)?;
    Ok(socket.into())
}

/// Times transactions until one of the bounds is met. Gives their times, and their whole time.
fn ask(
    address: &SocketAddr,
    closes: bool,
    duration: Duration,
    count: u64,
) -> io::Result<(Histogram<u64>, Duration)> {
    let mut times = Histogram::new_with_max(60_000_000_000, 3).expect("bounds are valid");
    let mut kept = (!closes).then(|| connect(address)).transpose()?;
    let began = Instant::now();
    let mut last = began;
    while last - began < duration && times.len() < count && !interrupt::raised() {
        let mut connection = kept.take().map_or_else(|| connect(address), Ok)?;
        let (request, mut response) = ([times.len() as u8], [0]);
        connection.write_all(&request)?;
        connection.read_exact(&mut response)?;
        if response != request || (closes && connection.read(&mut response)? > 0) {
            return Err(io::Error::other("the response was not the request"));
        }
        kept = Some(connection).filter(|_| !closes);
        let now = Instant::now();
        times.saturating_record((now - std::mem::replace(&mut last, now)).as_nanos() as u64);
    }
    Ok((times, last - began))
}

pub(super) fn measure(lab: &mut Lab, case: &Case) -> Result<(Trial, RawCounters)> {
    let (listener, address) = listen(lab)?;
    let (closes, cpu) = (case.test == Test::TcpCrr, lab.blueprint.placement.tester.last());
    let ask = |lab: &mut Lab, duration, count| {
        let outcome = lab.near.namespace.enter(|| match ask(&address, closes, duration, count) {
            Err(error)
                if error.kind() == io::ErrorKind::WouldBlock
                    || error.raw_os_error() == Some(libc::EINPROGRESS) =>
            {
                Err(Error::failed(format!("a TCP transaction got no answer in {PATIENCE:?}")))
            }
            outcome => outcome.cannot("finish a TCP transaction"),
        });
        interrupt::check().and(outcome)
    };
    let ((times, duration), raw) = std::thread::scope(|scope| {
        scope.spawn(|| pin(None, cpu).map(|()| serve(&listener, closes)));
        let duration = case.duration.map_or(Span::LONGEST, |span| span.0);
        let count = case.count.map_or(u64::MAX, |count| count.0);
        // That ends the server, even after a panic.
        scopeguard::defer! { let _ = rustix::net::shutdown(&listener, rustix::net::Shutdown::Both); }
        ask(lab, WARM_UP, u64::MAX)?;
        RawCounters::round(lab, |lab| ask(lab, duration, count))
    })?;

    let at = |quantile| (times.value_at_quantile(quantile), times.value_at_quantile(quantile));
    let tcp = TcpUse::Transactions {
        mean_ns: duration.as_nanos() as f64 / times.len() as f64,
        stddev_ns: times.stdev(),
        round_trips: Delays::by(times.len(), at),
    };
    let trial = raw.trial(lab, duration.as_nanos() as u64);
    Ok((Trial { limited_by: LimitedBy::None, tcp: Some(tcp), ..trial }, raw))
}
