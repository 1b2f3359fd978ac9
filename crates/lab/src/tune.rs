//! The tuning that makes a NIC's figures repeatable, as steps.

use hopbench_host::process::{ETHTOOL, IP, TC};
use hopbench_model::error::{Error, Result};
use hopbench_model::testbed::{Quirk, Testbed, Tune, VLAN_OFFLOADS};

use crate::step::Step;
use crate::tuned::Tuned;

/// Fails if `--tune` names a tuning that none of the ports supports.
pub fn check_offered(testbed: &Testbed) -> Result<()> {
    for tune in testbed.named_tunes() {
        let testers = testbed.tester_ports.iter().filter(|_| tune != Tune::Ntuple);
        if !testers.chain(&testbed.datapath_ports).any(|port| port.takes(tune)) {
            return Err(Error::unsupported(format!("none of the ports can be tuned with {tune}"))
                .help("leave it out; --tune all applies what each port has"));
        }
    }
    Ok(())
}

impl Tuned {
    /// The steps for every tuning except IRQ affinity. That is set last, as a driver may lose it on
    /// any reset.
    pub fn steps(&self) -> Vec<Step> {
        let (Tuned { nic, name, queues, .. }, mut steps) = (self, Vec::new());
        let ethtool = |arguments: String| Step::from(ETHTOOL.with(arguments));
        for tune in &self.tunes {
            match tune {
                Tune::Channels if *queues == nic.queues && nic.has_combined_channels => {}
                Tune::Channels => {
                    let kinds = match nic.has_combined_channels {
                        true => format!("combined {queues}"),
                        false => format!("rx {queues} tx {queues}"),
                    };
                    let help = match nic.driver.as_deref() {
                        Some("ice") => "RDMA holds its queues: sudo modprobe -r irdma".into(),
                        _ => format!("`ethtool -l {nic}` shows how many queues it can have"),
                    };
                    steps.push(ethtool(format!("-L {name} {kinds}")).needs(&help));
                }
                Tune::RpsOff => steps.extend(
                    (0..*queues)
                        .map(|nth| Step::attribute(name, &format!("queues/rx-{nth}/rps_cpus"), 0)),
                ),
                Tune::Ntuple => steps.push(ethtool(format!("-K {name} ntuple on"))),
                Tune::Noqueue => {
                    steps.push(TC.with(format!("qdisc replace dev {name} root noqueue")).into())
                }
                Tune::VlanOffloadOff => {
                    let own = VLAN_OFFLOADS.iter().filter(|(offload, _)| nic.has_offload(offload));
                    let off: String = own.map(|(_, word)| format!(" {word} off")).collect();
                    steps.push(ethtool(format!("-K {name}{off}")));
                }
                Tune::PauseOff if !nic.pauses() => {}
                Tune::PauseOff => {
                    let fixed =
                        if nic.has(Quirk::FixedPauseNegotiation) { "" } else { "autoneg off " };
                    steps.push(ethtool(format!("-A {name} {fixed}rx off tx off")))
                }
                Tune::Promiscuous => {
                    steps.push(IP.with(format!("link set dev {name} promisc on")).into())
                }
                Tune::Affinity | Tune::All | Tune::None => {}
            }
        }
        steps
    }

    /// The step that adds the ntuple rule. It is separate from `steps`, as some drivers accept a
    /// rule only while the interface is up.
    pub fn steering(&self) -> Option<Step> {
        let rule = self.rule.as_ref().filter(|_| self.has(Tune::Ntuple))?;
        let add = Step::from(ETHTOOL.with(format!("-N {} {rule} action 0", self.name)));
        Some(add.needs("its driver has no such rule: use --tune channels in place of ntuple"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hopbench_model::testbed::Nic;
    use strum::VariantArray;

    #[test]
    fn a_setting_that_did_not_hold_is_refused() {
        let nic = |queues, pause: &str| Nic { queues, pause: Some(pause.into()), ..Nic::default() };
        let tunes = vec![Tune::Channels, Tune::PauseOff];
        let port = Tuned { nic: nic(8, "rx on"), name: "d0".into(), tunes, queues: 2, rule: None };
        let fault = |now| port.check_against(&now).unwrap_err().message;
        assert!(port.check_against(&nic(2, "rx off")).is_ok());
        assert!(fault(nic(8, "rx off")).ends_with("has 8 queues, though it was given 2"));
        assert!(fault(nic(2, "rx on")).contains("pause frames"));
    }

    #[test]
    fn a_nic_that_has_every_setting_gets_each_command() {
        let nic = Nic {
            interface: Some("ens1f0".into()),
            queues: 8,
            most_queues: Some(64),
            has_combined_channels: true,
            offloads: ["ntuple-filters", "rx-vlan-offload"].map(String::from).into(),
            pause: Some("autoneg on rx on tx off".into()),
            has_rps: true,
            ..Nic::default()
        };
        let tunes = Tune::VARIANTS.iter().copied().filter(|&tune| nic.takes(tune)).collect();
        let rule = Some("flow-type udp4 dst-ip 198.19.0.1".into());
        let port = Tuned { nic, name: "d0".into(), tunes, queues: 2, rule };
        let steps = port.steps().into_iter().chain(port.steering());
        assert_eq!(
            steps.map(|step| step.to_string()).collect::<Vec<_>>(),
            [
                "ethtool -L d0 combined 2",
                "echo 0 > /sys/class/net/d0/queues/rx-0/rps_cpus",
                "echo 0 > /sys/class/net/d0/queues/rx-1/rps_cpus",
                "ethtool -K d0 ntuple on",
                "tc qdisc replace dev d0 root noqueue",
                "ethtool -K d0 rxvlan off",
                "ethtool -A d0 autoneg off rx off tx off",
                "ip link set dev d0 promisc on",
                "ethtool -N d0 flow-type udp4 dst-ip 198.19.0.1 action 0",
            ]
        );
    }
}
