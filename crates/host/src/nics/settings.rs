//! Saves and restores every setting of an interface that a lab, or a move between namespaces, can
//! change.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use hopbench_model::error::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::probe::{in_sysfs, interrupts_in};
use super::{dependents, ethtool};
use crate::links;
use crate::process::{ETHTOOL, IP, TC};
use crate::sysfs::{entries, read_value};

/// Restoring takes several passes, because one change can undo another: new channels bring new
/// interrupts, for example. A veth also refuses some settings until its peer's XDP program has
/// gone, so the wait doubles with each pass.
const PASSES: u32 = 8;
const FIRST_WAIT: Duration = Duration::from_millis(50);

/// A setting, stored as the command or file write that restores it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Setting {
    /// The arguments for `ip`, and separately the lifetimes, which count down and so are not
    /// compared.
    Ip(String, String),
    Tc(String),
    Ethtool(String),
    /// The ids of the existing ntuple rules. Restoring deletes any other rule.
    Rules(Vec<u32>),
    /// The prefix routes that the kernel made for the interface's addresses, as arguments for
    /// `ip route`. The kernel recreates all of them, so one that the user had deleted must be
    /// deleted again.
    PrefixRoutes(BTreeSet<String>),
    /// A file in the interface's folder in sysfs, and its text.
    Attribute(String, String),
    File(String, String),
}

/// An interface's saved settings, in the order in which they can be applied.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub interface: String,
    /// The pause-frame settings. A driver may report the negotiated state, which changes while the
    /// link is down. So they are restored only if the lab changed them, and only once.
    pause: Option<String>,
    all: Vec<Setting>,
}

fn ip(arguments: String) -> Setting {
    Setting::Ip(arguments, String::new())
}

fn on_off(is_on: bool) -> &'static str {
    if is_on { "on" } else { "off" }
}

fn of_offloads(name: &str) -> Result<Vec<Setting>> {
    let set = |(offload, is_on)| Setting::Ethtool(format!("-K {name} {offload} {}", on_off(is_on)));
    Ok(ethtool::Offloads::of(name)?.settable().map(set).collect())
}

/// What must be set before the link comes up.
fn of_device(link: &links::Link) -> Result<Vec<Setting>> {
    let (name, mut all) = (&link.name, Vec::new());
    let set = |words: String| ip(format!("link set dev {name} {words}"));
    // Open vSwitch and DPDK attach XDP programs that outlive them, so restoring must detach those.
    if !link.has_xdp_program() {
        all.extend(["xdpdrv off", "xdpgeneric off"].map(|words| set(words.into())));
    }
    all.push(Setting::Rules(ethtool::rules(name)?));
    all.extend(of_offloads(name)?);
    let channels = ethtool::channels(name)?.map(|channels| format!("-L {name} {}", channels.now));
    all.extend(channels.map(Setting::Ethtool));

    all.extend([format!("address {}", link.address), format!("mtu {}", link.mtu)].map(set));
    all.extend(link.txqlen.map(|len| set(format!("txqueuelen {len}"))));
    for flag in ["promisc", "allmulticast", "multicast"] {
        let is_on = link.has_flag(&flag.replace("allmulticast", "allmulti").to_uppercase());
        all.push(set(format!("{flag} {}", on_off(is_on))));
    }
    all.push(set(format!("arp {}", on_off(!link.has_flag("NOARP")))));
    for folder in ["ipv4/conf", "ipv4/neigh", "ipv6/conf", "ipv6/neigh", "mpls/conf"] {
        let files = entries(format!("/proc/sys/net/{folder}/{name}")).into_iter();
        all.extend(files.filter_map(|(_, path)| file(path.display().to_string())));
    }
    Ok(all)
}

fn file(path: String) -> Option<Setting> {
    read_value(&path).map(|text| Setting::File(path, text))
}

fn of_queues(folder: &Path) -> Vec<Setting> {
    let queues = entries(folder.join("queues")).into_iter();
    let files = queues
        .flat_map(|(queue, _)| ["rps", "xps"].map(|way| format!("queues/{queue}/{way}_cpus")));
    let files = ["threaded", "napi_defer_hard_irqs", "gro_flush_timeout"]
        .map(String::from)
        .into_iter()
        .chain(files);
    let attribute =
        |name: String| read_value(folder.join(&name)).map(|text| Setting::Attribute(name, text));
    let affinity = |(number, _)| file(format!("/proc/irq/{number}/smp_affinity_list"));
    files
        .filter_map(attribute)
        .chain(interrupts_in(folder).into_iter().filter_map(affinity))
        .collect()
}

