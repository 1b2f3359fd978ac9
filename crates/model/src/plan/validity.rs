//! Which cases can exist.

use hopbench_traffic::{Field, Flows, FrameSize, Schedule, Shape, Span, Values};

use super::lacks::lacks;
use super::{
    Case, Direction, Guest, GuestApp, Rules, Setup, Test, Topology, Tunable, Uplink, Vm, Wire,
};
use crate::error::{Error, Result, first_fault};
use crate::modes::Mode;
use crate::plan::DatapathId;

/// Says why a case cannot exist, if it cannot.
pub(super) fn check(case: &Case) -> Result<()> {
    let setup = &case.setup;
    if let Some(reason) = routing_fault(setup).or(replay_fault(setup)) {
        return Err(Error::usage(reason));
    }
    let size = setup.try_traffic()?.sizes;
    if let Some(what) = lacks(setup) {
        return Err(Error::usage(format!("datapath {} has no {what}", setup.datapath))
            .help("`hopbench datapaths` prints what runs with what"));
    }
    if let Some(reason) = super::workloads::fault(case).or(lab_vm_fault(case)) {
        return Err(Error::usage(reason));
    }
    if setup.tuning.binary.is_some() && setup.tuning.release.is_some() {
        return Err(
            Error::usage("--binary and --release each name the program").help("give one of them")
        );
    }
    check_testbed(case)?;
    let largest = setup.datapath.largest_frame_on(setup.wire);
    if setup.longest_frame() > largest.buffer_len() {
        let (datapath, wire) = (setup.datapath, setup.wire);
        return Err(Error::usage(format!(
            "{datapath} carries frames of up to {largest} bytes on {wire}"
        )));
    }
    if let Some(reason) = wiring_fault(case).or(machine_fault(setup, size.largest())) {
        return Err(Error::usage(reason));
    }
    if let Some(rate) = case.rate {
        let Some(pps) = case.pps() else {
            return Err(Error::usage(format!(
                "{rate} of what? A {} wire has no line rate",
                setup.wire
            ))
            .help("give it one, as in --link-speed 10Gbps"));
        };
        if let Some((speed, line)) =
            case.link_speed.zip(case.line_pps()).filter(|l| pps > l.1 as f64)
        {
            return Err(Error::usage(format!(
                "{rate} does not fit in {speed}, which carries {line} frames of {size} bytes a second"
            )));
        }
    }
    if let Some(search) = &case.search {
        let duration = case.duration.map(|span| span.0).unwrap_or_default();
        if search.duration_sum > 1000 * duration {
            return Err(Error::usage("the duration sum is over 1000 trials"));
        }
    }
    check_flows_fit(case)?;
    check_schedule(&case.schedule())
}

/// Refuses a case whose trials could not send each flow once.
fn check_flows_fit(case: &Case) -> Result<()> {
    let (needed, longest) = (case.frames_for_all_flows(), case.longest_trial());
    let (most, help) = match (case.count, case.pps()) {
        _ if case.setup.tcp => return Ok(()),
        (Some(count), _) => (count.0, "give a larger --count, or fewer --flows"),
        (None, Some(pps)) => (
            (pps * longest.as_secs_f64()).ceil() as u64,
            "give a higher --rate or a longer --duration, or fewer --flows",
        ),
        (None, None) => return Ok(()),
    };
    if most < needed && case.setup.shape.replay.is_some() {
        return Err(Error::usage(format!("the capture has {needed} frames, and a trial can have only {most}"))
            .help("give a longer --duration or a larger --count, send faster, or shorten it with `editcap -r`"));
    }
    if most < needed {
        return Err(Error::usage(format!(
            "it takes {needed} frames to send every flow, and a trial can have only {most}"
        ))
        .help(help));
    }
    Ok(())
}

