//! The names of the functions at addresses, in the kernel and in processes.

use std::collections::HashMap;

use blazesym::MaybeDefault;
use blazesym::symbolize::source::{Kernel, Process, Source};
use blazesym::symbolize::{Input, Symbolizer};
use procfs::process::{MMPermissions, MMapPath, MemoryMaps};

pub struct Symbols {
    symbolizer: Symbolizer,
    maps: HashMap<u32, Option<MemoryMaps>>,
}

/// Without what differs from one build to the next: the compiler's suffix, and a BPF program's tag.
fn plain(name: &str) -> String {
    match name.strip_prefix("bpf_prog_").and_then(|rest| rest.split_at_checked(16)) {
        Some((tag, name)) if u64::from_str_radix(tag, 16).is_ok() => {
            format!("bpf:{}", name.strip_prefix('_').unwrap_or("program"))
        }
        _ if name.contains("::") => name.into(),
        _ => name.split('.').next().unwrap_or(name).into(),
    }
}

impl Symbols {
    pub fn new() -> Symbols {
        let symbolizer =
            Symbolizer::builder().enable_code_info(false).enable_auto_reload(false).build();
        Symbols { symbolizer, maps: HashMap::new() }
    }

    fn name(&self, source: &Source, address: u64) -> Option<String> {
        let found = self.symbolizer.symbolize_single(source, Input::AbsAddr(address)).ok()?;
        Some(plain(&found.as_sym()?.name))
    }

    pub fn of_kernel(&self, address: u64) -> String {
        let source = Source::Kernel(Kernel { vmlinux: MaybeDefault::None, ..Kernel::default() });
        self.name(&source, address).unwrap_or("[kernel]".into())
    }

    /// A function with no name is called by its file, in brackets. `None` if no code is at the address.
    pub fn of_process(&mut self, pid: u32, address: u64) -> Option<String> {
        let maps = self
            .maps
            .entry(pid)
            .or_insert_with(|| procfs::process::Process::new(pid as i32).ok()?.maps().ok());
        let map = maps.as_ref()?.iter().find(|map| {
            map.perms.contains(MMPermissions::EXECUTE)
                && (map.address.0..map.address.1).contains(&address)
        })?;
        let file = match &map.pathname {
            MMapPath::Path(path) => path.file_name()?.to_string_lossy().into_owned(),
            MMapPath::Vdso => "vdso".into(),
            _ => "unknown".into(),
        };
        let source = Source::Process(Process { perf_map: false, ..Process::new(pid.into()) });
        Some(self.name(&source, address).unwrap_or(format!("[{file}]")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_the_same_in_every_build() {
        let names = [
            "bpf_prog_0123456789abcdef_work",
            "bpf_prog_run_generic_xdp_or_so",
            "veth_xdp_rcv.constprop.0",
        ];
        assert_eq!(
            names.map(plain),
            ["bpf:work", "bpf_prog_run_generic_xdp_or_so", "veth_xdp_rcv"]
        );
    }
}
