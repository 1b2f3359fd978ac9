//! The command that installs a package on this host's distribution.

use crate::sysfs::os_release;

/// Debian's packages that have another name in Fedora and RHEL.
const IN_FEDORA: [(&str, &str); 7] = [
    ("dpdk-dev", "dpdk-tools"),
    ("iproute2", "iproute iproute-tc"),
    ("linux-perf", "perf"),
    ("openssh-client", "openssh-clients"),
    ("openvswitch-switch", "openvswitch"),
    ("openvswitch-switch-dpdk", "openvswitch-dpdk"),
    ("qemu-system-arm", "qemu-system-aarch64"),
];

/// `packages` are named as in Debian, with spaces between them.
pub fn install_command(packages: &str) -> String {
    let family = ["ID", "ID_LIKE"].map(|key| os_release(key).unwrap_or_default());
    command_for(&family.join(" "), packages)
}

fn command_for(family: &str, packages: &str) -> String {
    let is_like = |names: [&str; 2]| family.split(' ').any(|own| names.contains(&own));
    if is_like(["debian", "ubuntu"]) {
        format!("sudo apt-get install {packages}")
    } else if is_like(["fedora", "rhel"]) {
        let name = |name| IN_FEDORA.iter().find(|row| row.0 == name).map_or(name, |row| row.1);
        format!("sudo dnf install {}", packages.split(' ').map(name).collect::<Vec<_>>().join(" "))
    } else {
        format!("install what Debian calls {packages}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_family_gets_its_own_command() {
        assert_eq!(
            ["linuxmint ubuntu debian", "rocky rhel centos fedora", "arch "]
                .map(|family| command_for(family, "dpdk dpdk-dev")),
            [
                "sudo apt-get install dpdk dpdk-dev",
                "sudo dnf install dpdk dpdk-tools",
                "install what Debian calls dpdk dpdk-dev"
            ]
        );
    }
}