/// Turns a line of `ip -oneline` output into the setting that would add it again.
fn replayed(start: &str, line: &str) -> Setting {
    let (kept, times) = split_times(line);
    Setting::Ip(format!("{start}{kept}"), times)
}

/// Splits a line into its settings and its lifetimes, which count down. State flags such as
/// `linkdown` are dropped.
fn split_times(line: &str) -> (String, String) {
    const STATES: [&str; 12] = [
        "dynamic",
        "tentative",
        "deprecated",
        "dadfailed",
        "secondary",
        "linkdown",
        "dead",
        "offload",
        "trap",
        "rt_offload",
        "rt_trap",
        "rt_offload_failed",
    ];
    let (mut kept, mut times) = (String::new(), String::new());
    let line = line.replace('\\', " ");
    let mut words = line.split_whitespace().filter(|word| !STATES.contains(word));
    while let Some(word) = words.next() {
        match word {
            "valid_lft" | "preferred_lft" | "expires" => {
                times +=
                    &format!(" {word} {}", words.next().unwrap_or_default().trim_end_matches("sec"))
            }
            _ => kept += &format!(" {word}"),
        }
    }
    (kept, times)
}

fn prefix_routes(name: &str) -> Result<BTreeSet<String>> {
    let mut all = BTreeSet::new();
    for family in ["-4", "-6"] {
        let show = format!("-oneline {family} route show table all proto kernel dev {name}");
        let routes = IP.with(show).run()?;
        // These come and go with the link, or with what a router advertises.
        let is_lasting = |line: &&str| {
            !line.contains(" table local")
                && !line.starts_with("fe80:")
                && !line.contains(" expires ")
        };
        let lasting = routes.lines().filter(is_lasting);
        all.extend(
            lasting.map(|line| format!("{} dev {name} proto kernel", split_times(line).0.trim())),
        );
    }
    Ok(all)
}

/// The interface's addresses, routes and permanent neighbours, except those that the kernel
/// recreates by itself.
fn of_stack(name: &str) -> Result<Vec<Setting>> {
    let (mut all, lines) =
        (Vec::new(), |arguments: String| IP.with(format!("-oneline {arguments}")).run());
    for line in lines(format!("address show dev {name}"))?.lines() {
        let (line, times) = line.split_once('\\').unwrap_or((line, ""));
        let mut words: Vec<&str> = line.split_whitespace().skip(2).collect();
        // The line of an IPv4 address ends with its label, but without the keyword `label`.
        if words.first() == Some(&"inet") {
            words.insert(words.len() - 1, "label");
        }
        if !words.contains(&"temporary") && words.len() > 1 {
            let address = format!("{} {times}", words[1..].join(" "));
            all.push(replayed(&format!("address replace dev {name}"), &address));
        }
    }
    all.push(Setting::PrefixRoutes(prefix_routes(name)?));
    for family in ["-4", "-6"] {
        let routes = lines(format!("{family} route show table all"))?;
        let is_own = |line: &&str| format!("{line} ").contains(&format!(" dev {name} "));
        let mut routes: Vec<&str> =
            routes.lines().filter(is_own).filter(|line| !line.contains(" proto kernel")).collect();
        // A gateway must have a route before it can be used.
        routes.sort_by_key(|line| line.contains(" via "));
        all.extend(
            routes.into_iter().map(|line| replayed(&format!("{family} route append"), line)),
        );
    }
    for line in lines(format!("neighbour show dev {name} nud permanent"))?.lines() {
        all.push(replayed(
            &format!("neighbour replace dev {name}"),
            &line.replace("PERMANENT", ""),
        ));
    }
    Ok(all)
}

impl Setting {
    fn is_same(&self, other: &Setting) -> bool {
        match (self, other) {
            (Setting::Ip(own, _), Setting::Ip(other, _)) => own == other,
            _ => self == other,
        }
    }

