//! Reads and checks the files that settings name.

use std::path::{Path, PathBuf};

use hopbench_host::kernels::{self, Kernel};
use hopbench_host::releases;
use hopbench_host::terminal::tell;
use hopbench_measure::tool::{read_recording, read_script};
use hopbench_model::error::Error;
use hopbench_model::files::{read_bytes, read_text};
use hopbench_model::modes::XdpMode;
use hopbench_model::plan::{BpfObject, FileReaders, RulesFile, ScriptFile};
use hopbench_port::object::{Hook, programs_for};
use hopbench_traffic::{Recording, Replay};

/// Stands before the path of a file that only the datapath's host has.
pub const ON_DUT: &str = "dut:";

pub const READERS: FileReaders = FileReaders {
    flows,
    xdp_object: |text| object(text, Hook::Xdp(XdpMode::Native), "xdp"),
    tc_object: |text| object(text, Hook::TcIngress, "tc"),
    capture,
    script,
    kernel,
    lab_kernel: kernels::locate,
    program,
    release,
};

fn flows(path: &str) -> Result<RulesFile, String> {
    let path = std::path::absolute(path).map_err(|error| error.to_string())?;
    let text = read_text(&path, 40_000_000).map_err(|error| error.message)?;
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    hopbench_lab::datapath::check_flows(path.display().to_string(), &text)
        .map_err(|error| error.message)
}

/// A run reads its files again to see that they have not changed, so a pipe will not do.
fn lasting(path: &str) -> Result<PathBuf, String> {
    let path = std::path::absolute(path).map_err(|error| error.to_string())?;
    match path.metadata() {
        Ok(file) if !file.is_file() => Err("it must be a file, which can be read again".into()),
        _ => Ok(path),
    }
}

fn with_help(error: Error) -> String {
    [error.message].into_iter().chain(error.help).collect::<Vec<_>>().join("; ")
}

fn capture(path: &str) -> Result<Replay, String> {
    let path = lasting(path)?;
    let (recording, packets) =
        read_recording(&path, 100_000_000, Recording::LONGEST, None).map_err(with_help)?;
    if recording.count() < packets.packets {
        tell(format!("warning: {}: {packets}. Those are not sent", path.display()));
    }
    Ok(Replay::new(path.display().to_string(), recording))
}

fn script(path: &str) -> Result<ScriptFile, String> {
    let path = lasting(path)?;
    let script = read_script(&path, 0).map_err(with_help)?;
    script.notes.iter().for_each(|note| tell(format!("note: {}, {note}", path.display())));
    if !script.only_sets_frames() {
        tell(format!(
            "note: of {}, only the frames are used. Each test has its own rate, count and duration",
            path.display()
        ));
    }
    Ok(ScriptFile { path: path.display().to_string(), script: script.into() })
}

fn object(text: &str, hook: Hook, section: &str) -> Result<BpfObject, String> {
    let (path, asked) = match text.rsplit_once(':') {
        Some((path, program)) if !Path::new(text).exists() => (path, Some(program)),
        _ => (text, None),
    };
    let path = std::path::absolute(path).map_err(|error| error.to_string())?;
    let bytes = read_bytes(&path, 100_000_000).map_err(|error| error.message)?;
    let programs = programs_for(hook, &bytes).map_err(|error| {
        format!("{}. Compile it with clang -O2 -g -target bpf -c", error.message)
    })?;
    let program = match (asked, &programs[..]) {
        (_, []) => return Err(format!("it has no program in a section named {section}")),
        (None, [only]) => only.as_str(),
        (Some(asked), _) if programs.iter().any(|name| name == asked) => asked,
        _ => return Err(format!("write FILE:PROGRAM, with one of: {}", programs.join(", "))),
    };
    Ok(BpfObject { path: path.display().to_string(), program: program.into(), bytes: bytes.into() })
}

fn kernel(text: &str) -> Result<String, String> {
    match text.strip_prefix(ON_DUT) {
        Some(path) => Ok(path.into()),
        None => Kernel::at(text.as_ref()).map(|kernel| kernel.image),
    }
}

fn release(text: &str) -> Result<String, String> {
    text.strip_prefix(ON_DUT).map_or_else(|| releases::locate(text), |path| Ok(path.into()))
}

fn program(text: &str) -> Result<String, String> {
    if let Some(path) = text.strip_prefix(ON_DUT) {
        return Ok(path.into());
    }
    let path = which::which(text).ok().and_then(|path| std::path::absolute(path).ok());
    path.as_deref()
        .and_then(Path::to_str)
        .map(String::from)
        .ok_or_else(|| "there is no such program".into())
}
