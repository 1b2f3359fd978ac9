//! What this host has for its virtual machines: KVM and vhost-net.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use hopbench_model::error::{Error, Result};
use hopbench_model::plan::Accel;
use hopbench_model::results::Observed;
use serde::{Deserialize, Serialize};

use crate::architecture::THIS;
use crate::kernels::Kernel;
use crate::process::{Invocation, Program};
use crate::sysfs::read_value;
use crate::{cache, interrupt};

pub const QEMU: Program = THIS.qemu;

/// The KVM probe's time-out. With working KVM, the probe's kernel finishes booting in a second or two.
const PROBE_FOR: Duration = Duration::from_secs(10);
/// The same where KVM was asked for. A host that is emulated itself takes that long.
pub const LONGEST_PROBE: Duration = Duration::from_secs(90);

/// What a lab's virtual machines run on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Machine {
    pub kernel: Kernel,
    pub is_emulated: bool,
    pub has_vhost_net: bool,
    /// The properties by which this QEMU's virtio-net offers a guest merged segments and unchecked sums.
    pub guest_offloads: Vec<String>,
    /// It is emulated with one CPU, and its clock advances by a nanosecond for each instruction.
    pub counts_instructions: bool,
}

fn opens(device: &str) -> bool {
    fs::File::options().read(true).write(true).open(device).is_ok()
}

/// The path of the file that caches whether KVM works, and the key that ties the result to this
/// host, its kernel and the guest's kernel.
fn memory(kernel: &Kernel) -> (PathBuf, String) {
    let host = rustix::system::uname();
    (
        cache::own().join("kvm"),
        format!("{:?} {:?} {}: ", host.nodename(), host.release(), kernel.release),
    )
}

fn remembered(kernel: &Kernel) -> Option<bool> {
    let (path, key) = memory(kernel);
    read_value(path)?.strip_prefix(&key)?.parse().ok()
}

/// Each of its releases may add some.
fn guest_offloads() -> Result<Vec<String>> {
    static KNOWN: LazyLock<Result<Vec<String>>> = LazyLock::new(|| {
        let help = QEMU.with("-device virtio-net-pci,help").run()?;
        let names = help.lines().filter_map(|line| Some(line.trim().split_once("=<bool>")?.0));
        let is_offload = |name: &&str| name.starts_with("guest_") && *name != "guest_announce";
        Ok(names.filter(is_offload).map(String::from).collect())
    });
    KNOWN.clone()
}

impl Machine {
    /// Predicts what `find` would return, without booting a machine.
    pub fn expected(kernel: Option<&String>, accel: Accel) -> Machine {
        let kernel =
            Kernel::open(kernel).unwrap_or(Kernel { image: "KERNEL".into(), ..Kernel::default() });
        let is_emulated =
            accel == Accel::Tcg || (accel == Accel::Auto && remembered(&kernel) != Some(true));
        Machine {
            kernel,
            is_emulated,
            has_vhost_net: Path::new("/sys/class/misc/vhost-net").exists(),
            guest_offloads: guest_offloads().unwrap_or_default(),
            counts_instructions: false,
        }
    }

    pub fn find(kernel: Option<&String>, accel: Accel) -> Result<Machine> {
        if !["x86_64", "aarch64"].contains(&std::env::consts::ARCH) {
            return Err(Error::unsupported("virtual machines are for x86-64 and arm64 hosts only")
                .help("use --guest testpmd"));
        }
        let with_kvm = Machine {
            kernel: Kernel::open(kernel)?,
            is_emulated: false,
            has_vhost_net: opens("/dev/vhost-net"),
            guest_offloads: guest_offloads()?,
            counts_instructions: false,
        };
        let known = remembered(&with_kvm.kernel).filter(|_| accel == Accel::Auto);
        let has_kvm = accel != Accel::Tcg
            && opens("/dev/kvm")
            && known.map_or_else(
                || with_kvm.probe(if accel == Accel::Kvm { LONGEST_PROBE } else { PROBE_FOR }),
                Ok,
            )?;
        if accel == Accel::Kvm && !has_kvm {
            return Err(Error::unsupported("KVM does not boot a kernel on this host")
                .help("turn virtualisation on in the BIOS, or nesting in the hypervisor; or use --accel auto"));
        }
        Ok(Machine { is_emulated: !has_kvm, ..with_kvm })
    }

    /// Tests KVM by booting the kernel, as /dev/kvm may open and still not work. The kernel has no
    /// root file system, so it has booted if it gets as far as failing to mount one.
    fn probe(&self, limit: Duration) -> Result<bool> {
        let mut qemu = self.booting("-m 256", "").spawn(None)?;
        let has_stopped = || {
            Ok((qemu.child.ended()?.is_some() || qemu.log().contains("KVM internal error"))
                .then_some(()))
        };
        interrupt::retry(limit, has_stopped)?;
        let works = qemu.log().contains("Unable to mount root");
        let (path, key) = memory(&self.kernel);
        // If the result cannot be cached, the probe just runs again next time.
        let _ = fs::create_dir_all(cache::own())
            .and_then(|()| fs::write(path, format!("{key}{works}\n")));
        Ok(works)
    }

    /// QEMU with no device but a console. It ends when its kernel panics.
    pub fn booting(&self, arguments: &str, kernel_arguments: &str) -> Invocation {
        let (accel, cpu) = match self {
            Machine { counts_instructions: true, .. } => {
                ("tcg -icount shift=0,sleep=off", THIS.counted)
            }
            Machine { is_emulated: true, .. } => ("tcg,thread=multi", THIS.emulated),
            _ => ("kvm", "-cpu host"),
        };
        let (line, machine) =
            (format!("console={} panic=-1 {kernel_arguments}", THIS.console), THIS.machine);
        QEMU.with(format!(
            "-nodefaults -no-user-config -nic none -display none -no-reboot -serial stdio {machine} -accel {accel} {cpu} {arguments}"
        ))
        .words(["-kernel", &self.kernel.image, "-append", line.trim_end()])
    }

    /// The facts to record with the results. vhost-net is reported only if the lab `has_taps`.
    pub fn observe(&self, has_taps: bool) -> Observed {
        let facts = [
            ("accelerator".into(), if self.is_emulated { "tcg" } else { "kvm" }.into()),
            ("guest_kernel".into(), self.kernel.release.as_str().into()),
        ];
        facts
            .into_iter()
            .chain(has_taps.then(|| ("vhost_net".into(), self.has_vhost_net.into())))
            .collect()
    }
}