fn check_testbed(case: &Case) -> Result<()> {
    let setup = &case.setup;
    let Some(testbed) = &setup.testbed else {
        let lack = Error::usage(format!("the {} wire needs ports", setup.wire))
            .help("name them with --tester-ports, or in a --testbed file; with --kernel they are emulated");
        return if setup.wire.needs_testbed { Err(lack) } else { Ok(()) };
    };
    let is_ours = ![DatapathId::None, DatapathId::External].contains(&setup.datapath);
    let is_hairpin = setup.topology == Topology::P2p && setup.uplinks() == 1;
    let needs_ports = format!("{} needs --datapath-ports", setup.datapath);
    let is_ipv6 = setup.shape.is_ipv6();
    let faults = [
        (!setup.wire.needs_testbed, "with --tester-ports the wire is nic", "leave --wire out"),
        (
            is_ours && !setup.has_meters(),
            &needs_ports,
            "for what is already there, give --datapath external",
        ),
        (
            setup.datapath == DatapathId::None && (setup.has_meters() || is_hairpin),
            "none is one cable between the tester's two ports",
            "for what is already between them, give --datapath external",
        ),
        (
            case.test == Test::Cost && !setup.has_meters(),
            "a cost is measured on the datapath's host",
            "name its ports with --datapath-ports",
        ),
        (
            setup.topology == Topology::Loop || setup.uplink == Uplink::Lacp,
            "a loop or a bond has no NICs",
            "run it without the testbed",
        ),
        (
            is_hairpin && (setup.is_two_way() || setup.rules == Rules::Learning),
            "one port carries frames in one direction, and neither TCP nor learning",
            "cable two ports on each side",
        ),
        (
            testbed.dut.is_some() && setup.has_guest(Guest::Builtin),
            "the tester cannot play a guest on another host",
            "give --guest testpmd or qemu",
        ),
        (
            setup.datapath == DatapathId::External
                && testbed.gateways.iter().any(|gateway| gateway.is_ipv6() != is_ipv6),
            "the gateways and the frames have different versions of IP",
            "--ipv6 sends IPv6; the TCP tests have only IPv4",
        ),
        (
            case.link_speed.is_none(),
            "a link of the tester's is down or tells no speed, so there is no line rate",
            "bring it up at both ends with `ip link set`, or give --link-speed",
        ),
        (
            case.link_speed.zip(testbed.speed()).is_some_and(|(asked, real)| asked.0 > real.0),
            "the tester's links are slower than --link-speed",
            "leave it out, and their own speed is taken",
        ),
    ];
    faults
        .into_iter()
        .find(|fault| fault.0)
        .map_or(Ok(()), |(_, fault, help)| Err(Error::usage(fault).help(help)))
}

fn lab_vm_fault(case: &Case) -> Option<&'static str> {
    let (setup, vm) = (&case.setup, case.setup.lab_vm.as_ref()?);
    first_fault([
        (
            vm.counts_instructions && setup.datapath.poller_name.is_some(),
            "a poller runs as many instructions with no frames as with them, so its instructions are not counted",
        ),
        (
            vm.counts_instructions
                && (setup.wire != Wire::Veth
                    || (setup.shape.churn.is_some() && setup.is_answered())
                    || case.keeps_gaps()
                    || case.pacing.is_some()),
            "instructions are counted on the veth wire, in even bursts, and with no handshakes",
        ),
        (
            setup.testbed.is_some() && vm.nic.is_none(),
            "a lab on another kernel cannot reach this host's ports; --wire nic alone gives it emulated ones",
        ),
        (setup.datapath == DatapathId::External, "a lab on another kernel has nothing outside it"),
        (
            setup.vm().is_some(),
            "a lab in a virtual machine cannot have another inside it; the built-in guest stands in",
        ),
    ])
}

fn machine_fault(setup: &Setup, largest: FrameSize) -> Option<&'static str> {
    let Vm { app, vcpus, .. } = setup.vm()?;
    let faults = [
        (setup.topology == Topology::Loop, "a loop has no virtual machine"),
        (
            app == GuestApp::Drop && setup.topology == Topology::Pvp,
            "in pvp the guest must return the frames",
        ),
        (
            app == GuestApp::MacSwap && setup.topology == Topology::Pv,
            "in pv the guest returns no frames",
        ),
        (setup.queues > vcpus, "a virtual machine uses no more queues than it has vCPUs"),
        (largest > FrameSize::holding(1518), "a virtual machine takes frames of up to 1522 bytes"),
    ];
    first_fault(faults)
}

fn replay_fault(setup: &Setup) -> Option<&'static str> {
    setup.shape.replay.as_ref()?;
    first_fault([
        (
            setup.wire.needs_testbed,
            "a capture is measured only in a closed lab; `send --pcap` puts one on a cable",
        ),
        (setup.direction == Direction::Both, "a capture is sent in one direction"),
        (
            setup.has_real_guest() || setup.guests.is_some_and(|guests| guests.count > 1),
            "a capture goes to one guest, which the tester plays",
        ),
    ])
}

fn routing_fault(setup: &Setup) -> Option<&'static str> {
    const MOST_ROUTES: usize = 100_000;
    let Setup { shape, topology, .. } = Some(setup).filter(|setup| setup.is_routed())?;
    // A script's MACs give way to the lab's.
    let is_set = |values: &Values| {
        values.field == Field::Vlan
            || (!shape.is_scripted && matches!(values.field, Field::SrcMac | Field::DstMac))
    };
    let is_vast = |values: &Values| {
        matches!(values.field, Field::SrcIp | Field::DstIp)
            && values.each().nth(MOST_ROUTES).is_some()
    };
    let faults = [
        (
            shape.fields.iter().any(is_set) || matches!(shape.flows, Flows::L2(2..)),
            "under l3 rules the MACs are the lab's own, and there is no VLAN; use l3 flows",
        ),
        (*topology == Topology::Pvp, "in pvp a router would send each frame back to the guest"),
        (
            shape.fields.iter().any(is_vast) && !setup.has_gateways(),
            "l3 rules have a route for each address, up to 100,000",
        ),
    ];
    first_fault(faults)
}

