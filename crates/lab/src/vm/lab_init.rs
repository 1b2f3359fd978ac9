//! The first process of a machine that holds labs. It runs one command among the host's files, and tells the host
//! what that prints.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use hopbench_host::interrupt;
use hopbench_host::process::{IP, Program, TIME_OUT, quoted};
use hopbench_host::sysfs::entries;
use hopbench_model::error::{Context, Error, Result};
use hopbench_model::plan::NicModel;
use rustix::mount::{MountFlags, mount};
use rustix::process::{WaitOptions, wait};
use serde::{Deserialize, Serialize};

use super::first_steps::{self, fresh, set};

/// The hidden command that runs [`run`].
pub const COMMAND: &str = "internal-machine";
const HEARTBEAT: Duration = Duration::from_millis(250);
const MODPROBE: Program = Program { name: "modprobe", package: "kmod" };

#[derive(Serialize, Deserialize)]
pub(super) struct EmulatedNic {
    pub name: String,
    pub model: NicModel,
    pub slot: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Task {
    pub command: Vec<String>,
    /// Its standard input. With none, its standard error is told too, and otherwise it goes to the console.
    pub input: Option<String>,
    pub folder: PathBuf,
    pub environment: BTreeMap<String, String>,
    /// The host's folder that has the kernel's lib/modules.
    pub modules: Option<PathBuf>,
    pub nics: Vec<EmulatedNic>,
}

/// Each is one line on the machine's port.
#[derive(Serialize, Deserialize)]
pub(super) enum Said {
    /// With the kernel's release.
    Booted(String),
    Alive,
    Line(String),
    Ended(i32),
}

/// Gives the machine a /tmp that it may write. The host's files there stay in view.
fn overlay_tmp() -> Result<()> {
    let [upper, work] = ["upper", "work"].map(|name| format!("/host/run/tmp-{name}"));
    let options = CString::new(format!("lowerdir=/host/tmp,upperdir={upper},workdir={work}"));
    [&upper, &work]
        .into_iter()
        .try_for_each(fs::create_dir)
        .and_then(|()| fs::set_permissions(&upper, Permissions::from_mode(0o1777)))
        .and_then(|()| {
            Ok(mount("overlay", "/host/tmp", "overlay", MountFlags::empty(), &*options?)?)
        })
        .cannot("mount /tmp")
        .map_err(|error| error.help("the kernel needs OVERLAY_FS"))
}

/// Has the kernel, and anything that calls modprobe, load modules from that root and not from the host's own.
fn use_modules(task: &mut Task) -> Result<()> {
    const LOADER: &str = "/run/modprobe";
    symlink(task.modules.clone().unwrap_or("/run".into()), "/run/kernel")
        .cannot("link the modules")?;
    let options = "--config /dev/null --dirname /run/kernel";
    let modprobe = which::which("kmod").cannot("find kmod")?;
    let script = format!(
        "#!/bin/bash\nexec -a modprobe {} {options} \"$@\"\n",
        quoted(&modprobe.to_string_lossy())
    );
    set(LOADER, script)?;
    fs::set_permissions(LOADER, Permissions::from_mode(0o755)).cannot(format!("write {LOADER}"))?;
    task.environment.insert("MODPROBE_OPTIONS".into(), options.into());
    // A kernel that cannot load modules has no such file.
    let _ = set("/proc/sys/kernel/modprobe", LOADER);
    Ok(())
}

fn load(module: &str) -> Result<()> {
    MODPROBE.with(module).at(Some("/run/modprobe".into())).run().map(drop)
}

fn name_nic(EmulatedNic { name, model, slot }: &EmulatedNic) -> Result<()> {
    let device = PathBuf::from(format!("/sys/bus/pci/devices/0000:00:{slot:02x}.0"));
    let interface = || {
        let virtio = entries(&device).into_iter().find(|(name, _)| name.starts_with("virtio"));
        entries(virtio.map_or(device.clone(), |(_, path)| path).join("net")).pop()
    };
    let found = interface().or_else(|| load(model.driver()).ok().and_then(|()| interface()));
    let (old, _) = found
        .ok_or_else(|| Error::failed(format!("the kernel has no driver {}", model.driver())))?;
    IP.with(format!("link set {old} name {name}")).run().map(drop)
}

fn open_port() -> Result<File> {
    let open = || {
        let (name, _) = entries("/sys/class/virtio-ports").pop()?;
        File::options().write(true).open(format!("/dev/{name}")).ok()
    };
    interrupt::retry(TIME_OUT, || Ok(open()))?.ok_or_else(|| {
        Error::failed("the machine has no port to the host").help("the kernel needs VIRTIO_CONSOLE")
    })
}

fn start(task: &Task, output: io::PipeWriter) -> io::Result<u32> {
    let mut command = Command::new(&task.command[0]);
    command.args(&task.command[1..]).env_clear().envs(&task.environment).current_dir(&task.folder);
    fs::write("/run/input", task.input.as_deref().unwrap_or_default())?;
    if task.input.is_none() {
        command.stderr(output.try_clone()?);
    }
    Ok(command.stdin(File::open("/run/input")?).stdout(output).spawn()?.id())
}

/// Reaps every orphan until `child` has ended, and then ends the rest. Gives its status, as a shell would.
fn reap_until(child: u32) -> Result<i32> {
    loop {
        let ended = wait(WaitOptions::empty()).cannot("wait for the command")?;
        if let Some((_, status)) = ended.filter(|(pid, _)| pid.as_raw_pid() as u32 == child) {
            // SAFETY: it takes no pointer. This is the machine's first process, so all others are the command's.
            unsafe { libc::kill(-1, libc::SIGKILL) };
            return Ok(status
                .exit_status()
                .unwrap_or(128 + status.terminating_signal().unwrap_or(0)));
        }
    }
}

/// If it returns, the kernel panics and QEMU exits.
pub fn run() -> Result<()> {
    let mut task: Task = first_steps::take()?;
    first_steps::mount_the_host()?;
    overlay_tmp()?;
    first_steps::enter_the_host()?;
    fresh("tmpfs", "/dev/shm")?;
    for (link, target) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        symlink(format!("/proc/self/fd{target}"), format!("/dev/{link}")).cannot("fill /dev")?;
    }
    // SAFETY: there is no other thread yet.
    unsafe { std::env::set_var("PATH", &task.environment["PATH"]) };
    use_modules(&mut task)?;
    // Nothing asks for it while it has no node in /dev. A lab that needs it says so.
    let _ = load("tun");
    IP.with("link set lo up").run()?;
    task.nics.iter().try_for_each(name_nic)?;

    let port = Mutex::new(open_port()?);
    let say = |said: Said| {
        let line = format!("{}\n", serde_json::json!(said));
        // The host ends a machine that has fallen silent.
        let _ = port.lock().expect("no writer has panicked").write_all(line.as_bytes());
    };
    say(Said::Booted(rustix::system::uname().release().to_string_lossy().into()));
    let (reader, writer) = io::pipe().cannot("make a pipe")?;
    let child = start(&task, writer).cannot(format!(
        "start {} in {}",
        task.command[0],
        task.folder.display()
    ))?;
    std::thread::scope(|scope| {
        let telling = scope.spawn(|| {
            let lines = BufReader::new(reader).split(b'\n').map_while(Result::ok);
            lines.for_each(|line| say(Said::Line(String::from_utf8_lossy(&line).into())));
        });
        scope.spawn(|| {
            let status = reap_until(child).unwrap_or(1);
            let _ = telling.join();
            say(Said::Ended(status));
        });
        // The host ends the machine once it has heard the status.
        loop {
            std::thread::sleep(HEARTBEAT);
            say(Said::Alive);
        }
    })
}
