//! Starting hopbench, and looking at what it does.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use procfs::process::Stat;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_hopbench");
pub const DATAPATHS: [&str; 8] =
    ["none", "bridge", "route", "xdp", "af-xdp", "ovs-afxdp", "ovs-dpdk", "testpmd"];

pub fn allowed_cpus() -> Vec<usize> {
    let set = rustix::thread::sched_getaffinity(None).unwrap();
    (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect()
}

pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    // Under emulation, one run on four NICs takes over a minute.
    let deadline = Instant::now() + Duration::from_secs(300);
    loop {
        if let Some(outcome) = attempt() {
            return outcome;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn processes() -> Vec<Stat> {
    procfs::process::all_processes().unwrap().flatten().filter_map(|p| p.stat().ok()).collect()
}

pub fn descendants_of(pid: i32) -> Vec<Stat> {
    let all = processes();
    let (mut found, mut parents) = (Vec::new(), vec![pid]);
    while let Some(parent) = parents.pop() {
        for child in all.iter().filter(|process| process.ppid == parent) {
            parents.push(child.pid);
            found.push(child.clone());
        }
    }
    found
}

pub fn wait_until_gone(started: &[Stat]) {
    let is_left = |process: &Stat| {
        process.state != 'Z'
            && started.iter().any(|s| (s.pid, s.starttime) == (process.pid, process.starttime))
    };
    wait_for("the lab's processes to go", || (!processes().iter().any(is_left)).then_some(()));
}

pub fn signal(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

/// Runs a command that must succeed, and gives its output.
pub fn output_of(command: &str) -> String {
    let words: Vec<&str> = command.split_whitespace().collect();
    let output = Command::new(words[0]).args(&words[1..]).output().unwrap();
    assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// One of the repository's C programs, compiled. It is removed when this is dropped.
pub struct Compiled(TempDir);

impl Compiled {
    pub fn of(source: &str) -> Compiled {
        Compiled::with(source, "")
    }

    pub fn with(source: &str, flags: &str) -> Compiled {
        let compiled = Compiled(tempfile::tempdir().unwrap());
        let compiler = match source.ends_with(".bpf.c") {
            true => format!(
                "clang -g -c -target bpf -idirafter /usr/include/{}-linux-gnu",
                std::env::consts::ARCH
            ),
            false => "cc".into(),
        };
        let libraries = if source.ends_with("cpumap.c") { "-lbpf" } else { "" };
        let source = format!("{}/{source}", env!("CARGO_MANIFEST_DIR"));
        output_of(&format!(
            "{compiler} -O2 -Wall -Werror {flags} {source} -o {} {libraries}",
            compiled.path()
        ));
        compiled
    }

    pub fn path(&self) -> String {
        self.0.path().join("program").display().to_string()
    }
}

/// A folder for the PATH, to stand in for what is installed.
pub struct Programs(TempDir);

impl Programs {
    /// Only these of the real programs.
    pub fn only(names: &[&str]) -> Programs {
        let folder = tempfile::tempdir().unwrap();
        for name in names {
            symlink(which::which(name).unwrap(), folder.path().join(name)).unwrap();
        }
        Programs(folder)
    }

    /// All that a lab needs, with a script for `name`. In it `$real` is the real program.
    pub fn replacing(name: &str, script: &str) -> Programs {
        let all = "ip bridge ethtool sed sleep ovsdb-tool ovsdb-server ovs-vswitchd ovs-vsctl \
                   ovs-ofctl ovs-appctl tc kmod stdbuf";
        let programs =
            Programs::only(&all.split(' ').filter(|other| *other != name).collect::<Vec<_>>());
        let path = programs.path().join(name);
        let real = which::which(name).unwrap();
        fs::write(&path, format!("#!/bin/sh\nreal={}\n{script}\n", real.display())).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        programs
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

/// A hopbench process, in a working folder of its own.
pub struct Hopbench {
    command: Command,
    child: Child,
    pub folder: TempDir,
    streams: TempDir,
}

impl Hopbench {
    pub fn start(arguments: &str) -> Hopbench {
        Hopbench::start_with(BINARY, arguments, |_| ())
    }

    /// A run of the datapath `command`.
    pub fn start_command(script: &str, flags: &str) -> Hopbench {
        Hopbench::start_with(BINARY, &format!("run --repeat 1 {flags}"), |command| {
            command.args(["--command", script]);
        })
    }

    /// A run with a `--setup`.
    pub fn start_set_up(script: &str, flags: &str) -> Hopbench {
        Hopbench::start_with(BINARY, &format!("run --repeat 1 {flags}"), |command| {
            command.args(["--setup", script]);
        })
    }

    pub fn start_among(programs: &Programs, arguments: &str) -> Hopbench {
        Hopbench::start_with(BINARY, arguments, |command| {
            command.env("PATH", programs.path());
        })
    }

    pub fn start_with(
        binary: impl AsRef<Path>,
        arguments: &str,
        change: impl FnOnce(&mut Command),
    ) -> Hopbench {
        let (folder, streams) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let stream = |name| File::create(streams.path().join(name)).unwrap();
        let mut command = Command::new(binary.as_ref());
        command.args(arguments.split_whitespace()).current_dir(&folder);
        command.stdout(stream("output")).stderr(stream("errors"));
        change(&mut command);
        Hopbench { child: command.spawn().unwrap(), command, folder, streams }
    }

    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    pub fn output(&self) -> String {
        fs::read_to_string(self.streams.path().join("output")).unwrap()
    }

    /// What `--json` printed.
    pub fn summary(&self) -> Value {
        serde_json::from_str(&self.output()).unwrap()
    }

    pub fn errors(&self) -> String {
        fs::read_to_string(self.streams.path().join("errors")).unwrap()
    }

    /// The exit status, or `None` if a signal ended it.
    pub fn wait(&mut self) -> Option<i32> {
        wait_for("hopbench to end", || self.child.try_wait().unwrap()).code()
    }

    #[track_caller]
    pub fn exits(mut self, status: i32) -> Hopbench {
        // The host is shared, and a busy spell of its rightly fails a case. That says nothing of what is tested.
        let is_fresh = status == 0 && self.command.get_args().all(|word| word != "--resume");
        for _ in 0..2 {
            if is_fresh
                && self.wait() == Some(1)
                && self.output().contains("the machine check still failed")
            {
                self.start_again();
            }
        }
        assert_eq!(self.wait(), Some(status), "\n{}\n{}", self.errors(), self.output());
        self
    }

    fn start_again(&mut self) {
        let output = self.output();
        let results = output.lines().find_map(|line| line.strip_prefix("Results: ")).unwrap();
        fs::remove_dir_all(self.command.get_current_dir().unwrap().join(results).parent().unwrap())
            .unwrap();
        let stream = |name| File::create(self.streams.path().join(name)).unwrap();
        self.child =
            self.command.stdout(stream("output")).stderr(stream("errors")).spawn().unwrap();
    }

    /// The one folder of results in its working folder.
    pub fn results_folder(&self) -> PathBuf {
        self.folder.path().read_dir().unwrap().next().unwrap().unwrap().path()
    }

    pub fn results(&self) -> Value {
        serde_json::from_slice(&fs::read(self.results_folder().join("results.json")).unwrap())
            .unwrap()
    }

    /// Without those of `ovs-kernel`, which only some kernels can run.
    pub fn cases(&self) -> Vec<Value> {
        self.all_cases()
            .into_iter()
            .filter(|case| case["case"]["datapath"] != "ovs-kernel")
            .collect()
    }

    pub fn all_cases(&self) -> Vec<Value> {
        self.results()["results"].as_array().unwrap().clone()
    }

    pub fn descendants(&self) -> Vec<Stat> {
        descendants_of(self.pid())
    }

    pub fn wait_for_descendant(&self, name: &str) -> Stat {
        wait_for(name, || self.descendants().into_iter().find(|process| process.comm == name))
    }

    /// Waits until traffic is flowing in a trial whose progress line begins with `case`. The
    /// tester spins then, and nowhere else for long.
    pub fn wait_for_trial(&self, case: &str) {
        wait_for(case, || self.errors().lines().any(|line| line.starts_with(case)).then_some(()));
        let ticks = || {
            let stat = procfs::process::Process::new(self.pid()).unwrap().stat().unwrap();
            stat.utime + stat.stime
        };
        let enough = ticks() + procfs::ticks_per_second() / 2;
        wait_for("traffic", || (ticks() >= enough).then_some(()));
    }
}

impl Drop for Hopbench {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Runs cases that must all pass, and must be that many.
#[track_caller]
pub fn passing(count: usize, flags: &str) -> Vec<Value> {
    let run = Hopbench::start(&format!("run --repeat 1 {flags}")).exits(0);
    let cases = run.all_cases();
    assert!(
        cases.len() == count && cases.iter().all(|case| case["status"] == "ok"),
        "{flags}\n{}",
        run.output()
    );
    cases
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

#[track_caller]
pub fn median(case: &Value, metric: &str) -> f64 {
    case["metrics"][metric]["median"].as_f64().unwrap_or_else(|| panic!("no {metric} in {case}"))
}

pub fn has_warning(case: &Value, kind: &str) -> bool {
    items(&case["warnings"]).iter().any(|warning| warning["kind"] == kind)
}

pub fn has_fault(case: &Value, kind: &str) -> bool {
    case["faults"].as_array().is_some_and(|faults| faults.iter().any(|fault| fault["kind"] == kind))
}

/// The trial that a case's last figures come from.
pub fn result_trial(case: &Value) -> &Value {
    items(&case["trials"]).iter().rfind(|trial| trial["role"] == "result").unwrap()
}

#[track_caller]
pub fn assert_ledger_closes(ledger: &Value) {
    let field = |name: &str| ledger[name].as_i64().unwrap();
    let drops: i64 =
        ledger["drops"].as_object().unwrap().values().map(|n| n.as_i64().unwrap()).sum();
    assert_eq!(field("offered"), field("sent") + field("refused"), "{ledger}");
    assert_eq!(field("sent"), field("received") + field("corrupted") + field("lost"), "{ledger}");
    assert_eq!((field("lost"), field("unattributed")), (drops, 0), "{ledger}");
}

/// The same for cases whose every ledger must close.
#[track_caller]
pub fn closing(count: usize, flags: &str) -> Vec<Value> {
    let cases = passing(count, flags);
    for case in &cases {
        items(&case["trials"])
            .iter()
            .flat_map(|trial| trial.get("ledger"))
            .for_each(assert_ledger_closes);
    }
    cases
}

/// The ledger of the trial that a case's last figures come from.
pub fn ledger(case: &Value) -> &Value {
    &result_trial(case)["ledger"]
}
