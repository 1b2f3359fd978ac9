//! Describes this host for the results.

use std::path::Path;

use hopbench_model::placement::Placement;
use hopbench_model::results::{Facts, Host};
use procfs::{CpuInfo, Current, Meminfo};

use crate::sysfs::{entries, irqbalance_runs, link_name, os_release, read_value};

pub fn this_host(pinning: &Placement) -> Host {
    const DMI: &str = "/sys/class/dmi/id";
    let lab_cpus = pinning.tester.all().iter().chain(pinning.datapath.all());
    Host {
        name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        os: os_release("PRETTY_NAME"),
        kernel: kernel(),
        platform: facts(
            DMI,
            &[("vendor", "sys_vendor"), ("product", "product_name"), ("board", "board_name")],
        ),
        bios: facts(
            DMI,
            &[("vendor", "bios_vendor"), ("version", "bios_version"), ("date", "bios_date")],
        ),
        cpu: cpu(),
        vulnerabilities: each("/sys/devices/system/cpu/vulnerabilities", "", ""),
        power: lab_cpus.map(|cpu| (cpu.0, power(cpu.0))).collect(),
        memory_bytes: Meminfo::current().ok().map(|memory| memory.mem_total),
        numa: each("/sys/devices/system/node", "node", "cpulist"),
        hugepages: each("/sys/kernel/mm/hugepages", "hugepages-", "nr_hugepages"),
        nics: entries("/sys/class/net")
            .into_iter()
            .filter_map(|(name, path)| Some((name, nic(&path)?)))
            .collect(),
        interrupts: interrupts(),
        inherited: inherited(),
        pinning: pinning.bare(),
    }
}

fn facts(folder: impl AsRef<Path>, files: &[(&str, &str)]) -> Facts {
    files
        .iter()
        .map(|(name, file)| (name.to_string(), read_value(folder.as_ref().join(file))))
        .collect()
}

/// Reads `file` in each entry of `folder` whose name begins with `prefix`. The keys are the names
/// without the prefix.
fn each(folder: &str, prefix: &str, file: &str) -> Facts {
    let fact = |(name, path): (String, std::path::PathBuf)| {
        let path = if file.is_empty() { path } else { path.join(file) };
        Some((name.strip_prefix(prefix)?.to_owned(), read_value(path)))
    };
    entries(folder).into_iter().filter_map(fact).collect()
}

/// The kernel command-line arguments that affect performance. A name that ends in `.` or `_` is a
/// prefix. Other arguments are not recorded, as they may hold keys, addresses and the names of
/// disks.
const TELLING_ARGUMENTS: &str = "isolcpus nohz nohz_full rcu_nocbs rcu_nocb_poll irqaffinity threadirqs preempt \
    skew_tick nosmt maxcpus nr_cpus idle cpuidle. intel_idle. processor. intel_pstate amd_pstate cpufreq. \
    hugepages hugepagesz default_hugepagesz transparent_hugepage numa numa_balancing iommu iommu. intel_iommu \
    amd_iommu pci pcie_aspm mitigations pti nopti spectre_ nospectre_ spec_ retbleed mds l1tf tsx tsx_async_abort \
    mmio_stale_data gather_data_sampling split_lock_detect init_on_alloc init_on_free slub_debug slab_nomerge \
    hardened_usercopy randomize_kstack_offset audit selinux apparmor lsm clocksource tsc nmi_watchdog nowatchdog \
    nosoftlockup mce ipv6.disable";

fn telling_arguments(line: &str) -> String {
    let is_telling = |argument: &&str| {
        let name = argument.split('=').next().unwrap_or_default().replace('-', "_");
        let matches =
            |known: &str| name == known || (known.ends_with(['.', '_']) && name.starts_with(known));
        TELLING_ARGUMENTS.split_whitespace().any(matches)
    };
    // What follows `--` is for init.
    let own = line.split_whitespace().take_while(|argument| *argument != "--");
    own.filter(is_telling).collect::<Vec<_>>().join(" ")
}

