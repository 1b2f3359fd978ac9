//! The settings of the guests, and of the virtio rings.

use crate::plan::case::Case;
use crate::plan::guests::{Guests, Vm};
use crate::plan::names::{Accel, Guest, GuestApp, Ring};
use crate::plan::setting::{Heading, Label, PathKind, Setting, Value, parsed, stored, within};
use crate::plan::topology::Topology;
use crate::plan::wires::Wire;
use crate::plan::{datapaths::DatapathId, setting::Settings};

fn guests(case: &mut Case) -> &mut Guests {
    case.setup.guests.as_mut().expect("the setting applies only to cases that have guests")
}

fn vm(case: &mut Case) -> &mut Vm {
    guests(case).vm.as_mut().expect("the setting applies only to virtual machines")
}

fn several(count: u32) -> Option<u32> {
    (count > 1).then_some(count)
}

fn has_vm(case: &Settings) -> bool {
    stored(case, "guest") == Some(Guest::Qemu)
}

fn of_vm(setting: Setting) -> Setting {
    setting.only(|case| case.setup.vm().is_some(), "--guest qemu").under(Heading::Machines)
}

pub(super) fn all() -> Vec<Setting> {
    [kinds(), rings(), machines()].into_iter().flatten().collect()
}

fn kinds() -> Vec<Setting> {
    vec![
        Setting::named(
            "guest",
            "builtin (the tester plays it), testpmd, qemu (a virtual machine) [default: builtin]",
            |case, kind| *guests(case) = Guests::of_kind(kind, case.setup.topology),
            |case| Some(case.setup.guests?.kind),
        )
        .only(|case| case.setup.guests.is_some(), "--topology pv or pvp")
        .under(Heading::Virtio)
        .usually("builtin"),
        of_vm(Setting::named(
            "guest-app",
            "What runs in it: drop, macswap, testpmd [default: drop in pv, macswap in pvp]",
            |case, app| guests(case).set_app(app),
            |case| Some(case.setup.vm()?.app),
        )),
        Setting::new(
            "guests",
            "The guests that share the load in pv [default: 1]",
            within(1..=16),
            |case, count| guests(case).count = count,
            |case| several(case.setup.guests?.count),
        )
        .only(|case| case.setup.topology == Topology::Pv, "--topology pv")
        .unspelt(|case| (stored(case, "topology") == Some(Topology::Pv)).then_some("1"))
        .under(Heading::Virtio)
        .usually("1"),
        Setting::new(
            "guest-ports",
            "The guest's ports in pvp: 1, 2 [default: 1]",
            within(1..=2),
            |case, ports| guests(case).ports = ports,
            |case| several(case.setup.guests?.ports),
        )
        .only(|case| case.setup.topology == Topology::Pvp, "--topology pvp")
        .unspelt(|case| (stored(case, "topology") == Some(Topology::Pvp)).then_some("1"))
        .under(Heading::Virtio)
        .usually("1"),
        Setting::named(
            "virtio-path",
            "The receive path of testpmd in a guest: mergeable, non-mergeable, vectorised, \
             in-order, packed [default: mergeable]",
            |case, path| guests(case).set_path(path),
            |case| case.setup.guests?.path,
        )
        .only(
            |case| case.setup.guests.is_some_and(|guests| guests.path.is_some()),
            "testpmd as the guest or in it, or --topology loop",
        )
        .under(Heading::Virtio)
        .labelled(Label::Contender("")),
    ]
}

