//! The work that bench/instructions counts: `frames COUNT FLOWS [OPTION...]`.
//!
//! Frames go in batches of 64 through 2 kB buffers, as they do at a port. Only the instructions of
//! `produce` and `analyse` are counted. With `workers=N`, which bench/speed uses, N threads each
//! run the whole workload, and their total frames a second is printed.

use std::hint::black_box;
use std::time::Instant;

use hopbench_traffic::{
    Analyser, Clock, Field, PollWindow, Proto, Recording, Replay, Shape, Source, Stream, Traffic,
};

const BATCH: usize = 64;

#[inline(never)]
fn produce(stream: &mut Stream, buffers: &mut [(Vec<u8>, usize)], now: u64) {
    for (buffer, len) in buffers {
        *len = stream.write_next(buffer, now);
    }
}

#[inline(never)]
fn analyse(analyser: &mut Analyser, frames: &[&[u8]], window: PollWindow) {
    let mut batch = analyser.batch(window);
    for frame in frames {
        batch.observe(frame);
    }
}

fn work(traffic: &Traffic, batches: u64, lost: usize) {
    let mut stream = Stream::new(traffic, 1);
    let mut analyser = match traffic.shape.replay {
        Some(_) => Analyser::of_stream(traffic, 1, true),
        None => Analyser::of_any(traffic.verify, Some(Clock::Other)),
    };
    let mut buffers = vec![(vec![0; 2048], 0); BATCH];
    for now in (0..batches).map(|batch| batch * 5000) {
        produce(&mut stream, black_box(&mut buffers), now);
        let by = now + 9000 + now % 7000;
        let frames: Vec<&[u8]> = buffers.iter().map(|(buffer, len)| &buffer[..*len]).collect();
        analyse(&mut analyser, black_box(&frames[lost..]), PollWindow { after: by - 100, by });
    }
    assert_eq!(analyser.arrivals().received, batches * (BATCH - lost) as u64);
}

fn captured(shape: &Shape) -> Replay {
    let mut stream = Stream::new(&shape.traffic().expect("possible traffic"), 2);
    let (mut recording, mut buffer) = (Recording::default(), vec![0; 2048]);
    for time in 0..shape.flows.count() {
        let len = stream.write_next(&mut buffer, time);
        recording.push(&buffer[..len], time);
    }
    Replay::new("a capture".into(), recording)
}

fn main() {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let [count, flows, options @ ..] = &words[..] else { panic!("usage: COUNT FLOWS [OPTION...]") };
    let has = |option: &str| options.iter().any(|given| given == option);
    let mut shape = Shape {
        flows: flows.parse().expect("flows"),
        sizes: ["imix", "1518"]
            .into_iter()
            .find(|&size| has(size))
            .map(|size| size.parse().expect("a size")),
        fields: Field::Vlan.fixed("1").into_iter().filter(|_| has("vlan")).collect(),
        seed: has("random").then_some(1),
        popularity: options.iter().find_map(|option| option.parse().ok()).unwrap_or_default(),
        tunnel: options.iter().find_map(|option| option.parse().ok()),
        proto: if has("tcp") { Proto::Tcp } else { Proto::Udp },
        ..Shape::default()
    };
    if has("replayed") {
        shape.replay = Some(captured(&shape));
    }
    let traffic = shape.traffic().expect("possible traffic").verified(has("verify"));
    let batches = count.parse::<u64>().expect("a count") / BATCH as u64;
    let own = || work(&traffic, batches, has("lossy").into());

    let workers = options.iter().find_map(|option| option.strip_prefix("workers=")?.parse().ok());
    let Some(workers): Option<u64> = workers else { return own() };
    let start = Instant::now();
    std::thread::scope(|scope| (0..workers).for_each(|_| drop(scope.spawn(own))));
    println!("{:.0}", (workers * batches * BATCH as u64) as f64 / start.elapsed().as_secs_f64());
}
