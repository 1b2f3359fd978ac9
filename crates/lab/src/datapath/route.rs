//! The kernel's own routing.

use hopbench_host::process::IP;

use super::{Datapath, job};
use crate::blueprint::Blueprint;
use crate::step::Step;

const ROUTES: &str = "/run/routes";
/// Every port's neighbour has these addresses, as the router has none of its own.
const GATEWAYS: [&str; 2] = ["198.19.255.254", "fe80::1"];

pub struct Route;

impl Datapath for Route {
    fn steps(&self, lab: &Blueprint) -> Vec<Step> {
        let has = |is_ipv6| lab.routes.iter().any(|(address, _)| address.contains(':') == is_ipv6);
        let [has_ipv4, has_ipv6] = [has(false), has(true)];
        let set = |name: String, value| Step::Sysctl { name, value };
        // Until it has a local address, the kernel takes every gateway for a broadcast address.
        let (mut steps, mut text) = (vec![IP.with("link set lo up").into()], String::new());
        steps.extend(job::steps(lab, "inet"));
        for port in &lab.ports {
            let name = lab.device(port.id);
            if has_ipv6 {
                // So that it says nothing of its own.
                steps.push(
                    IP.with(format!("link set {name} multicast off addrgenmode none")).into(),
                );
                steps.push(set(format!("ipv6/conf/{name}/disable_ipv6"), 0));
            }
            steps.push(set(format!("ipv4/conf/{name}/rp_filter"), 0));
            steps.push(set(format!("ipv4/conf/{name}/send_redirects"), 0));
            for (gateway, _) in
                GATEWAYS.into_iter().zip([has_ipv4, has_ipv6]).filter(|version| version.1)
            {
                text += &format!(
                    "neighbour add {gateway} lladdr {} dev {name}\n",
                    lab.next_hop(port.id)
                );
            }
        }
        for (address, port) in &lab.routes {
            let gateway = GATEWAYS[usize::from(address.contains(':'))];
            text +=
                &format!("route add {address} via {gateway} dev {} onlink\n", lab.device(*port));
        }
        steps.extend([
            set("ipv4/conf/all/rp_filter".into(), 0),
            set("ipv4/conf/all/send_redirects".into(), 0),
        ]);
        steps.extend(has_ipv4.then(|| set("ipv4/ip_forward".into(), 1)));
        steps.extend(has_ipv6.then(|| set("ipv6/conf/all/forwarding".into(), 1)));
        steps.extend([
            Step::WriteFile { path: ROUTES.into(), text },
            IP.with(format!("-batch {ROUTES}")).into(),
        ]);
        steps
    }
}
