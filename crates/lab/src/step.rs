//! One action in setting a lab up. Set-up is computed as a list of these, and then applied, so
//! `--dry-run` prints what would run.

use std::fmt;

use hopbench_host::kernels::Kernel;
use hopbench_host::nics::journal::Loan;
use hopbench_host::process::Invocation;
use hopbench_model::cpus::{CpuId, Cpus};
use hopbench_model::error::Error;
use hopbench_model::plan::BpfObject;
use hopbench_port::object::Hook;
use serde::{Deserialize, Serialize};

use crate::tuned::Tuned;
use crate::vm::inside::Task;

/// One of a lab's three network namespaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    /// Where the tester sends.
    Near,
    Datapath,
    /// Where the tester receives.
    Far,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Place::Near => "near",
            Place::Datapath => "datapath",
            Place::Far => "far",
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    Run(Invocation),
    /// The same for a command that may take that long.
    RunWithin {
        invocation: Invocation,
        seconds: u64,
    },
    /// Starts a program that lives as long as the lab, and waits until the file `ready` exists.
    Daemon {
        name: String,
        invocation: Invocation,
        cpus: Cpus,
        ready: Option<String>,
    },
    /// Types a command at a daemon's console, and waits for the next prompt.
    Tell {
        daemon: String,
        command: String,
    },
    /// Runs a command, and fails with `otherwise` unless its output contains `word`.
    Expect {
        invocation: Invocation,
        word: String,
        otherwise: Error,
    },
    /// Waits up to `seconds` for a daemon to print `words`.
    Await {
        daemon: String,
        words: String,
        seconds: u64,
    },
    /// Repeats a command until its output contains `word`.
    Until {
        invocation: Invocation,
        word: String,
    },
    /// Waits until the host has been up for that many seconds.
    AwaitUptime(u64),
    MakeInitramfs {
        path: String,
        kernel: Kernel,
        task: Task,
    },
    /// Pins each vCPU of a virtual machine to one of `cpus`, and its other threads to the last one.
    PinMachine {
        daemon: String,
        cpus: Vec<CpuId>,
    },
    MakeFolder(String),
    WriteFile {
        path: String,
        text: String,
    },
    /// Sets a file in /proc/sys/net, if this kernel has it.
    Sysctl {
        name: String,
        value: u64,
    },
    /// Resets the namespace's IPv4 sysctls to the kernel's defaults. A new namespace inherits the host's.
    ResetIpv4,
    /// Sets a file in /sys/class/net.
    Attribute {
        device: String,
        name: String,
        value: u64,
    },
    /// Pins a device's NAPI threads to `cpus`, round-robin, and counts their CPU time as this side's.
    PlaceNapi {
        device: String,
        cpus: Cpus,
    },
    /// Saves a host interface's settings in the journal, and moves it into this namespace if the
    /// loan has a `lab_name`.
    Borrow(Loan),
    /// Fails unless a NIC has the settings that it was given.
    ReadBack(Box<Tuned>),
    /// Waits for a NIC's link to come up, at no less than its earlier speed, `speed_mbps`.
    AwaitLink {
        device: String,
        /// The NIC's name on the host, for messages.
        nic: String,
        speed_mbps: Option<u64>,
    },
    /// Sets the IRQ affinity of a NIC's queues to `cpus`, round-robin.
    PlaceInterrupts {
        device: String,
        cpus: Cpus,
    },
    /// Loads an object that is told of `ports`, and attaches its program to `devices`.
    Attach {
        object: BpfObject,
        ports: Vec<String>,
        hook: Hook,
        devices: Vec<String>,
    },
    /// Makes a netkit pair, whose peer is in the namespace of that path.
    AddNetkit {
        device: String,
        peer: String,
        namespace: String,
    },
    /// A step that fails only on a host that lacks something. The case is then skipped.
    Needs {
        step: Box<Step>,
        /// Replaces the step's own error message.
        reason: Option<String>,
        help: String,
    },
}

impl Step {
    pub fn attribute(device: &str, name: &str, value: u64) -> Step {
        Step::Attribute { device: device.into(), name: name.into(), value }
    }

    pub fn needs(self, help: &str) -> Step {
        Step::Needs { step: Box::new(self), reason: None, help: help.into() }
    }

