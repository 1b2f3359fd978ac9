//! The memory that a datapath holds.

use std::collections::BTreeMap;

use hopbench_host::sysfs::{entries, read_value};

use super::number_after;

pub fn has_hugepages(processes: &[i32]) -> bool {
    let hugepages =
        |&pid: &i32| procfs::process::Process::new(pid).ok()?.status().ok()?.hugetlbpages;
    processes.iter().filter_map(hugepages).any(|kibibytes| kibibytes > 0)
}

/// The resident memory and hugepages of `processes`, and the BPF maps and programs that they or
/// this process hold. The kernel's other structures, such as a bridge's, cannot be told apart.
pub fn memory_bytes(processes: &[i32]) -> u64 {
    let mut kibibytes = 0;
    // One may have ended since it was listed.
    for status in processes.iter().flat_map(|&pid| procfs::process::Process::new(pid)?.status()) {
        // RSS leaves hugepages out.
        kibibytes += status.vmrss.unwrap_or(0) + status.hugetlbpages.unwrap_or(0);
    }

    let mut bpf_objects = BTreeMap::new();
    for pid in processes.iter().copied().chain([std::process::id() as i32]) {
        let files = entries(format!("/proc/{pid}/fdinfo"));
        for info in files.iter().filter_map(|(_, path)| read_value(path)) {
            if let Ok(bytes) = number_after(&info, "memlock:") {
                let id = |label| number_after(&info, label).ok();
                bpf_objects.insert((id("map_id:"), id("prog_id:")), bytes);
            }
        }
    }
    kibibytes * 1024 + bpf_objects.values().sum::<u64>()
}
