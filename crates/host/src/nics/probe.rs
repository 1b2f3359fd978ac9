//! Finds out what one of this host's ports is.

use std::path::{Path, PathBuf};

use hopbench_model::error::{Error, Result};
use hopbench_model::testbed::{Nic, PortName};
use hopbench_port::XdpFeatures;

use super::ethtool;
use super::ethtool::Offloads;
use crate::links;
use crate::namespace::{Namespace, queues_in};
use crate::sysfs::{entries, link_name, read_value};

const PCI: &str = "/sys/bus/pci/devices";
/// The address and sysfs folder of an interface's PCI device, given the interface's folder. With
/// virtio, a virtio device sits between the two.
fn pci_device(interface: &Path) -> Option<(String, PathBuf)> {
    let names = interface.read_link().ok()?;
    let mut names = names.iter().rev().skip(2).take(2).filter_map(|name| name.to_str());
    names.find_map(|name| {
        Some((name.to_owned(), Path::new(PCI).join(name))).filter(|(_, folder)| folder.exists())
    })
}

/// The interrupts of an interface's device, given the interface's sysfs folder. Each comes with its
/// queue, taken from the number at the end of its name.
pub fn interrupts_in(interface: &Path) -> Vec<(u32, usize)> {
    let Some((_, device)) = pci_device(interface) else { return Vec::new() };
    let mut numbers: Vec<String> =
        entries(device.join("msi_irqs")).into_iter().map(|(number, _)| number).collect();
    if numbers.is_empty() {
        numbers.extend(read_value(device.join("irq")).filter(|number| number != "0"));
    }
    let interrupt = |number: String| {
        // An unused interrupt has no name.
        let name = read_value(format!("/sys/kernel/irq/{number}/actions"))?;
        Some((number.parse().ok()?, queue_in(&name))).filter(|_| !name.is_empty())
    };
    numbers.into_iter().filter_map(interrupt).collect()
}

fn queue_in(interrupt: &str) -> usize {
    let name = interrupt.split('@').next().unwrap_or_default();
    name.rsplit(|c: char| !c.is_ascii_digit())
        .next()
        .and_then(|last| last.parse().ok())
        .unwrap_or(0)
}

/// Calls `work` with the path of /sys/class/net for the calling thread's namespace.
pub(super) fn in_sysfs<T>(work: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    // /sys may show another namespace, but only root can mount a sysfs for the current one.
    match rustix::process::geteuid().is_root() {
        true => work(&Namespace::current()?.interfaces()),
        false => work(Path::new("/sys/class/net")),
    }
}

pub fn find(name: &PortName) -> Result<Nic> {
    let all = links::all()?;
    in_sysfs(|sysfs| match name {
        PortName::Interface(name) => of_interface(&links::named(name, &all, "")?.name, sysfs),
        PortName::Address(address) if !Path::new(PCI).join(address).exists() => {
            Err(Error::usage(format!("there is no PCI device {address}"))
                .help("`dpdk-devbind.py --status` lists the NICs"))
        }
        PortName::Address(address) => {
            let is_on_it = |link: &&links::Link| {
                pci_device(&sysfs.join(&link.name)).is_some_and(|device| device.0 == *address)
            };
            let nic = all.iter().find(is_on_it).map(|link| of_interface(&link.name, sysfs));
            let nic = nic.transpose()?.unwrap_or(Nic { queues: 1, ..Nic::default() });
            Ok(Nic { is_by_address: true, ..on_pci(nic, address) })
        }
    })
}

fn of_interface(name: &str, sysfs: &Path) -> Result<Nic> {
    let folder = sysfs.join(name);
    let ([driver, firmware], channels) = (ethtool::driver(name)?, ethtool::channels(name)?);
    let has_link = read_value(folder.join("carrier")).is_some_and(|carrier| carrier == "1");
    let speed = read_value(folder.join("speed")).and_then(|speed| speed.parse().ok());
    let nic = Nic {
        interface: Some(name.into()),
        driver,
        firmware,
        speed_mbps: speed.filter(|&speed| has_link && speed > 0),
        queues: queues_in(&folder, "rx"),
        most_queues: channels.as_ref().map(|channels| channels.most),
        has_combined_channels: channels.is_some_and(|channels| channels.are_combined),
        offloads: Offloads::of(name)?.settable().map(|(name, _)| name.into()).collect(),
        pause: ethtool::pause(name)?,
        has_rps: folder.join("queues/rx-0/rps_cpus").exists(),
        offers_zero_copy: XdpFeatures::offers_zero_copy(name),
        ..Nic::default()
    };
    Ok(match pci_device(&folder) {
        Some((address, _)) => on_pci(nic, &address),
        None => nic,
    })
}

fn on_pci(nic: Nic, address: &str) -> Nic {
    let device = Path::new(PCI).join(address);
    Nic {
        pci_address: Some(address.into()),
        pci_driver: link_name(device.join("driver")),
        numa_node: read_value(device.join("numa_node")).and_then(|node| node.parse().ok()),
        ..nic
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_driver_s_interrupts_name_their_queues() {
        let names =
            ["ice-eth0-TxRx-12", "mlx5_comp3@pci:0000:3b:00.1", "virtio2-input.1", "i40e:misc"];
        assert_eq!(names.map(queue_in), [12, 3, 1, 0]);
    }
}
