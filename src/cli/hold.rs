//! `--hold`: keeps a lab up for a look around.

use std::time::Duration;

use hopbench_traffic::{FAR_END, NEAR_END};

use super::show;
use crate::interrupt;
use crate::lab::Lab;
use crate::lab::step::Place;

pub fn hold(lab: &Lab) {
    let devices = &lab.blueprint.devices;
    let ports = devices.ports.as_ref().map_or("nothing".into(), |ports| ports.join(" and "));
    let rooms = [
        (Place::Near, format!("{}, {}", devices.near, NEAR_END.ip)),
        (Place::Datapath, ports),
        (Place::Far, format!("{}, {}", devices.far, FAR_END.ip)),
    ];
    let mut text = format!("\nThe {} lab is up. To enter it:\n", lab.blueprint.datapath);
    for (place, contents) in rooms {
        text += &format!("  sudo {}   # {place}: {contents}\n", lab.way_in(place));
    }
    show(text + "Press Ctrl-C to remove it.");

    while !interrupt::raised() {
        std::thread::sleep(Duration::from_millis(50));
    }
}
