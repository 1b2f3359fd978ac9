//! Loads a user's BPF object with libbpf, so that whatever `bpftool` loads, loads here.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::sync::Mutex;

use ::object::{Object as _, ObjectSection, ObjectSymbol};
use hopbench_model::error::{Error, Result};
use hopbench_model::modes::XdpMode;
use libbpf_rs::{
    MapCore, MapFlags, MapType, Object, ObjectBuilder, OpenObject, OpenProgram, PrintLevel,
    Program, ProgramType, TC_INGRESS, TcHook, libbpf_sys,
};

use crate::OpenError;
use crate::interface::interface_index;

/// Where an object's maps are pinned, by their names. Each lab has its own.
pub const MAPS: &str = "/sys/fs/bpf";
/// bpf/tc.bpf.c.
pub const TC_OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/tc.o"));

/// Where a program runs.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub enum Hook {
    Xdp(XdpMode),
    TcIngress,
    /// Where the peer of a netkit device sends.
    NetkitPeer,
}

impl Hook {
    fn kind(self) -> ProgramType {
        match self {
            Hook::Xdp(_) => ProgramType::Xdp,
            Hook::TcIngress | Hook::NetkitPeer => ProgramType::SchedCls,
        }
    }

    /// Programs for a devmap or a cpumap are XDP programs too.
    fn takes(self, program: &OpenProgram) -> bool {
        program.prog_type() == self.kind() && !program.section().to_string_lossy().ends_with("map")
    }
}

/// libbpf's warnings. They have the cause of a failure, of which it returns only an errno.
static WARNINGS: Mutex<String> = Mutex::new(String::new());

fn failure(action: &str) -> impl Fn(libbpf_rs::Error) -> Error {
    /// The verifier gives its reason at the end of its log.
    const LINES: usize = 12;
    move |error| {
        let warnings = std::mem::take(&mut *WARNINGS.lock().expect("nothing panics with it"));
        let lines: Vec<&str> = warnings.lines().collect();
        let last = lines[lines.len().saturating_sub(LINES)..].iter();
        let cause = format!("{error:#}");
        // libbpf has errnos of its own, which the C library cannot name.
        let cause = cause.split(": Unknown error").next().unwrap_or_default();
        Error::failed(
            last.fold(format!("cannot {action}: {cause}"), |all, line| all + "\n  " + line),
        )
    }
}

fn open(bytes: &[u8]) -> Result<OpenObject> {
    let keep = |_, text: String| WARNINGS.lock().expect("nothing panics with it").push_str(&text);
    libbpf_rs::set_print(Some((PrintLevel::Warn, keep)));
    let opened =
        ObjectBuilder::default().name("object").and_then(|builder| builder.open_memory(bytes));
    opened.map_err(failure("read it as a BPF object"))
}

/// The sorted names of an object's programs that can be attached there.
pub fn programs_for(hook: Hook, bytes: &[u8]) -> Result<Vec<String>> {
    let object = open(bytes)?;
    let programs = object.progs().filter(|program| hook.takes(program));
    let mut names: Vec<String> =
        programs.map(|program| program.name().to_string_lossy().into()).collect();
    names.sort();
    Ok(names)
}

/// Sets a global of four bytes, if the object has it.
fn set_global(object: &mut OpenObject, bytes: &[u8], name: &str, value: u32) -> Option<()> {
    let file = ::object::File::parse(bytes).ok()?;
    let symbol = file.symbol_by_name(name).filter(|symbol| symbol.size() == 4)?;
    let section = file.section_by_index(symbol.section_index()?).ok()?;
    let section = section.name().ok()?;
    let mut map = object.maps_mut().find(|map| map.name().to_string_lossy().ends_with(section))?;
    *map.initial_value_mut()?.get_mut(symbol.address() as usize..)?.first_chunk_mut()? =
        value.to_ne_bytes();
    Some(())
}

