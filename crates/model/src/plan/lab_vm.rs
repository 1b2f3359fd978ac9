//! The virtual machine in which a whole lab runs, on a kernel of the user's choice.

use serde::{Deserialize, Serialize};

use super::names::{Accel, NicModel};
use crate::testbed::{Nic, Testbed};

/// The name of the latest kernel that is at hand.
pub const NEWEST: &str = "newest";
/// The speed of every emulated link.
pub const EMULATED_MBPS: u64 = 1000;
/// The emulated NICs. Each of the tester's is cabled to the datapath's in the same place, and the bare two to each other.
pub const TESTER_NICS: [&str; 2] = ["qemu-t0", "qemu-t1"];
pub const DATAPATH_NICS: [&str; 2] = ["qemu-d0", "qemu-d1"];
pub const BARE_NICS: [&str; 2] = ["qemu-b0", "qemu-b1"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LabVm {
    /// The path of an image or a package, or a name that no kernel at hand has. `None` for the one that a guest would boot.
    pub kernel: Option<String>,
    pub accel: Accel,
    /// Its clock advances by a nanosecond for each instruction.
    pub counts_instructions: bool,
    /// On the nic wire.
    pub nic: Option<NicModel>,
    /// This is known only once it runs.
    pub is_emulated: bool,
}

/// Whether `word` stands for a kernel that is at hand, as `6.12` does, and is not a path.
pub fn is_kernel_name(word: &str) -> bool {
    let mut parts = word.splitn(3, ['.', '-', '+']);
    let is_release = (0..2).all(|_| parts.next().is_some_and(|part| part.parse::<u32>().is_ok()));
    word.eq_ignore_ascii_case(NEWEST)
        || (is_release && !word.contains('/') && !word.ends_with(".deb"))
}

/// Whether `release` is `name`, or a release of that series. 6.12.3 is not one of 6.1.
pub fn is_release_of(release: &str, name: &str) -> bool {
    release.strip_prefix(name).is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
}

impl NicModel {
    /// The ports as they will be found in the machine, as far as a plan depends on them.
    pub(super) fn testbed(self, is_bare: bool) -> Testbed {
        let nic = |name: &&str| Nic {
            interface: Some(name.to_string()),
            driver: Some(self.driver().into()),
            speed_mbps: Some(EMULATED_MBPS),
            queues: 1,
            ..Nic::default()
        };
        let [tester_ports, datapath_ports] =
            emulated_ports(is_bare).map(|names| names.iter().map(nic).collect());
        Testbed { tester_ports, datapath_ports, ..Testbed::default() }
    }

    pub fn driver(self) -> &'static str {
        match self {
            NicModel::VirtioNet => "virtio_net",
            NicModel::E1000e => "e1000e",
            NicModel::Igb => "igb",
        }
    }
}

/// The tester's and the datapath's.
pub fn emulated_ports(is_bare: bool) -> [&'static [&'static str]; 2] {
    if is_bare { [&BARE_NICS, &[]] } else { [&TESTER_NICS, &DATAPATH_NICS] }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_told_from_a_path() {
        let words = ["6.1", "6.12.3+deb12-amd64", "Newest", "6", "./6.1", "6.1.deb", "vmlinuz-6.1"];
        assert_eq!(words.map(is_kernel_name), [true, true, true, false, false, false, false]);
    }

    #[test]
    fn a_series_has_only_its_own_releases() {
        let releases = ["6.1.0-9-amd64", "6.1", "6.12.3", "6.1-rc2"];
        assert_eq!(
            releases.map(|release| is_release_of(release, "6.1")),
            [true, true, false, true]
        );
    }
}