    fn apply(&self, name: &str) -> Result<()> {
        let write = |path: &Path, text: &str| {
            fs::write(path, format!("{text}\n"))
                .cannot(format!("write {text} to {}", path.display()))
        };
        match self {
            Setting::Ip(arguments, times) => IP.with(format!("{arguments}{times}")).run().map(drop),
            Setting::Tc(arguments) => TC.with(arguments).run().map(drop),
            Setting::Ethtool(arguments) => ETHTOOL.with(arguments).run().map(drop),
            Setting::Rules(kept) => {
                let mut added = ethtool::rules(name)?.into_iter().filter(|id| !kept.contains(id));
                added.try_for_each(|id| {
                    ETHTOOL.with(format!("-N {name} delete {id}")).run().map(drop)
                })
            }
            Setting::PrefixRoutes(kept) => {
                let now = prefix_routes(name)?;
                let extra = now.difference(kept).map(|route| format!("route delete {route}"));
                let missing = kept.difference(&now).map(|route| format!("route append {route}"));
                extra.chain(missing).try_for_each(|change| IP.with(change).run().map(drop))
            }
            Setting::Attribute(file, text) => {
                let set = || in_sysfs(|sysfs| write(&sysfs.join(name).join(file), text));
                // A veth accepts `threaded` only while it uses NAPI, so bring it up with GRO on.
                // The next pass undoes both.
                if file == "threaded" && set().is_err() {
                    IP.with(format!("link set dev {name} up")).run()?;
                    ETHTOOL.with(format!("-K {name} gro on")).run()?;
                }
                set()
            }
            Setting::File(path, text) => write(Path::new(path), text),
        }
    }
}

impl Settings {
    /// Reads the settings of an interface in the calling thread's namespace.
    pub fn of(name: &str, pause: Option<String>) -> Result<Settings> {
        let links = links::all()?;
        let link = links::named(name, &links, "")?;
        let mut all = of_device(link)?;
        if dependents::own_qdisc(name)?.is_none() {
            all.push(Setting::Tc(format!("qdisc del dev {name} root")));
        }
        all.push(ip(format!(
            "link set dev {name} {}",
            if link.has_flag("UP") { "up" } else { "down" }
        )));
        all.extend(in_sysfs(|sysfs| Ok(of_queues(&sysfs.join(name))))?);
        all.extend(of_stack(name)?);
        Ok(Settings { interface: name.into(), pause, all })
    }

    /// Reads only the offloads, for an interface whose other settings the user may still change.
    pub fn of_offloads(name: &str) -> Result<Settings> {
        Ok(Settings { interface: name.into(), pause: None, all: of_offloads(name)? })
    }

    /// Applies each setting that has changed. Fails unless all of them then read back as they were
    /// saved.
    pub fn restore(&self) -> Result<()> {
        let pause = self.pause.iter().map(|pause| format!("-A {} {pause}", self.interface));
        let pause = pause.map(Setting::Ethtool).try_for_each(|one| one.apply(&self.interface));
        let mut complaints = Vec::new();
        for pass in 0..=PASSES {
            let now = Settings::of(&self.interface, None)?.all;
            let mut changed: Vec<&Setting> =
                self.all.iter().filter(|then| !now.iter().any(|now| now.is_same(then))).collect();
            // Skip interrupts that the NIC no longer has: a driver may allocate new ones when it
            // restarts.
            changed.retain(|setting| match setting {
                Setting::File(path, _) if path.starts_with("/proc/irq/") => {
                    now.iter().any(|now| matches!(now, Setting::File(other, _) if other == path))
                }
                _ => true,
            });
            if changed.is_empty() {
                return pause;
            }
            if pass < PASSES {
                std::thread::sleep(FIRST_WAIT * ((1 << pass) - 1));
                complaints = changed
                    .iter()
                    .filter_map(|one| one.apply(&self.interface).err())
                    .map(|error| error.message)
                    .collect();
            } else if complaints.is_empty() {
                complaints =
                    changed.iter().map(|setting| format!("{setting:?} does not hold")).collect();
            }
        }
        Err(Error::failed(format!(
            "cannot set {} as it was: {}",
            self.interface,
            complaints.join("; ")
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_replayed_without_its_states_and_compared_without_its_times() {
        let line =
            |seconds| format!("2001:2::/64 dev a metric 9 linkdown expires {seconds}sec pref low");
        let [then, now] = [90, 30].map(|seconds| replayed("route append", &line(seconds)));
        let kept = "route append 2001:2::/64 dev a metric 9 pref low";
        assert_eq!(then, Setting::Ip(kept.into(), " expires 90".into()));
        assert!(then.is_same(&now));
    }
}
