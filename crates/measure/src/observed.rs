//! What a port turned out to be, by the names that results use.

use hopbench_model::modes::Mode;
use hopbench_model::results::Observed;
use hopbench_model::ring::RingLayout;
use hopbench_port::Facts;

/// `facts` are those of a port on an interface, and `ring` is that of a virtio device.
pub fn of_port(facts: Option<Facts>, ring: Option<RingLayout>) -> Observed {
    let ring = ring.map(|ring| ("ring".into(), ring.to_string().into()));
    facts.map(of_interface).unwrap_or_default().into_iter().chain(ring).collect()
}

/// The mode of the port that receives, where `mode` is that of the one that sends.
pub fn receive_mode(facts: Facts) -> (String, serde_json::Value) {
    ("receive_mode".into(), facts.mode.to_string().into())
}

fn of_interface(facts: Facts) -> Observed {
    let all = [
        ("mode", Some(facts.mode.to_string().into())),
        ("zero_copy", Some((facts.mode == Mode::ZeroCopy).into())),
        ("tester_hugepages", Some(facts.hugepages.into())),
        ("xdp_mode", facts.xdp_mode.map(|mode| mode.to_string().into())),
        ("busy_poll", facts.busy_poll.map(Into::into)),
    ];
    all.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
}
