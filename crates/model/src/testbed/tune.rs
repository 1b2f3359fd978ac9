//! The changes to a NIC that make figures repeatable.

use serde_with::{DeserializeFromStr, SerializeDisplay};
use strum::{Display, VariantArray};

use super::drivers::Quirk;
use super::nic::Nic;
use crate::choice::chosen_by_name;

/// A change to a NIC that makes figures repeatable. The variants are applied in this order.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Tune {
    Channels,
    Affinity,
    RpsOff,
    Ntuple,
    Noqueue,
    VlanOffloadOff,
    PauseOff,
    Promiscuous,
    All,
    None,
}

chosen_by_name!(Tune: "tuning");

/// The VLAN tag stripping and insertion offloads, as named by `ethtool -k` and by `ethtool -K`.
pub const VLAN_OFFLOADS: [(&str, &str); 2] =
    [("rx-vlan-offload", "rxvlan"), ("tx-vlan-offload", "txvlan")];

impl Nic {
    /// Whether this NIC supports the tuning.
    pub fn takes(&self, tune: Tune) -> bool {
        self.interface.is_some()
            && match tune {
                Tune::Channels => self.most_queues.is_some(),
                Tune::Affinity => self.pci_address.is_some() || self.is_veth(),
                Tune::RpsOff => self.has_rps,
                Tune::Ntuple => {
                    self.has_offload("ntuple-filters") && !self.has(Quirk::NoAddressRules)
                }
                Tune::VlanOffloadOff => {
                    VLAN_OFFLOADS.iter().any(|(name, _)| self.has_offload(name))
                }
                Tune::PauseOff => self.pause.is_some(),
                Tune::Noqueue | Tune::Promiscuous => true,
                Tune::All | Tune::None => false,
            }
    }
}
