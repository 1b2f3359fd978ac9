//! Reports what a NIC can do, and which settings of the NIC or its host will hurt a benchmark. It
//! changes nothing.

use std::collections::BTreeSet;

use hopbench_model::cpus::CpuId;
use hopbench_model::error::{Error, Result};
use hopbench_model::testbed::{Nic, Quirk, Tune};
use hopbench_port::XdpFeatures;
use strum::VariantArray;

use super::probe::{in_sysfs, interrupts_in};
use super::{dependents, journal};
use crate::cpus;
use crate::sysfs::{entries, irqbalance_runs, read_value};

/// Each check's name, with its finding or with an error that describes the problem.
pub type Advice = Vec<(&'static str, Result<String>)>;

fn unless(
    is_amiss: bool,
    fine: impl Into<String>,
    amiss: impl Into<String>,
    help: &str,
) -> Result<String> {
    if is_amiss { Err(Error::unsupported(amiss).help(help)) } else { Ok(fine.into()) }
}

fn link(nic: &Nic) -> Result<String> {
    let speed = nic.speed_mbps.map(|speed| format!("{speed} Mbit/s"));
    let help = format!(
        "`sudo ip link set {nic} up` at both ends, and check the cable; or give --link-speed"
    );
    unless(speed.is_none(), speed.unwrap_or_default(), "it is down, or tells no speed", &help)
}

fn xdp(nic: &Nic, name: &str) -> Advice {
    let Some(XdpFeatures { native, zero_copy, .. }) = XdpFeatures::of(name) else {
        let unknown = Error::unsupported("before Linux 6.3 a driver does not say what it can do");
        return vec![("xdp", Err(unknown.help("a run finds out by trying")))];
    };
    let driver = nic.driver.as_deref().unwrap_or("its driver");
    vec![
        (
            "xdp",
            unless(
                !native,
                "in the driver",
                format!("{driver} has only generic XDP"),
                "give --xdp-mode generic",
            ),
        ),
        (
            "zero-copy",
            unless(
                !zero_copy,
                "offered; a run uses it if its probe gets through",
                format!("{driver} does not have it"),
                "the tester then copies, at about a million frames a second for each core",
            ),
        ),
    ]
}

fn of_interface(nic: &Nic, name: &str) -> Result<Advice> {
    let tunes = Tune::VARIANTS.iter().filter(|&&tune| nic.takes(tune)).map(Tune::to_string);
    let most = nic.most_queues.map(|most| format!(", of up to {most}")).unwrap_or_default();

    let (rps, interrupts) = in_sysfs(|sysfs| {
        let queues = entries(sysfs.join(name).join("queues")).into_iter();
        let mut masks = queues.filter_map(|(_, queue)| read_value(queue.join("rps_cpus")));
        Ok((
            masks.any(|mask| mask.contains(|c| !"0,".contains(c))),
            interrupts_in(&sysfs.join(name)),
        ))
    })?;
    let affinity = |(number, _)| read_value(journal::affinity_file(number));
    let affinities: BTreeSet<String> = interrupts.into_iter().filter_map(affinity).collect();
    let free =
        journal::check_free(name).and_then(|()| dependents::check_lendable(name, true, false));

    let mut advice =
        vec![("free", free.map(|()| "a lab may borrow it".into())), ("link", link(nic))];
    advice.extend(xdp(nic, name));
    advice.extend([
        ("queues", Ok(format!("{}{most}", nic.queues))),
        ("tuning", Ok(tunes.collect::<Vec<_>>().join(", "))),
        (
            "pause",
            Ok(if nic.pauses() { "on; a run turns them off" } else { "no pause frames" }.into()),
        ),
        (
            "rps",
            unless(rps, "off", "RPS moves the stack's work to other CPUs", "give --tune rps-off"),
        ),
    ]);
    if !affinities.is_empty() {
        let places = Vec::from_iter(affinities).join(", ");
        advice.push(("interrupts", Ok(format!("on CPU {places}; a run pins them"))));
    }
    if nic.has(Quirk::RedirectsByCpu) {
        let limit = "its driver takes XDP redirects only from CPUs below its number of queues";
        let help = "steer with --tune ntuple, or give --datapath-cpus below --queues";
        advice.push(("redirects", Err(Error::unsupported(limit).help(help))));
    }
    Ok(advice)
}

fn of_device(nic: &Nic, address: &str) -> Advice {
    let file = |name: &str| read_value(format!("/sys/bus/pci/devices/{address}/{name}"));
    let slot = |state| {
        Some(format!(
            "{} x{}",
            file(&format!("{state}_link_speed"))?,
            file(&format!("{state}_link_width"))?
        ))
    };
    let bound = match nic.check_bound_for_dpdk() {
        Ok(()) => Ok(format!("its own driver can take {address}")),
        Err(_) if !nic.is_by_address => {
            Ok(format!("by net_af_xdp; for its own driver, see `hopbench doctor {address}`"))
        }
        Err(error) => Err(error),
    };
    let mut advice = vec![("dpdk", bound)];
    if let Some((now, most)) = slot("current").zip(slot("max")) {
        let slower = format!("it runs at {now}, and could at {most}");
        advice.push(("pci", unless(now != most, &now, slower, "move it to a faster slot")));
    }
    advice
}

fn of_host(nic: &Nic) -> Result<Advice> {
    let mut near = cpus::allowed()?;
    near.retain(|cpu| nic.numa_node.is_none() || cpus::numa_node(*cpu) == nic.numa_node);
    let governor = |cpu: &CpuId| {
        read_value(format!("/sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_governor"))
    };
    let governors: Vec<String> = near.iter().filter_map(governor).collect();
    let slow = governors.iter().find(|governor| *governor != "performance");
    let node = nic.numa_node.map_or("any node".into(), |node| format!("node {node}"));
    Ok(vec![
        (
            "numa",
            unless(
                near.is_empty(),
                format!("{} CPUs are near it, on {node}", near.len()),
                format!("it is on {node}, where this process may use no CPU"),
                "name CPUs of that node with --tester-cpus or --datapath-cpus",
            ),
        ),
        (
            "governor",
            unless(
                slow.is_some(),
                governors.first().map_or("this host sets no frequencies", String::as_str),
                format!("{} changes a core's speed with its load", slow.map_or("", String::as_str)),
                "sudo cpupower frequency-set --governor performance",
            ),
        ),
        (
            "irqbalance",
            unless(
                irqbalance_runs(),
                "not running",
                "it moves interrupts during a trial, which then fails",
                "sudo systemctl stop irqbalance",
            ),
        ),
    ])
}

pub fn about(nic: &Nic) -> Result<Advice> {
    let of_interface = nic.interface.as_ref().map(|name| of_interface(nic, name)).transpose()?;
    let of_device = nic.pci_address.as_ref().map(|address| of_device(nic, address));
    Ok([of_interface, of_device, Some(of_host(nic)?)].into_iter().flatten().flatten().collect())
}
