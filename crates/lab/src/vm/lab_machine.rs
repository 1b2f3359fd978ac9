//! A virtual machine that holds labs, as the host sees it. It has the host's files, read-only, and no network.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use hopbench_host::child::Process;
use hopbench_host::interrupt;
use hopbench_host::machine::{Machine, QEMU};
use hopbench_model::cpus::Cpus;
use hopbench_model::error::{Context, Error, Result};
use hopbench_model::plan::NicModel;
use hopbench_model::plan::lab_vm::{BARE_NICS, DATAPATH_NICS, EMULATED_MBPS, TESTER_NICS};
use rustix::fs::{MemfdFlags, memfd_create};

use super::first_steps::SHARE;
use super::initramfs;
use super::lab_init::{COMMAND, EmulatedNic, Said, Task};

/// What its labs may take, and all that it has.
pub const MEGABYTES_FOR_LABS: u64 = 1500;
const MEGABYTES: u64 = 3072;
/// How long it may take to boot, and how long it may be silent after that.
const BOOT: Duration = Duration::from_secs(90);
const SILENCE: Duration = Duration::from_secs(40);
/// An igb also takes the 16th and 17th slots after its own, for its virtual functions.
const FIRST_SLOT: usize = 4;

/// What a machine is to do.
pub struct Order {
    pub command: Vec<String>,
    /// Without an input, the command's errors are among its lines.
    pub input: Option<String>,
    /// The host's CPUs that it runs on. It has as many itself.
    pub cpus: Cpus,
    /// The tester's and the datapath's.
    pub nics: Option<[NicModel; 2]>,
}

pub enum Heard {
    Line(String),
    /// The command's status.
    Ended(i32),
}

/// Dropping it ends the machine.
pub struct LabMachine {
    qemu: Process,
    port: BufReader<File>,
    /// The start of a line whose end has not come yet.
    line: Vec<u8>,
    _initramfs: File,
    last_heard: Instant,
    /// The kernel's, once it has booted.
    pub release: Option<String>,
}

/// A file that cannot be left behind, and a path by which QEMU opens it.
fn in_memory() -> Result<(File, String)> {
    let file = memfd_create("machine", MemfdFlags::CLOEXEC).cannot("make a file in memory")?;
    let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
    Ok((file.into(), path))
}

/// The NICs, each with QEMU's arguments. A hub of two ports is a cable, and has no way out.
fn cabled([tester, datapath]: [NicModel; 2]) -> Vec<(EmulatedNic, String)> {
    let cables = (0..2).map(|nth| [(TESTER_NICS[nth], tester), (DATAPATH_NICS[nth], datapath)]);
    let ends = cables.chain([BARE_NICS.map(|name| (name, tester))]).flatten().enumerate();
    let nic = |(nth, (name, model)): (usize, (&str, NicModel))| {
        let device = match model {
            // Zero-copy needs the DMA API, which the driver uses only for a device that asks for it.
            NicModel::VirtioNet => format!(
                "virtio-net-pci,disable-legacy=on,iommu_platform=on,speed={EMULATED_MBPS},duplex=full"
            ),
            NicModel::E1000e | NicModel::Igb => model.to_string(),
        };
        let (slot, hub) = (FIRST_SLOT + 2 * nth, nth / 2);
        let arguments = format!(
            " -netdev hubport,id={name},hubid={hub} -device {device},netdev={name},addr={slot:x},romfile="
        );
        (EmulatedNic { name: name.into(), model, slot }, arguments)
    };
    ends.map(nic).collect()
}

/// This process's, as root would have it in the machine.
fn environment() -> BTreeMap<String, String> {
    let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        name.into_string().ok().zip(value.into_string().ok())
    };
    let mut all: BTreeMap<_, _> = std::env::vars_os().filter_map(text).collect();
    // These name folders that the machine cannot write.
    all.retain(|name, _| !["TMPDIR", "XDG_RUNTIME_DIR"].contains(&&**name));
    all.entry("PATH".into()).or_insert("/usr/bin:/bin".into()).push_str(":/usr/sbin:/sbin");
    all
}

pub fn qemu_version() -> Result<String> {
    Ok(QEMU.with("--version").run()?.split_whitespace().nth(3).unwrap_or_default().into())
}

