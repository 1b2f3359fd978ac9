//! What the kernel knows of BPF programs that are loaded.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use aya::maps::MapInfo;
use aya::programs::{ProgramInfo, loaded_programs};
use aya::sys::{Stats, enable_stats};
use hopbench_model::results::BpfProgram;

use crate::OpenError;

/// While it lives, the kernel times every BPF program's runs, which slows them.
pub struct ProgramTimer {
    before: Vec<ProgramInfo>,
    _timing: OwnedFd,
}

fn find(ids: &[u32]) -> Vec<ProgramInfo> {
    loaded_programs().flatten().filter(|program| ids.contains(&program.id())).collect()
}

fn map(id: u32) -> Option<(String, u64)> {
    let map = MapInfo::from_id(id).ok()?;
    let file = map.fd().ok()?;
    let said =
        std::fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_fd().as_raw_fd())).ok()?;
    let bytes = said.lines().find_map(|line| line.strip_prefix("memlock:"))?.trim().parse().ok()?;
    Some((String::from_utf8_lossy(map.name()).into(), bytes))
}

impl ProgramTimer {
    pub fn start(ids: &[u32]) -> Result<ProgramTimer, OpenError> {
        let _timing = enable_stats(Stats::RunTime).map_err(OpenError::bpf("time BPF programs"))?;
        Ok(ProgramTimer { before: find(ids), _timing })
    }

    /// Those that have run since it started.
    pub fn stop(self) -> Vec<BpfProgram> {
        let since = |then: &ProgramInfo| {
            let now = find(&[then.id()]).pop()?;
            Some(BpfProgram {
                name: String::from_utf8_lossy(now.name()).into(),
                runs: now.run_count() - then.run_count(),
                run_ns: (now.run_time() - then.run_time()).as_nanos() as u64,
                verified_instructions: now.verified_instruction_count(),
                translated_bytes: now.size_translated(),
                jited_bytes: now.size_jitted(),
                maps: now.map_ids().ok()??.into_iter().filter_map(map).collect(),
            })
        };
        self.before.iter().filter_map(since).filter(|program| program.runs > 0).collect()
    }
}
