//! What only a driver's name can tell. Each row is from the source in Linux's drivers/net/ethernet, and none has been
//! seen on a NIC.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quirk {
    /// It sends an XDP redirect on the queue whose number is the CPU's, and drops the frame if there is none.
    RedirectsByCpu,
    /// The same, in some kernels only.
    MayRedirectByCpu,
    /// `ethtool -A` cannot change whether pause frames are negotiated.
    FixedPauseNegotiation,
    /// It has `ntuple-filters`, and no rule that matches only an IP address.
    NoAddressRules,
    /// An XDP program takes a second transmit queue for each one in use.
    XdpDoublesQueues,
    /// Its MAC cannot be set.
    FixedMac,
    /// In zero-copy mode it may take a frame that its transmit ring has no room for, and never send it.
    OverrunsRing,
    /// Its zero-copy queues may be numbered after the ordinary ones.
    MayNumberSocketsApart,
}

use Quirk::*;

const DRIVERS: [(&str, &[Quirk]); 8] = [
    // bnxt_add_ntuple_cls_rule, which needed all five fields before Linux 6.9.
    ("bnxt_en", &[NoAddressRules]),
    // ena_xdp_legal_queue_count; ena_netdev_ops.
    ("ena", &[XdpDoublesQueues, FixedMac]),
    // verify_xdp_configuration; gve_netdev_ops.
    ("gve", &[XdpDoublesQueues, FixedMac]),
    // i40e_xdp_xmit; i40e_set_pauseparam.
    ("i40e", &[RedirectsByCpu, FixedPauseNegotiation]),
    // ice_xdp_xmit before Linux 5.16; ice_set_pauseparam.
    ("ice", &[MayRedirectByCpu, FixedPauseNegotiation]),
    // igb_add_ethtool_nfc_entry.
    ("igb", &[NoAddressRules]),
    // igc_ethtool_add_nfc_rule; igc_xdp_xmit_zc.
    ("igc", &[NoAddressRules, OverrunsRing]),
    // mlx5e_xdp_xmit; mlx5e_xsk_setup_pool before Linux 6.1.
    ("mlx5_core", &[RedirectsByCpu, MayNumberSocketsApart]),
];

impl Quirk {
    pub fn is_of(self, driver: &str) -> bool {
        DRIVERS.iter().any(|(name, quirks)| *name == driver && quirks.contains(&self))
    }
}