fn rings() -> Vec<Setting> {
    vec![
        Setting::new(
            "ring",
            "The tester's rings: auto (the fastest on offer); or split or packed, then perhaps \
             +in-order and +mergeable [default: auto]",
            parsed,
            |case, Ring(layout)| case.setup.ring = layout,
            |case| case.setup.ring,
        )
        .only(
            |case| case.setup.tester_has_virtio(),
            "the virtio wire, or the built-in guest on vhost-user",
        )
        .unspelt(|case| {
            let is_guest = stored(case, "guest") == Some(Guest::Builtin)
                && stored::<DatapathId>(case, "datapath")?.takes_vhost_user;
            let is_port = stored::<Wire>(case, "wire")? == Wire::Virtio
                && stored(case, "topology") != Some(Topology::Loop);
            (is_guest || is_port).then_some("auto")
        })
        .under(Heading::Virtio)
        .usually("auto"),
        Setting::new(
            "queues",
            "The queues of each port on the virtio or the nic wire, or to a virtual machine \
             [default: 1]",
            within(1..=16),
            |case, queues| {
                case.setup.queues = queues;
                if case.setup.vm().is_some() {
                    vm(case).vcpus = queues;
                }
            },
            |case| several(case.setup.queues),
        )
        .only(
            |case| case.setup.wire.has_queues || case.setup.vm().is_some(),
            "the virtio or the nic wire, or --guest qemu",
        )
        .unspelt(|case| (stored::<Wire>(case, "wire")?.has_queues || has_vm(case)).then_some("1"))
        .under(Heading::Virtio)
        .usually("1"),
    ]
}

fn machines() -> Vec<Setting> {
    let ring_size = |text: &str| match parsed(text)? {
        size @ (256 | 512 | 1024) => Ok(size),
        _ => Err("it must be 256, 512 or 1024".into()),
    };
    vec![
        of_vm(Setting::new(
            "vcpus",
            "Its CPUs [default: one for each queue]",
            within(1..=16),
            |case, vcpus| vm(case).vcpus = vcpus,
            |case| Some(case.setup.vm()?.vcpus),
        ))
        .usually("1"),
        of_vm(Setting::new(
            "ring-size",
            "The places in each of its rings: 256, 512, 1024 [default: 256]",
            ring_size,
            |case, size| vm(case).ring_size = size,
            |case| Some(case.setup.vm()?.ring_size),
        )),
        Setting::named(
            "accel",
            "For a guest or for --kernel: auto (KVM if a boot shows that it works), kvm, tcg (emulation) \
             [default: auto]",
            |case, accel| match &mut case.setup.lab_vm {
                Some(lab_vm) => lab_vm.accel = accel,
                None => vm(case).accel = accel,
            },
            |case| {
                let own = case.setup.lab_vm.as_ref().map(|vm| vm.accel);
                own.or(case.setup.vm().map(|vm| vm.accel)).filter(|&accel| accel != Accel::Auto)
            },
        )
        .only(
            |case| (case.setup.vm().is_some() || case.setup.lab_vm.is_some()) && !case.setup.counts_instructions(),
            "--guest qemu, or --kernel with a test other than instructions",
        )
        .under(Heading::Machines)
        .unspelt(|case| (has_vm(case) || case.contains_key("kernel")).then_some("auto"))
        .usually("auto"),
        Setting::new(
            "guest-ring",
            "Its rings: split or packed, then perhaps +mergeable [default: split+mergeable]",
            parsed,
            |case, ring| vm(case).ring = ring,
            |case| Some(case.setup.vm()?.ring),
        )
        .only(
            |case| case.setup.vm().is_some_and(|vm| vm.app != GuestApp::Testpmd),
            "--guest qemu without testpmd, whose rings follow from --virtio-path",
        )
        .under(Heading::Machines)
        .usually("split+mergeable"),
        of_vm(Setting::read_by(
            "guest-kernel",
            "Its kernel, as in /boot/vmlinuz-6.12.0, or dut:PATH on the --dut host [default: the \
             host's own, or else one that `hopbench kernels` lists]",
            |text, files| {
                let path = Some((files.kernel)(text)?);
                Ok(vec![Value::new(move |case| case.setup.tuning.guest_kernel = path.clone())])
            },
            |case| case.setup.tuning.guest_kernel.clone(),
        ))
        .naming(PathKind::File)
        .optional(),
    ]
}
