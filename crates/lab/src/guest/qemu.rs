//! A virtual machine as the guest: a stock kernel, and this binary as all of its user space.

use hopbench_host::machine;
use hopbench_host::machine::Machine;
use hopbench_host::process::Invocation;
use hopbench_model::cpus::{CpuId, Cpus};
use hopbench_model::error::{Context, Error, Result};
use hopbench_model::plan::{GuestApp, VirtioPath, Vm};
use hopbench_model::results::Observed;
use hopbench_model::ring::RingLayout;

use crate::blueprint::{Blueprint, DatapathPort};
use crate::dpdk;
use crate::meter::DatapathCounters;
use crate::node::Node;
use crate::step::Step;
use crate::vm::first_steps::SHARE;
use crate::vm::inside::{COUNT, Counts, INSIDE_COMMAND, PROMPT, Task};

const INITRAMFS: &str = "/run/initramfs";
/// The PCI slot of a guest's first port.
const FIRST_SLOT: u32 = 4;

fn prompt(vm: Vm) -> &'static str {
    if vm.app == GuestApp::Testpmd { dpdk::PROMPT } else { PROMPT }
}

/// What testpmd is started with. Its first thread only reads the console.
fn testpmd(lab: &Blueprint, vm: Vm, devices: &[String]) -> Invocation {
    let (queues, cores) = (lab.queues, vm.vcpus.min(lab.queues));
    let threads: String =
        (0..cores).map(|cpu| format!(",{}@{}", cpu + 1, vm.vcpus - 1 - cpu)).collect();
    let is_vectorised =
        lab.guests.is_some_and(|guests| guests.path == Some(VirtioPath::Vectorised));
    let allowed: String = devices
        .iter()
        .map(|pci| format!(" -a {pci},vectorized={}", u8::from(is_vectorised)))
        .collect();
    dpdk::TESTPMD.with(format!(
        "--lcores 0@0{threads} --in-memory --no-telemetry {}{allowed} -- {} --total-num-mbufs={} --nb-cores={cores} \
         --rxq={queues} --txq={queues} --rxd={size} --txd=256 --forward-mode={}",
        dpdk::LOG_PATHS,
        dpdk::OPTIONS,
        4096 * queues,
        super::testpmd::forwarding(lab),
        size = vm.ring_size,
    ))
}

/// The arguments for one port.
fn device(lab: &Blueprint, vm: Vm, (slot, port): (u32, &DatapathPort), mac: &str) -> String {
    let (Machine { is_emulated, has_vhost_net, .. }, queues) = (&lab.machine, lab.queues);
    let switch = |on: bool| if on { "on" } else { "off" };
    let back_end = match &port.socket {
        Some(path) => format!(
            "-chardev socket,id=c{slot},path={path},server={} -netdev vhost-user,id=n{slot},chardev=c{slot}",
            switch(!lab.datapath.is_vhost_server)
        ),
        None => format!(
            "-netdev tap,id=n{slot},ifname={},script=no,downscript=no,vnet_hdr=on,vhost={}",
            port.name,
            if *has_vhost_net { "on,vhostforce=on" } else { "off" }
        ),
    };
    let RingLayout { packed, in_order, mergeable } = vm.ring;
    // Under emulation QEMU crashes if a vhost back end is to raise MSI-X interrupts.
    let vectors = if *is_emulated { 0 } else { 2 * queues + 2 };
    // Only vhost-user takes a longer transmit ring.
    let transmit_size = if port.socket.is_some() { vm.ring_size } else { 256 };
    // The guest's XDP never runs while it may be given segments that are merged.
    let offloads: String =
        lab.machine.guest_offloads.iter().map(|name| format!(",{name}=off")).collect();
    format!(
        "{back_end},queues={queues} -device virtio-net-pci,netdev=n{slot},addr={slot},mac={mac},romfile=,\
         disable-legacy=on,vectors={vectors},mq={},rx_queue_size={},tx_queue_size={transmit_size},packed={},mrg_rxbuf={}{},\
         ctrl_vlan=off{offloads}",
        switch(queues > 1),
        vm.ring_size,
        switch(packed),
        switch(mergeable),
        if in_order { ",in_order=on" } else { "" },
    )
}

