//! One of a testbed's ports, as its own host sees it.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::drivers::Quirk;
use crate::error::{Error, Result};

/// The kernel's drivers that hand a device to DPDK.
const FOR_DPDK: [&str; 3] = ["vfio-pci", "uio_pci_generic", "igb_uio"];
/// Bifurcated drivers: DPDK can use the device while it stays bound to the kernel's driver.
const BIFURCATED: [&str; 3] = ["mlx5_core", "mlx4_core", "mana"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PortName {
    Interface(String),
    /// A full PCI address, as in 0000:3b:00.0.
    Address(String),
}

impl FromStr for PortName {
    type Err = &'static str;

    /// Text with a colon is parsed as a PCI address, as an interface name cannot contain one.
    fn from_str(text: &str) -> Result<PortName, Self::Err> {
        let text = text.trim();
        if !text.contains(':') {
            return match text.is_empty() || text.contains(char::is_whitespace) {
                true => Err("write one port, or two with a comma between them"),
                false => Ok(PortName::Interface(text.into())),
            };
        }
        let numbers = text.split([':', '.']).map(|part| u32::from_str_radix(part, 16).ok());
        match numbers.collect::<Option<Vec<u32>>>().as_deref() {
            Some(&[ref domain @ .., bus @ ..256, slot @ ..32, function @ ..8])
                if domain.len() < 2 =>
            {
                let domain = domain.first().unwrap_or(&0);
                Ok(PortName::Address(format!("{domain:04x}:{bus:02x}:{slot:02x}.{function}")))
            }
            _ => Err("expected an interface's name, or a PCI address such as 0000:3b:00.0"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Nic {
    /// `None` for a device that no network driver of the kernel's has.
    pub interface: Option<String>,
    pub pci_address: Option<String>,
    /// It was named by that address.
    pub is_by_address: bool,
    pub driver: Option<String>,
    /// That of the PCI device, which is another for virtio.
    pub pci_driver: Option<String>,
    pub firmware: Option<String>,
    /// `None` while its link is down.
    pub speed_mbps: Option<u64>,
    pub numa_node: Option<usize>,
    /// Those that it receives on.
    pub queues: u32,
    /// `None` where their number cannot be set.
    pub most_queues: Option<u32>,
    pub has_combined_channels: bool,
    /// The offloads that can be turned on and off, by ethtool's names.
    pub offloads: Vec<String>,
    /// Its pause frames, in the words of `ethtool -A`.
    pub pause: Option<String>,
    pub has_rps: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub offers_zero_copy: bool,
}

impl fmt::Display for Nic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let address = self.pci_address.as_ref().filter(|_| self.is_by_address);
        f.write_str(address.or(self.interface.as_ref()).map_or("", String::as_str))
    }
}

impl Nic {
    /// As in "ens1f0 (ice)".
    pub fn in_words(&self) -> String {
        format!(
            "{self} ({})",
            self.driver.as_ref().or(self.pci_driver.as_ref()).map_or("no driver", String::as_str)
        )
    }

    /// Whether this is a veth used in place of a NIC. A veth has no interrupts, and sending on it
    /// fails when its peer's ring is full.
    pub fn is_veth(&self) -> bool {
        self.driver.as_deref() == Some("veth")
    }

    /// Whether rx or tx pause frames are enabled, though autonegotiation may leave them unused.
    pub fn pauses(&self) -> bool {
        self.pause.as_ref().is_some_and(|pause| pause.contains("x on"))
    }

    pub fn has(&self, quirk: Quirk) -> bool {
        self.driver.as_deref().is_some_and(|driver| quirk.is_of(driver))
    }

    /// The most queues that it can have beside an XDP program.
    pub fn most_queues_with_xdp(&self) -> Option<u32> {
        self.most_queues
            .map(|most| if self.has(Quirk::XdpDoublesQueues) { (most / 2).max(1) } else { most })
    }

    pub fn has_offload(&self, name: &str) -> bool {
        self.offloads.iter().any(|has| has == name)
    }

    /// Whether the device is bound to a UIO driver. DPDK then uses physical addresses, which needs hugepages.
    pub fn is_on_uio(&self) -> bool {
        self.pci_driver.as_deref().is_some_and(|driver| driver.contains("uio"))
    }

    /// Fails unless the device is bound to a driver that DPDK can use. The error gives the command
    /// that rebinds it.
    pub fn check_bound_for_dpdk(&self) -> Result<()> {
        let (driver, address) = (self.pci_driver.as_deref(), self.pci_address.as_deref());
        if driver.is_some_and(|driver| FOR_DPDK.contains(&driver) || BIFURCATED.contains(&driver)) {
            return Ok(());
        }
        let address = address.unwrap_or_default();
        Err(Error::unsupported(format!(
            "{address} is bound to {}, and DPDK needs vfio-pci",
            driver.unwrap_or("no driver")
        ))
        .help(format!(
            "on its host: sudo modprobe vfio-pci && sudo dpdk-devbind.py --bind vfio-pci {address}"
        )))
    }

    /// Returns the interface's name. Fails if the device is not bound to a kernel network driver.
    pub fn check_bound_for_kernel(&self) -> Result<&str> {
        self.interface.as_deref().ok_or_else(|| {
            let driver = self.pci_driver.as_deref().unwrap_or("no driver");
            Error::unsupported(format!("{self} has no interface, as it is bound to {driver}")).help(
                format!(
                    "on its host: sudo dpdk-devbind.py --bind DRIVER {self}, with the driver that \
                     `lspci -k -s {self}` lists under its modules"
                ),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_one_spelling() {
        for text in ["3B:00.1", " 0000:3b:00.1", "0:3b:0.1"] {
            assert_eq!(text.parse(), Ok(PortName::Address("0000:3b:00.1".into())));
        }
        assert_eq!("ens1f0.100".parse(), Ok(PortName::Interface("ens1f0.100".into())));
        for text in ["3b:00", "3b:20.0", "eth0:1", "0:0:3b:0.1", "eth0 eth1", ""] {
            assert!(text.parse::<PortName>().is_err(), "{text}");
        }
    }

    #[test]
    fn only_some_drivers_leave_a_device_to_dpdk() {
        let bound = |driver: &str| {
            let (pci_address, pci_driver) = (Some("0000:3b:00.0".into()), Some(driver.into()));
            Nic { pci_address, pci_driver, ..Nic::default() }.check_bound_for_dpdk()
        };
        assert!(bound("vfio-pci").is_ok() && bound("mlx5_core").is_ok());
        assert!(bound("ice").unwrap_err().help.unwrap().ends_with("--bind vfio-pci 0000:3b:00.0"));
    }
}