/// The sysctls that a lab gets from the host: they are either global, or copied into a new network
/// namespace.
const INHERITED: &str = "kernel.bpf_stats_enabled kernel.sched_schedstats net.core.bpf_jit_enable \
    net.core.bpf_jit_harden net.core.busy_poll net.core.busy_read net.core.default_qdisc net.core.dev_weight \
    net.core.dev_weight_rx_bias net.core.dev_weight_tx_bias net.core.devconf_inherit_init_net \
    net.core.gro_normal_batch net.core.high_order_alloc_disable net.core.max_skb_frags net.core.netdev_budget \
    net.core.netdev_budget_usecs net.core.netdev_max_backlog net.core.netdev_tstamp_prequeue \
    net.core.rmem_default net.core.rmem_max net.core.rps_sock_flow_entries net.core.skb_defer_max \
    net.core.wmem_default net.core.wmem_max net.ipv4.tcp_congestion_control net.ipv4.tcp_rmem net.ipv4.tcp_wmem";

fn inherited() -> Facts {
    let sysctl =
        |name: &str| (name.to_owned(), read_value(format!("/proc/sys/{}", name.replace('.', "/"))));
    let nice = rustix::process::getpriority_process(None).ok().map(|nice| nice.to_string());
    INHERITED.split_whitespace().map(sysctl).chain([("niceness".into(), nice)]).collect()
}

fn kernel() -> Facts {
    let mut kernel = facts(
        "/",
        &[
            ("release", "proc/sys/kernel/osrelease"),
            ("version", "proc/sys/kernel/version"),
            ("bpf_jit", "proc/sys/net/core/bpf_jit_enable"),
            ("real_time_runtime_us", "proc/sys/kernel/sched_rt_runtime_us"),
            ("clocksource", "sys/devices/system/clocksource/clocksource0/current_clocksource"),
            ("transparent_hugepages", "sys/kernel/mm/transparent_hugepage/enabled"),
        ],
    );
    kernel.insert(
        "arguments".into(),
        read_value("/proc/cmdline").map(|line| telling_arguments(&line)),
    );
    kernel
}

fn cpu() -> Facts {
    let info = CpuInfo::current().ok();
    let field = |name| info.as_ref()?.get_field(0, name).map(String::from);
    let is_virtual = field("flags").map(|flags| flags.split(' ').any(|flag| flag == "hypervisor"));
    let mut cpu = facts(
        "/sys/devices/system/cpu",
        &[
            ("online", "online"),
            ("isolated", "isolated"),
            ("nohz_full", "nohz_full"),
            ("smt", "smt/control"),
        ],
    );
    cpu.extend([
        ("architecture".into(), Some(std::env::consts::ARCH.into())),
        ("model".into(), field("model name")),
        // What Arm has instead of a model name.
        ("implementer".into(), field("CPU implementer")),
        ("part".into(), field("CPU part")),
        ("microcode".into(), field("microcode")),
        ("hypervisor".into(), is_virtual.map(|is| if is { "yes" } else { "no" }.into())),
    ]);
    cpu
}

fn power(cpu: usize) -> Facts {
    facts(
        format!("/sys/devices/system/cpu/cpu{cpu}"),
        &[
            ("frequency_driver", "cpufreq/scaling_driver"),
            ("governor", "cpufreq/scaling_governor"),
            ("energy_preference", "cpufreq/energy_performance_preference"),
            ("min_khz", "cpufreq/scaling_min_freq"),
            ("max_khz", "cpufreq/scaling_max_freq"),
            ("boost", "../cpufreq/boost"),
            ("no_turbo", "../intel_pstate/no_turbo"),
            ("idle_driver", "../cpuidle/current_driver"),
            ("idle_governor", "../cpuidle/current_governor_ro"),
        ],
    )
}

/// `None` for an interface that has no device behind it.
fn nic(path: &Path) -> Option<Facts> {
    let last_name = |link| link_name(path.join(link));
    let mut nic = facts(
        path,
        &[
            ("speed_mbps", "speed"),
            ("vendor", "device/vendor"),
            ("device", "device/device"),
            ("numa_node", "device/numa_node"),
            ("pci_speed", "device/current_link_speed"),
            ("pci_width", "device/current_link_width"),
        ],
    );
    nic.extend([
        ("bus_address".into(), Some(last_name("device")?)),
        ("driver".into(), last_name("device/driver")),
    ]);
    Some(nic)
}

/// The CPUs that may take each interrupt, and whether irqbalance may change that.
fn interrupts() -> Facts {
    let mut interrupts = each("/proc/irq", "", "smp_affinity_list");
    interrupts.retain(|_, cpus| cpus.is_some());
    let irqbalance = if irqbalance_runs() { "running" } else { "not running" };
    interrupts.insert("irqbalance".into(), Some(irqbalance.into()));
    interrupts
}