pub(super) fn start(lab: &Blueprint, vm: Vm) -> Vec<Step> {
    let guests = lab.guests.expect("a virtual machine is a guest");
    let ports: Vec<&DatapathPort> = lab.ports.iter().filter(|port| port.id.faces_guest()).collect();
    let devices: Vec<String> = (FIRST_SLOT..)
        .take(guests.ports as usize)
        .map(|slot| format!("0000:00:{slot:02x}.0"))
        .collect();
    let testpmd = (vm.app == GuestApp::Testpmd).then(|| testpmd(lab, vm, &devices));
    let mut steps = Vec::new();
    if vm.ring.in_order {
        steps.push(Step::Expect {
            invocation: machine::QEMU.with("-device virtio-net-pci,help"),
            word: "in_order".into(),
            otherwise: Error::unsupported("this QEMU has no rings that are in order")
                .help("they came with QEMU 9.1"),
        });
    }
    // Only testpmd comes from the host's files, which it cannot change.
    let (megabytes, share) = match testpmd {
        Some(_) => (768, SHARE),
        None => (256, ""),
    };
    let task = Task {
        devices,
        returns: vm.app == GuestApp::MacSwap,
        knows_strays: guests.count > 1,
        testpmd,
    };
    steps.push(Step::MakeInitramfs {
        path: INITRAMFS.into(),
        kernel: lab.machine.kernel.clone(),
        task,
    });

    for (((name, cpus), ports), (mac, _)) in
        super::each(lab).zip(ports.chunks(guests.ports as usize)).zip(&lab.stations)
    {
        let devices: Vec<String> = (FIRST_SLOT..)
            .zip(ports.iter().copied())
            .map(|port| device(lab, vm, port, mac))
            .collect();
        let arguments = format!(
            "-name {name},debug-threads=on -smp {} -m {megabytes} -initrd {INITRAMFS} \
             -object memory-backend-memfd,id=memory,size={megabytes}M,share=on -machine memory-backend=memory {share} {}",
            vm.vcpus,
            devices.join(" ")
        );
        let invocation = lab
            .machine
            // With IPv6 disabled, the guest sends no frames of its own.
            .booting(&arguments, &format!("ipv6.disable=1 quiet -- {INSIDE_COMMAND}"))
            .with_console(prompt(vm));
        let ready = ports[0].socket.clone().filter(|_| !lab.datapath.is_vhost_server);
        steps.push(Step::Daemon { name, invocation, cpus: Cpus::of(cpus), ready });
    }
    steps
}

pub(super) fn await_boot(lab: &Blueprint, vm: Vm) -> Vec<Step> {
    // They may all be booting on one core.
    let count = u64::from(lab.guests.map_or(1, |guests| guests.count));
    let seconds = 20 + count * if vm.app == GuestApp::Testpmd { 100 } else { 40 };
    let of_guest = |(daemon, cpus): (String, &[CpuId])| {
        [
            Step::Await { daemon: daemon.clone(), words: prompt(vm).into(), seconds },
            Step::PinMachine { daemon, cpus: cpus.into() },
        ]
    };
    super::each(lab).flat_map(of_guest).collect()
}

fn ask(node: &mut Node, name: &str) -> Result<Counts> {
    let answer = node.tell(name, COUNT)?;
    // The guest's kernel may have had something to say too.
    let line = answer.lines().find(|line| line.starts_with('{')).unwrap_or_default();
    serde_json::from_str(line).cannot(format!("read the counts of {name}"))
}

pub(super) fn count(
    lab: &Blueprint,
    node: &mut Node,
    name: &str,
    counters: &mut DatapathCounters,
) -> Result<()> {
    let Counts { received, strays, not_sent, .. } = ask(node, name)?;
    super::add_counts(counters, lab, received, not_sent);
    counters.strays += strays;
    Ok(())
}

/// QEMU leaves out a feature that its back end lacks, without a word.
pub(super) fn observe(lab: &Blueprint, node: &mut Node, name: &str) -> Result<Observed> {
    let (asked, Counts { features, queues, .. }) =
        (lab.vm().expect("it is a virtual machine").ring, ask(node, name)?);
    let got = RingLayout::of(features);
    if (got, queues) != (asked, lab.queues) {
        let wanted = format!("{} of {asked}", lab.queues);
        return Err(Error::unsupported(format!(
            "the guest got {queues} queues of {got} rings, not {wanted}"
        ))
        .help("vhost-net has no packed rings; another --guest-ring may work"));
    }
    Ok([("guest_ring".into(), got.to_string().into())].into())
}
