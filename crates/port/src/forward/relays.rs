//! The threads of the AF_XDP forwarder.
//!
//! A queue can belong to only one UMEM, and each thread must be able to send on every interface. So
//! the number of threads is the smallest number of queues that any interface has. The extra queues
//! of other interfaces are divided among the threads.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use hopbench_model::modes::Mode;
use rustix::net::sockopt;

use super::counts::ALL;
use super::{Count, Counts, Switch};
use crate::OpenError;
use crate::forward::relay::Relay;

pub struct RelayWishes {
    pub mode: Mode,
    /// Never sleep.
    pub spin: bool,
    /// How many queues an interface has.
    pub queues_of: Box<dyn Fn(&str) -> u32>,
    /// Called at the start of each thread, with its number.
    pub prepare: Arc<dyn Fn(usize) + Send + Sync>,
}

struct Shared {
    switch: Mutex<Arc<Switch>>,
    /// Incremented whenever `switch` is replaced.
    version: AtomicU64,
    stop: AtomicBool,
}

/// One thread's counts for one slot, in cache lines of their own.
#[derive(Default)]
#[repr(align(64))]
struct Published([AtomicU64; ALL]);

type Thread = JoinHandle<io::Result<()>>;

/// The forwarding threads, which run until this is dropped.
pub struct Relays {
    shared: Arc<Shared>,
    threads: Vec<(Thread, Arc<[Published]>)>,
    /// Each socket's slot, queue and file descriptor.
    sockets: Vec<(u32, u32, OwnedFd)>,
    queues_of: Box<dyn Fn(&str) -> u32>,
    pub(super) most_queues: u32,
    pub zero_copy: bool,
}

fn work(mut relay: Relay, shared: &Shared, published: &[Published], spin: bool) -> io::Result<()> {
    let latest = || Arc::clone(&shared.switch.lock().expect("nothing panics with it"));
    let (mut switch, mut version) = (latest(), 0);
    let mut counts = vec![Counts::default(); published.len()];
    while !shared.stop.load(Ordering::Relaxed) {
        let found = relay.poll()?;
        // Check for a new table after the poll, so that no frame was steered by a newer table than
        // ours.
        let now = shared.version.load(Ordering::Acquire);
        if std::mem::replace(&mut version, now) != now {
            switch = latest();
        }
        relay.forward(&switch, &mut counts)?;
        for slot in relay.take_changed() {
            let both = published[slot].0.iter().zip(counts[slot].0);
            both.for_each(|(shown, count)| shown.store(count, Ordering::Relaxed));
        }
        if found == 0 && !spin {
            relay.sleep()?;
        }
    }
    Ok(())
}

impl Relays {
    pub(super) fn start(
        names: &[&str],
        switch: Arc<Switch>,
        wishes: RelayWishes,
    ) -> Result<Relays, OpenError> {
        let queues: Vec<u32> = names.iter().map(|name| (wishes.queues_of)(name)).collect();
        let threads = queues.iter().copied().min().unwrap_or(1);
        let open = |mode| -> Result<Vec<Relay>, OpenError> {
            let of_thread = |thread: u32| {
                let own = |(slot, &count): (usize, &u32)| {
                    (thread..count).step_by(threads as usize).map(move |queue| (slot, queue))
                };
                Relay::open(
                    names,
                    &queues.iter().enumerate().flat_map(own).collect::<Vec<_>>(),
                    mode,
                )
            };
            (0..threads).map(of_thread).collect()
        };
        // Sockets that share a UMEM have the same mode, so zero-copy works only if every device
        // supports it.
        let all = match wishes.mode {
            Mode::Auto => open(Mode::ZeroCopy).or_else(|_| open(Mode::Copy)),
            mode => open(mode),
        }?;

        let mut relays = Relays {
            shared: Arc::new(Shared {
                switch: Mutex::new(switch),
                version: 0.into(),
                stop: false.into(),
            }),
            threads: Vec::new(),
            sockets: Vec::new(),
            queues_of: wishes.queues_of,
            most_queues: queues.iter().copied().max().unwrap_or(1),
            zero_copy: all.iter().all(|relay| relay.zero_copy),
        };
        for (nth, relay) in all.into_iter().enumerate() {
            for (slot, queue, socket) in relay.sockets() {
                let socket =
                    socket.try_clone_to_owned().map_err(OpenError::system("keep a socket"))?;
                relays.sockets.push((slot as u32, queue, socket));
            }
            let published: Arc<[Published]> = names.iter().map(|_| Published::default()).collect();
            let (shared, own, prepare) =
                (relays.shared.clone(), published.clone(), wishes.prepare.clone());
            let thread =
                std::thread::Builder::new().name(format!("forward{nth}")).spawn(move || {
                    prepare(nth);
                    work(relay, &shared, &own, wishes.spin)
                });
            relays.threads.push((thread.map_err(OpenError::system("start a thread"))?, published));
        }
        Ok(relays)
    }

    pub(super) fn lacks_a_queue(&self, slot: usize, name: &str) -> bool {
        self.sockets.iter().filter(|socket| socket.0 as usize == slot).count()
            < (self.queues_of)(name) as usize
    }

    pub fn threads(&self) -> usize {
        self.threads.len()
    }

    /// The error that has ended a thread, if one has.
    pub fn check(&mut self) -> io::Result<()> {
        let Some(nth) = self.threads.iter().position(|thread| thread.0.is_finished()) else {
            return Ok(());
        };
        self.threads.remove(nth).0.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Each socket, with its key in the program's map.
    pub(super) fn sockets(&self) -> impl Iterator<Item = (u32, BorrowedFd<'_>)> {
        self.sockets
            .iter()
            .map(|(slot, queue, socket)| (slot * self.most_queues + queue, socket.as_fd()))
    }

    pub(super) fn replace(&self, switch: Arc<Switch>) {
        *self.shared.switch.lock().expect("nothing panics with it") = switch;
        self.shared.version.fetch_add(1, Ordering::Release);
    }

    pub(super) fn counts(&self) -> Result<Vec<Counts>, OpenError> {
        let mut all =
            vec![Counts::default(); self.threads.first().map_or(0, |thread| thread.1.len())];
        for (_, published) in &self.threads {
            for (all, shown) in all.iter_mut().zip(published.iter()) {
                *all += Counts(shown.0.each_ref().map(|count| count.load(Ordering::Relaxed)));
            }
        }
        for (slot, _, socket) in &self.sockets {
            let lost = sockopt::xdp_statistics(socket)
                .map_err(OpenError::system("read a socket's drops"))?;
            all[*slot as usize][Count::SocketFull] +=
                lost.rx_dropped + lost.rx_ring_full.unwrap_or(0);
        }
        Ok(all)
    }
}

impl Drop for Relays {
    fn drop(&mut self) {
        self.shared.stop.store(true, Ordering::Relaxed);
        self.threads.drain(..).for_each(|(thread, _)| drop(thread.join()));
    }
}
