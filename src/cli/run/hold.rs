//! `--hold`: keeps a lab up for a look around.

use std::time::Duration;

use hopbench_host::interrupt;
use hopbench_lab::Lab;
use hopbench_lab::devices::Devices;
use hopbench_lab::step::Place;
use hopbench_traffic::{FAR_END, NEAR_END};

use crate::cli::show;

pub fn hold(lab: &Lab) {
    let ports: Vec<&str> = lab.blueprint.ports.iter().map(|port| port.name.as_str()).collect();
    let ports = if ports.is_empty() { "nothing".into() } else { ports.join(" and ") };
    let ends = lab.blueprint.devices.iter().flat_map(Devices::ends).zip([NEAR_END, FAR_END]);
    let mut namespaces: Vec<_> =
        ends.map(|((place, device), host)| (place, format!("{device}, {}", host.ip))).collect();
    namespaces.insert(namespaces.len().min(1), (Place::Datapath, ports));
    let mut text = format!("\nThe {} lab is up. To enter it:\n", lab.blueprint.datapath);
    for (place, contents) in namespaces {
        text += &format!("  {}   # {place}: {contents}\n", lab.way_in(place));
    }
    show(text + "Press Ctrl-C to remove it.");

    while !interrupt::raised() {
        std::thread::sleep(Duration::from_millis(50));
    }
}
