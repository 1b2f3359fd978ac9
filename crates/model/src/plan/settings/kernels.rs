//! The settings of the virtual machine that a whole lab may run in.

use crate::plan::case::Case;
use crate::plan::datapaths::DatapathId;
use crate::plan::names::NicModel;
use crate::plan::setting::{Heading, Label, PathKind, Setting, Value};

fn set_nic(case: &mut Case, model: NicModel) {
    let setup = &mut case.setup;
    // The user's own ports stay, and the case is refused for them.
    if let (Some(vm), None) = (&mut setup.lab_vm, &setup.testbed) {
        vm.nic = Some(model);
        setup.testbed = Some(model.testbed(setup.datapath == DatapathId::None).into());
    }
}

pub(super) fn all() -> Vec<Setting> {
    vec![
        Setting::read_by(
            "kernel",
            "Run the lab in a virtual machine on this kernel, without root: an image, a .deb, a build \
             tree, or one that `hopbench kernels` lists, as in 6.12 or newest",
            |text, files| {
                let kernel = Some((files.lab_kernel)(text)?);
                Ok(vec![Value::new(move |case| {
                    case.setup.lab_vm.get_or_insert_default().kernel = kernel.clone()
                })])
            },
            |case| case.setup.lab_vm.as_ref()?.kernel.clone(),
        )
        .basic()
        .naming(PathKind::Kernel)
        .under(Heading::Kernels)
        .labelled(Label::Contender("on ")),
        Setting::named(
            "nic",
            "With --wire nic, the NICs that the machine emulates: virtio-net, e1000e, igb [default: virtio-net]",
            set_nic,
            |case| case.setup.lab_vm.as_ref()?.nic,
        )
        .only(
            |case| case.setup.lab_vm.is_some() && case.setup.wire.needs_testbed,
            "--kernel and --wire nic",
        )
        .by_default(|case, _| set_nic(case, NicModel::VirtioNet))
        .under(Heading::Kernels),
    ]
}
