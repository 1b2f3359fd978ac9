//! The first and only process of a guest. If it ends, the kernel panics and QEMU exits.

use std::io::{self, BufRead, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;

use hopbench_host::process::Invocation;
use hopbench_host::sysfs::{entries, read_value};
use hopbench_model::error::{Context, Error, Result};
use hopbench_port::{GuestProgram, driver_statistics};
use macaddr::MacAddr6;
use serde::{Deserialize, Serialize};

use super::first_steps::{self, fresh, set};

/// The hidden command that runs [`run_inside`].
pub const INSIDE_COMMAND: &str = "internal-guest";
/// The prompt of the guest's console, which answers any line with [`Counts`].
pub const PROMPT: &str = "guest> ";
pub const COUNT: &str = "count";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    /// The PCI addresses of its ports.
    pub devices: Vec<String>,
    /// Send frames back on the last port, instead of dropping them.
    pub returns: bool,
    /// Count frames to any MAC but the guest's own as strays.
    pub knows_strays: bool,
    /// If set, run this testpmd from the host's file system, instead of the XDP program.
    pub testpmd: Option<Invocation>,
}

#[derive(Serialize, Deserialize)]
pub struct Counts {
    pub received: u64,
    pub strays: u64,
    /// The frames that were dropped because the transmit ring was full.
    pub not_sent: u64,
    /// The virtio feature bits that the driver and the device negotiated.
    pub features: u64,
    pub queues: u32,
}

pub fn run_inside() -> Result<()> {
    let task: Task = first_steps::take()?;
    match &task.testpmd {
        Some(testpmd) => become_testpmd(testpmd, &task.devices),
        None => serve(&task),
    }
}

fn become_testpmd(testpmd: &Invocation, devices: &[String]) -> Result<()> {
    set("/proc/sys/vm/nr_hugepages", 128)?;
    for device in devices {
        set(format!("/sys/bus/pci/devices/{device}/driver_override"), "uio_pci_generic")?;
        // Unbinding may fail: the device has a driver only if the kernel has virtio's PCI
        // transport.
        let _ = set(format!("/sys/bus/pci/devices/{device}/driver/unbind"), device);
        set("/sys/bus/pci/drivers_probe", device)?;
    }
    first_steps::mount_the_host()?;
    first_steps::enter_the_host()?;
    Err(testpmd.command()?.exec()).cannot("start testpmd")
}

fn serve(task: &Task) -> Result<()> {
    let virtio = |device: &String| {
        let inside = entries(format!("/sys/bus/pci/devices/{device}"));
        let (_, virtio) = inside.into_iter().find(|(name, _)| name.starts_with("virtio"))?;
        Some(entries(virtio.join("net")).pop()?.0)
    };
    let names: Vec<String> = task
        .devices
        .iter()
        .map(virtio)
        .collect::<Option<_>>()
        .ok_or_else(|| Error::failed("a port has no driver"))?;
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let (first, last) = (Path::new("/sys/class/net").join(names[0]), names[names.len() - 1]);
    let own_mac = read_value(first.join("address"))
        .and_then(|mac| mac.parse().ok())
        .map(MacAddr6::into_array);

    // Hide the kernel's BTF. The BPF loader would parse all of it, which takes seconds under
    // emulation.
    let _ = fresh("tmpfs", "/sys/kernel/btf");
    let program = GuestProgram::attach(
        &names,
        task.returns.then_some(last),
        own_mac.filter(|_| task.knows_strays),
    )?;
    for name in &names {
        set(format!("/sys/class/net/{name}/flags"), libc::IFF_UP | libc::IFF_PROMISC)?;
    }

    // sysfs prints the features as a string of 0s and 1s, with bit 0 first.
    let bits = read_value(first.join("device/features")).unwrap_or_default();
    let features =
        bits.bytes().take(64).rev().fold(0, |all, bit| all << 1 | u64::from(bit == b'1'));
    let queues =
        entries(first.join("queues")).iter().filter(|(name, _)| name.starts_with("rx-")).count()
            as u32;
    let say = |text: &str| {
        write!(io::stdout(), "{text}\n{PROMPT}")
            .and_then(|()| io::stdout().flush())
            .cannot("answer")
    };
    say("")?;
    for _ in io::stdin().lock().lines() {
        let [received, strays] = program.counts()?;
        // Sum only the per-queue counters, whose names have a digit. Since Linux 6.10 there is also
        // a total, whose name has none.
        let is_drop = |name: &str| {
            name.ends_with("xdp_tx_drops") && name.contains(|c: char| c.is_ascii_digit())
        };
        let statistics = driver_statistics(last).cannot("read the driver's counters")?;
        let not_sent =
            statistics.iter().filter(|(name, _)| is_drop(name)).map(|counter| counter.1).sum();
        say(
            &serde_json::json!(Counts { received, strays, not_sent, features, queues }).to_string()
        )?;
    }
    Ok(())
}