fn wiring_fault(case: &Case) -> Option<&'static str> {
    let Setup { wire, topology, rules, shape, queues, guests, tuning, .. } = &case.setup;
    let is_loop = *topology == Topology::Loop;
    let is_plain = *shape == Shape { sizes: shape.sizes.clone(), ..Shape::default() }
        && shape.sizes.iter().all(|sizes| sizes.cycle().len() == 1);
    let is_timed = case.duration.is_some() && case.count.is_none() && case.link_speed.is_none();
    let is_unheard = *topology == Topology::Pv && case.setup.has_real_guest();
    let mut affinity = tuning.queue_affinity.iter().flat_map(|affinity| &affinity.0);
    let leaves_a_queue_unpolled = affinity.clone().count() < *queues as usize
        && (0..tuning.pmd_cores).all(|pmd| affinity.clone().any(|pin| pin.1 == pmd));
    let faults = [
        (
            case.setup.tcp && (!wire.has_interfaces || *topology != Topology::P2p),
            "TCP needs p2p, and a wire whose ends have network stacks",
        ),
        (
            case.test.has_no_traffic
                && !([DatapathId::Xdp, DatapathId::Command].contains(&case.setup.datapath)
                    && (*wire, *topology, case.setup.uplink)
                        == (Wire::Veth, Topology::P2p, Uplink::Single)),
            "the test program runs the XDP program of the datapath xdp or command, in a plain lab of veths",
        ),
        (is_loop && *wire != Wire::Virtio, "a loop is on the virtio wire"),
        (
            case.setup.uplink == Uplink::Lacp && !case.setup.datapath.takes_bond,
            "a bond is for the datapaths bridge, route, xdp, af-xdp and ovs-kernel",
        ),
        (
            case.setup.uplink == Uplink::Lacp
                && !(case.setup.tcp || case.setup.mode == Mode::Packet),
            "the tester uses its end of a bond through AF_PACKET",
        ),
        (
            case.setup.has_taps()
                && shape.fields.iter().any(|values| values.field == Field::Vlan && values.varies()),
            "a guest behind a tap is in one VLAN",
        ),
        (is_loop && case.setup.has_guest(Guest::Builtin), "a loop has no tester to play the guest"),
        (
            is_loop && !(case.test == Test::Max && is_timed),
            "a loop has only the test max, for a duration",
        ),
        (is_loop && !is_plain, "a loop has testpmd's own frames, of one size"),
        (
            is_unheard && matches!(case.test, Test::Latency | Test::Verify),
            "in pv a real guest only counts frames: it neither times nor checks them",
        ),
        (
            *rules == Rules::Learning && guests.is_some_and(|guests| guests.ports > 1),
            "a learning switch would see the guest's MAC move between its two ports",
        ),
        (
            affinity.any(|&(queue, pmd)| queue >= *queues || pmd >= tuning.pmd_cores),
            "the affinity names a queue or a PMD past --queues or --pmd-cores",
        ),
        (
            !tuning.other_config.contains_key("pmd-rxq-isolate") && leaves_a_queue_unpolled,
            "the affinity takes every PMD for itself, and leaves none for the other queues",
        ),
    ];
    first_fault(faults)
}

/// Refuses a schedule that would send nothing, or would never end.
pub fn check_schedule(schedule: &Schedule) -> Result<()> {
    if schedule.pace.is_some_and(|pace| pace.pps < 1.0 / Span::LONGEST.as_secs_f64()) {
        return Err(Error::usage("the rate is less than one frame a day"));
    }
    if schedule.frames() == Some(0) {
        return Err(Error::usage("at that rate, the duration is too short for a single frame"));
    }
    if schedule.paced_time().is_some_and(|time| time > Span::LONGEST) {
        return Err(Error::usage("at that rate, the count would take over 24 hours"));
    }
    Ok(())
}

pub(super) fn check_binaries(cases: &[Case]) -> Result<()> {
    let mut is_ovs = std::collections::BTreeMap::new();
    let is_both = |case: &Case| {
        let kind = case.setup.datapath.takes(Tunable::Ovs);
        case.setup
            .tuning
            .binary
            .clone()
            .is_some_and(|path| *is_ovs.entry(path).or_insert(kind) != kind)
    };
    if cases.iter().any(is_both) {
        return Err(Error::usage("one --binary cannot be both Open vSwitch and testpmd")
            .help("choose with --datapath"));
    }
    Ok(())
}