impl LabMachine {
    pub fn boot(
        machine: &Machine,
        Order { command, input, cpus, nics }: Order,
    ) -> Result<LabMachine> {
        if nics.is_some_and(|models| models.contains(&NicModel::Igb))
            && !QEMU.with("-device help").run()?.contains("\"igb\"")
        {
            return Err(Error::unsupported("this QEMU does not emulate igb")
                .help("that came with QEMU 8.0"));
        }
        let (nics, devices): (_, String) = nics.into_iter().flat_map(cabled).unzip();
        let folder = std::env::current_dir().cannot("find the current folder")?;
        let modules = machine.kernel.root.clone();
        let task = Task { command, input, folder, environment: environment(), modules, nics };
        let [(initramfs, initramfs_path), (port, port_path)] = [in_memory()?, in_memory()?];
        let wanted = "virtio_pci virtio_console 9pnet_virtio 9p overlay";
        initramfs::write(&initramfs_path, &machine.kernel, wanted, &task)?;

        let (count, own_arguments) = match machine {
            // The clock's rate is given, as any error in measuring it would be in every count.
            // A burst fits in one of these slabs. In small ones, its way through the allocator depends on the past.
            Machine { counts_instructions: true, .. } => (
                1,
                "mitigations=off tsc_early_khz=1000000 tsc=reliable nowatchdog slub_min_order=6 slub_max_order=6",
            ),
            // What an emulated CPU is said to be vulnerable to tells nothing of any real one.
            Machine { is_emulated: true, .. } => (cpus.all().len(), "mitigations=off"),
            _ => (cpus.all().len(), ""),
        };
        let arguments = format!(
            "-smp {count} -m {MEGABYTES} -initrd {initramfs_path} {SHARE} -device virtio-serial-pci \
             -chardev file,id=host,path={port_path} -device virtserialport,chardev=host{devices}"
        );
        let line = format!(
            "quiet oops=panic cryptomgr.notests bonding.max_bonds=0 {own_arguments} -- {COMMAND}"
        );
        let qemu =
            machine.booting(&arguments, &line).spawn((!machine.is_emulated).then_some(&cpus))?;
        let (port, line, last_heard) = (BufReader::new(port), Vec::new(), Instant::now());
        Ok(LabMachine { qemu, port, line, _initramfs: initramfs, last_heard, release: None })
    }

    /// What the command does next. It fails if that takes longer than `patience`, or the kernel dies.
    pub fn next(&mut self, patience: Duration) -> Result<Heard> {
        let deadline = Instant::now() + patience;
        loop {
            let has_ended = self.qemu.child.ended()?.is_some();
            self.port.read_until(b'\n', &mut self.line).cannot("listen to the machine")?;
            if self.line.ends_with(b"\n") {
                self.last_heard = Instant::now();
                let said = serde_json::from_slice(&std::mem::take(&mut self.line));
                match said.cannot("understand the machine")? {
                    Said::Booted(release) => self.release = Some(release),
                    Said::Alive => {}
                    Said::Line(line) => return Ok(Heard::Line(line)),
                    Said::Ended(status) => return Ok(Heard::Ended(status)),
                }
            } else {
                self.qemu.read_logs();
                let (has_booted, silent) = (self.release.is_some(), self.last_heard.elapsed());
                match () {
                    _ if !has_booted && (has_ended || silent > BOOT) => {
                        return Err(self.failure("did not boot"));
                    }
                    _ if has_ended => return Err(self.failure("died")),
                    _ if has_booted && silent > SILENCE => return Err(self.failure("hung")),
                    _ => interrupt::sleep(Duration::from_millis(20))?,
                }
            }
            if Instant::now() > deadline {
                return Err(self.failure("ran out of time"));
            }
        }
    }

    /// "The machine `what`", with the end of its console. A panic's cause is shown in place of its call trace.
    pub fn failure(&mut self, what: &str) -> Error {
        const LINES: usize = 12;
        let console = self.qemu.log();
        let lines: Vec<&str> =
            console.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
        let is_cause =
            |line: &&str| ["Kernel panic", "BUG:", "Oops:"].iter().any(|mark| line.contains(mark));
        let end = lines
            .iter()
            .position(is_cause)
            .map_or(lines.len(), |nth| lines.len().min(nth + LINES / 2));
        let shown = match lines[end.saturating_sub(LINES)..end].join("\n") {
            text if text.is_empty() => "; its console is empty".into(),
            text => format!("; the end of its console:\n{text}"),
        };
        Error::failed(format!("the virtual machine {what}{shown}"))
    }

    pub fn console(&mut self) -> String {
        self.qemu.log()
    }
}
