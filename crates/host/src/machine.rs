//! What this host has for its virtual machines: a kernel, KVM and vhost-net.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hopbench_model::error::{Error, Result};
use hopbench_model::plan::Accel;
use hopbench_model::results::Observed;
use serde::{Deserialize, Serialize};

use crate::interrupt;
use crate::process::{Invocation, Program};
use crate::sysfs::{entries, read_value};

pub const QEMU: Program = Program { name: "qemu-system-x86_64", package: "qemu-system-x86" };

/// scripts/guest-kernel unpacks a kernel here, and the result of the KVM probe is cached here.
const CACHE: &str = "/var/cache/hopbench";
/// The KVM probe's time-out. With working KVM, the probe's kernel finishes booting in a second or
/// two.
const PROBE_FOR: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Kernel {
    pub image: String,
    pub release: String,
    /// The folder that has lib/modules.
    pub root: PathBuf,
}

impl Kernel {
    /// The kernel whose image is at `path`. Its files must be laid out as in a distribution's
    /// package.
    pub fn at(path: &Path) -> Result<Kernel, String> {
        let path = path.canonicalize().map_err(|error| error.to_string())?;
        let release = path.file_name().and_then(|name| name.to_str()?.strip_prefix("vmlinuz-"));
        let found = release.zip(path.ancestors().nth(2)).filter(|(release, root)| {
            root.join(format!("lib/modules/{release}/modules.dep")).exists()
        });
        let (release, root) = found.ok_or(
            "it must be ROOT/boot/vmlinuz-RELEASE, with ROOT/lib/modules/RELEASE/modules.dep",
        )?;
        Ok(Kernel { image: path.display().to_string(), release: release.into(), root: root.into() })
    }

    fn find(named: Option<&String>) -> Result<Kernel> {
        if let Some(path) = named {
            return Kernel::at(path.as_ref())
                .map_err(|cause| Error::unsupported(format!("{path}: {cause}")));
        }
        let own = format!("/boot/vmlinuz-{}", rustix::system::uname().release().to_string_lossy());
        let unpacked = entries(format!("{CACHE}/kernel/boot")).into_iter().map(|(_, path)| path);
        let mut paths = [PathBuf::from(own)].into_iter().chain(unpacked);
        paths.find_map(|path| Kernel::at(&path).ok()).ok_or_else(|| {
            Error::unsupported("there is no kernel for a guest: this host's own is not in /boot")
                .help("name one with --guest-kernel, or run scripts/guest-kernel in hopbench's source")
        })
    }
}

/// What a lab's virtual machines run on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Machine {
    pub kernel: Kernel,
    pub is_emulated: bool,
    pub has_vhost_net: bool,
}

fn opens(device: &str) -> bool {
    fs::File::options().read(true).write(true).open(device).is_ok()
}

/// The path of the file that caches whether KVM works, and the key that ties the result to this
/// host, its kernel and the guest's kernel.
fn memory(kernel: &Kernel) -> (String, String) {
    let host = rustix::system::uname();
    (
        format!("{CACHE}/kvm"),
        format!("{:?} {:?} {}: ", host.nodename(), host.release(), kernel.release),
    )
}

fn remembered(kernel: &Kernel) -> Option<bool> {
    let (path, key) = memory(kernel);
    read_value(path)?.strip_prefix(&key)?.parse().ok()
}

impl Machine {
    /// Predicts what `find` would return, without starting QEMU.
    pub fn expected(kernel: Option<&String>, accel: Accel) -> Machine {
        let kernel =
            Kernel::find(kernel).unwrap_or(Kernel { image: "KERNEL".into(), ..Kernel::default() });
        let is_emulated =
            accel == Accel::Tcg || (accel == Accel::Auto && remembered(&kernel) != Some(true));
        Machine {
            kernel,
            is_emulated,
            has_vhost_net: Path::new("/sys/class/misc/vhost-net").exists(),
        }
    }

    pub fn find(kernel: Option<&String>, accel: Accel) -> Result<Machine> {
        if std::env::consts::ARCH != "x86_64" {
            return Err(Error::unsupported("virtual machines are for x86-64 hosts only")
                .help("use --guest testpmd"));
        }
        let with_kvm = Machine {
            kernel: Kernel::find(kernel)?,
            is_emulated: false,
            has_vhost_net: opens("/dev/vhost-net"),
        };
        let known = remembered(&with_kvm.kernel).filter(|_| accel == Accel::Auto);
        let has_kvm = accel != Accel::Tcg
            && opens("/dev/kvm")
            && known.map_or_else(|| with_kvm.probe(), Ok)?;
        if accel == Accel::Kvm && !has_kvm {
            return Err(Error::unsupported("KVM does not boot a kernel on this host")
                .help("turn virtualisation on in the BIOS, or nesting in the hypervisor; or use --accel auto"));
        }
        Ok(Machine { is_emulated: !has_kvm, ..with_kvm })
    }

    /// Tests KVM by booting the kernel, as /dev/kvm may open and still not work. The kernel has no
    /// root file system, so it has booted if it gets as far as failing to mount one.
    fn probe(&self) -> Result<bool> {
        let mut qemu = self.booting("-m 256", "").spawn(None)?;
        let has_stopped = || {
            Ok((qemu.child.ended()?.is_some() || qemu.log().contains("KVM internal error"))
                .then_some(()))
        };
        interrupt::retry(PROBE_FOR, has_stopped)?;
        let works = qemu.log().contains("Unable to mount root");
        let (path, key) = memory(&self.kernel);
        // If the result cannot be cached, the probe just runs again next time.
        let _ = fs::create_dir_all(CACHE).and_then(|()| fs::write(path, format!("{key}{works}\n")));
        Ok(works)
    }

    /// QEMU with no device but a console. It ends when its kernel panics.
    pub fn booting(&self, arguments: &str, kernel_arguments: &str) -> Invocation {
        let accel = if self.is_emulated { "tcg,thread=multi -cpu max" } else { "kvm -cpu host" };
        // With IPv6 disabled, the guest sends no frames of its own.
        let line = format!("console=ttyS0 panic=-1 ipv6.disable=1 {kernel_arguments}");
        QEMU.with(format!(
            "-nodefaults -no-user-config -nic none -display none -no-reboot -serial stdio -accel {accel} {arguments}"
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
