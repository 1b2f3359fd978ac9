//! Samples the stacks of a side's threads, and names their functions.

use std::collections::HashMap;

use hopbench_host::sysfs::read_value;
use hopbench_model::error::{Context, Result};
use hopbench_port::sampler::{Clock, Sampler, Stack};
use serde::{Deserialize, Serialize};

use super::symbols::Symbols;

/// About as many cycles as a nanosecond has.
const CYCLES_A_NS: u64 = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sampled {
    pub thread: String,
    /// From the outermost to the innermost.
    pub functions: Vec<String>,
    /// The cache line of code that was running.
    pub line: u64,
    pub is_in_user_space: bool,
    pub samples: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Stacks {
    pub event: String,
    pub all: Vec<Sampled>,
}

/// Whole CPUs are sampled. An event that followed a thread would add to the cost of each of its wake-ups.
pub struct Sampling {
    samplers: Vec<Sampler>,
    event: &'static str,
}

impl Sampling {
    pub fn start(cpus: &[usize], period_ns: u64) -> Result<Sampling> {
        let start = |clock, period, event| {
            let samplers = cpus
                .iter()
                .map(|&cpu| Sampler::start(cpu, clock, period))
                .collect::<Result<_, _>>();
            samplers.map(|samplers| Sampling { samplers, event })
        };
        start(Clock::Cycles, CYCLES_A_NS * period_ns, "cycles")
            .or_else(|_| start(Clock::Time, period_ns, "cpu-clock"))
            .cannot("sample the CPUs")
    }

    /// Keeps the samples of `threads`. With `has_interrupts`, it keeps those of the work that follows a NIC's interrupts too.
    pub fn stop(self, threads: &[i32], has_interrupts: bool) -> Stacks {
        self.samplers.iter().for_each(Sampler::pause);
        let mut counts = HashMap::<Stack, u64>::new();
        let is_own = |stack: &Stack| threads.contains(&(stack.thread as i32));
        for stack in self
            .samplers
            .into_iter()
            .flat_map(Sampler::stop)
            .filter(|stack| has_interrupts || is_own(stack))
        {
            *counts.entry(stack).or_default() += 1;
        }
        let (mut symbols, mut names, mut thread_names) =
            (Symbols::new(), HashMap::new(), HashMap::new());
        let mut name = |pid: Option<u32>, nth: usize, address: u64| {
            // A caller's address is that after its call, which may be in the next function.
            let address = address.wrapping_sub((nth > 0).into());
            names
                .entry((pid, address))
                .or_insert_with(|| match pid {
                    Some(pid) => symbols.of_process(pid, address),
                    None => Some(symbols.of_kernel(address)),
                })
                .clone()
        };
        let sampled = |(stack, samples): (Stack, u64)| {
            let mut functions: Vec<String> = stack
                .kernel
                .iter()
                .enumerate()
                .filter_map(|(nth, &address)| name(None, nth, address))
                .collect();
            let thread = if is_own(&stack) {
                // Without frame pointers, a program's callers are soon numbers that are no addresses.
                functions.extend(
                    stack
                        .user
                        .iter()
                        .enumerate()
                        .map_while(|(nth, &address)| name(Some(stack.process), nth, address)),
                );
                let read =
                    || read_value(format!("/proc/{}/comm", stack.thread)).unwrap_or_default();
                thread_names.entry(stack.thread).or_insert_with(read).clone()
            } else {
                functions.truncate(functions.iter().position(|name| name == "net_rx_action")? + 1);
                hopbench_model::results::SOFTIRQ.into()
            };
            functions.reverse();
            let line = stack.kernel.first().or(stack.user.first())? / 64;
            Some(Sampled {
                thread,
                functions,
                line,
                is_in_user_space: stack.kernel.is_empty(),
                samples,
            })
        };
        Stacks { event: self.event.into(), all: counts.into_iter().filter_map(sampled).collect() }
    }
}
