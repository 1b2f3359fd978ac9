//! Reads and checks the files that settings name.

use std::path::Path;

use hopbench_host::machine::Kernel;
use hopbench_model::error::Error;
use hopbench_model::files::{read_bytes, read_text};
use hopbench_model::plan::{FileReaders, RulesFile, XdpObject};

/// Stands before the path of a file that only the datapath's host has.
pub const ON_DUT: &str = "dut:";

pub const READERS: FileReaders = FileReaders { flows, xdp_object, kernel, program };

fn flows(path: &str) -> Result<RulesFile, String> {
    let path = std::path::absolute(path).map_err(|error| error.to_string())?;
    let text = read_text(&path, 10_000_000).map_err(|error| error.message)?;
    let file = RulesFile { path: path.display().to_string(), text: text.replace('\r', "").into() };
    hopbench_lab::datapath::check_flows(&file).map_err(|error| error.message)?;
    Ok(file)
}

fn xdp_object(text: &str) -> Result<XdpObject, String> {
    let (path, asked) = match text.rsplit_once(':') {
        Some((path, program)) if !Path::new(text).exists() => (path, Some(program)),
        _ => (text, None),
    };
    let path = std::path::absolute(path).map_err(|error| error.to_string())?;
    let bytes = read_bytes(&path, 100_000_000).map_err(|error| error.message)?;
    let programs = hopbench_port::xdp_programs(&bytes).map_err(|error| {
        format!("{}. Compile it with clang -O2 -g -target bpf -c", Error::from(error).message)
    })?;
    let program = match (asked, &programs[..]) {
        (_, []) => return Err("it has no program in a section named xdp".into()),
        (None, [only]) => only.as_str(),
        (Some(asked), _) if programs.iter().any(|name| name == asked) => asked,
        _ => return Err(format!("write FILE:PROGRAM, with one of: {}", programs.join(", "))),
    };
    Ok(XdpObject { path: path.display().to_string(), program: program.into(), bytes: bytes.into() })
}

fn kernel(text: &str) -> Result<String, String> {
    match text.strip_prefix(ON_DUT) {
        Some(path) => Ok(path.into()),
        None => Kernel::at(text.as_ref()).map(|kernel| kernel.image),
    }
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