    /// Like `needs`, for a step whose own error would not say that a kernel module is missing.
    pub fn needs_module(self, module: &str) -> Step {
        let reason = Some(format!("this kernel has no {module} module"));
        let help = format!(
            "load it with `sudo modprobe {module}`, or run the lab on a distribution's kernel with --kernel"
        );
        Step::Needs { step: Box::new(self), reason, help }
    }
}

impl From<Invocation> for Step {
    fn from(invocation: Invocation) -> Step {
        Step::Run(invocation)
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Step::Run(invocation) | Step::RunWithin { invocation, .. } => invocation.fmt(f),
            Step::Daemon { name, invocation, cpus, ready } => {
                write!(f, "{invocation} &  # {name}, on CPU {cpus}")?;
                ready.iter().try_for_each(|ready| write!(f, "; wait for {ready}"))
            }
            Step::Tell { daemon, command } => write!(f, "# type at {daemon}'s console: {command}"),
            Step::Expect { invocation, word, .. } => write!(f, "{invocation} | grep {word}"),
            Step::Until { invocation, word } => {
                write!(f, "until {invocation} | grep {word}; do :; done")
            }
            Step::MakeInitramfs { path, task, .. } => {
                write!(f, "# write {path}, with hopbench and the guest's modules")?;
                task.testpmd.iter().try_for_each(|testpmd| write!(f, "; it runs {testpmd}"))
            }
            Step::PinMachine { daemon, cpus } => {
                write!(
                    f,
                    "# pin {daemon}'s vCPUs, and then its other threads and vhost's, to CPUs {}",
                    Cpus::of(cpus)
                )
            }
            Step::AwaitUptime(seconds) => {
                write!(f, "# wait until the host has been up for {seconds} s")
            }
            Step::MakeFolder(path) => write!(f, "mkdir {path}"),
            Step::Sysctl { name, value } => write!(f, "echo {value} > /proc/sys/net/{name}"),
            Step::ResetIpv4 => write!(
                f,
                "# give /proc/sys/net/ipv4/conf the kernel's defaults, in place of the host's"
            ),
            Step::Attribute { device, name, value } => {
                write!(f, "echo {value} > /sys/class/net/{device}/{name}")
            }
            Step::PlaceNapi { device, cpus } => {
                write!(f, "# pin the kernel thread napi/{device} to CPU {cpus}, at SCHED_FIFO 1")
            }
            Step::Borrow(Loan { interface, lab_name, .. }) => {
                write!(f, "# journal the settings of {interface}")?;
                lab_name.iter().try_for_each(|name| write!(f, ", and move it here as {name}"))
            }
            Step::ReadBack(port) => write!(f, "# read the settings of {} back", port.name),
            Step::AwaitLink { device, .. } => write!(f, "# wait for the link of {device}"),
            Step::PlaceInterrupts { device, cpus } => {
                write!(
                    f,
                    "# write CPU {cpus} to /proc/irq/N/smp_affinity_list, for each interrupt of {device}"
                )
            }
            Step::Await { daemon, words, .. } => write!(f, "# wait until {daemon} says: {words}"),
            Step::WriteFile { path, text } => {
                const SHOWN: usize = 40;
                writeln!(f, "cat > {path} <<'END'")?;
                text.lines().take(SHOWN).try_for_each(|line| writeln!(f, "{line}"))?;
                if let more @ 1.. = text.lines().skip(SHOWN).count() {
                    writeln!(f, "# and {more} more lines")?;
                }
                f.write_str("END")
            }
            Step::Attach { object, hook, devices, .. } => {
                write!(f, "# attach {object} to {}, ", devices.join(" and "))?;
                match hook {
                    Hook::Xdp(mode) => write!(f, "in {mode} mode"),
                    Hook::TcIngress => write!(f, "at tc's ingress"),
                    Hook::NetkitPeer => write!(f, "where its peer sends"),
                }
            }
            Step::AddNetkit { device, peer, namespace } => {
                write!(
                    f,
                    "ip link add {device} type netkit mode l2 peer name {peer} netns {namespace}"
                )
            }
            Step::Needs { step, .. } => step.fmt(f),
        }
    }
}

/// Steps in their order, each with its namespace.
#[derive(Default, Serialize, Deserialize)]
pub struct Steps(pub Vec<(Place, Step)>);

impl Steps {
    pub fn push(&mut self, place: Place, step: impl Into<Step>) {
        self.0.push((place, step.into()));
    }
}

impl fmt::Display for Steps {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|(place, step)| writeln!(f, "{place:>8}$ {step}"))
    }
}