/// libbpf-rs has no call for XDP's modes, or for netkit.
fn link(
    program: &Program,
    device: u32,
    place: libbpf_sys::bpf_attach_type,
    flags: u32,
) -> io::Result<OwnedFd> {
    let options = libbpf_sys::bpf_link_create_opts {
        sz: size_of::<libbpf_sys::bpf_link_create_opts>() as _,
        flags,
        ..Default::default()
    };
    // SAFETY: the options are valid for the call, and have their size.
    match unsafe {
        libbpf_sys::bpf_link_create(program.as_fd().as_raw_fd(), device as i32, place, &options)
    } {
        // SAFETY: the descriptor is new, and nothing else owns it.
        link @ 0.. => Ok(unsafe { OwnedFd::from_raw_fd(link) }),
        errno => Err(io::Error::from_raw_os_error(-errno)),
    }
}

/// A program that is attached. An XDP program is detached when this is dropped, and a tc program goes with its device.
pub struct Attached {
    _links: Vec<OwnedFd>,
    _object: Object,
}

impl Attached {
    /// Attaches the program to `devices`. It learns the `ports` from the constants `port0_ifindex` and `port1_ifindex`,
    /// or from a devmap named `ports`, whichever the object has.
    pub fn new(
        bytes: &[u8],
        name: &str,
        ports: &[String],
        (hook, devices): (Hook, &[String]),
    ) -> Result<Attached> {
        let indices: Vec<u32> =
            ports.iter().map(|port| interface_index(port)).collect::<Result<_, _>>()?;
        // A port that is used both ways is both.
        let slots = || (0u32..).zip(indices.iter().copied().cycle().take(indices.len().max(2)));
        let mut object = open(bytes)?;
        slots().for_each(|(nth, port)| {
            _ = set_global(&mut object, bytes, &format!("port{nth}_ifindex"), port)
        });
        // Other programs may need what this kernel lacks, and cannot be its tail calls.
        let is_for_frames = |kind| matches!(kind, ProgramType::Xdp | ProgramType::SchedCls);
        for mut program in object.progs_mut().filter(|program| !is_for_frames(program.prog_type()))
        {
            program.set_autoload(false);
        }
        let mut object = object.load().map_err(failure("load the BPF object"))?;

        for mut map in object.maps_mut() {
            if map.name() == "ports"
                && matches!(map.map_type(), MapType::Devmap | MapType::DevmapHash)
            {
                for (nth, port) in slots().take(map.max_entries() as usize) {
                    let value = &[port.to_ne_bytes(), [0; 4]].concat()[..map.value_size() as usize];
                    map.update(&nth.to_ne_bytes(), value, MapFlags::ANY)
                        .map_err(failure("put a port in the map `ports`"))?;
                }
            }
            // As with bpftool, a dot becomes an underscore, since the file system keeps dots for itself.
            let path = Path::new(MAPS).join(map.name().to_string_lossy().replace('.', "_"));
            if !path.exists() {
                map.pin(&path).map_err(failure("pin a map"))?;
            }
        }

        let program = object.progs().find(|program| program.name() == name);
        let program =
            program.ok_or_else(|| Error::failed(format!("the object has no program {name}")))?;
        let mut links = Vec::new();
        for device in devices {
            let index = interface_index(device)?;
            links.push(match hook {
                Hook::Xdp(XdpMode::Native) => {
                    link(&program, index, libbpf_sys::BPF_XDP, libbpf_sys::XDP_FLAGS_DRV_MODE)
                        .map_err(|error| OpenError::NoNativeXdp(device.clone(), error))?
                }
                Hook::Xdp(XdpMode::Generic) => {
                    link(&program, index, libbpf_sys::BPF_XDP, libbpf_sys::XDP_FLAGS_SKB_MODE)
                        .map_err(OpenError::system("attach the XDP program"))?
                }
                Hook::NetkitPeer => link(&program, index, libbpf_sys::BPF_NETKIT_PEER, 0)
                    .map_err(OpenError::system("attach to netkit"))?,
                Hook::TcIngress => {
                    let hook = TcHook::new(program.as_fd())
                        .ifindex(index as i32)
                        .attach_point(TC_INGRESS)
                        .create();
                    hook.and_then(|mut hook| hook.attach())
                        .map_err(failure("attach the tc program"))?;
                    continue;
                }
            });
        }
        Ok(Attached { _links: links, _object: object })
    }
}
