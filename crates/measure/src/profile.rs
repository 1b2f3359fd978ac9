//! Turns sampled stacks into shares of a datapath's busy time.

use std::collections::{BTreeMap, HashMap};

use hopbench_lab::meter::{Sampled, Stacks};
use hopbench_model::results::{Call, CpuUse, Function, Part, Profile};

/// Stands among the threads for the built-in guest's writes to a tap, which the tester makes for the datapath.
pub const TAP_WRITES: &str = "(tap writes)";
/// A function or a call with less than this share is only in the folded stacks.
const LEAST_FUNCTION: f64 = 0.001;
const LEAST_CALL: f64 = 0.005;

/// A stack, with the samples that count.
type Weighed<'a> = (&'a Sampled, f64);

fn innermost(stack: &Sampled) -> &str {
    stack.functions.last().unwrap_or(&stack.thread)
}

fn by_line(stacks: &[&Sampled]) -> HashMap<u64, f64> {
    let mut sums = HashMap::new();
    stacks.iter().for_each(|stack| *sums.entry(stack.line).or_default() += stack.samples as f64);
    sums
}

/// Takes a poller's idle spinning out of its `loaded` stacks, where that was the share `idle_share` of its time. A stack
/// does not say whether a poll found frames, so each line of code loses as much as it has of the `idle` stacks.
fn without_idling<'a>(
    loaded: &[&'a Sampled],
    idle: &[&Sampled],
    idle_share: f64,
) -> Vec<Weighed<'a>> {
    let (loaded_by, idle_by) = (by_line(loaded), by_line(idle));
    let scale =
        idle_share * loaded_by.values().sum::<f64>() / idle_by.values().sum::<f64>().max(1.0);
    let weigh = |stack: &&'a Sampled| {
        let (all, idle) =
            (loaded_by[&stack.line], idle_by.get(&stack.line).copied().unwrap_or(0.0));
        // What is left of a line that spins may be only the noise of the two counts, or a change in the spinning's own speed.
        let (left, noise) = (all - scale * idle, (scale * idle * (1.0 + scale)).sqrt());
        // It is nearly always in an idle poll that another thread takes its CPU, so that is not in its busy time.
        let was_preempted = idle_share > 0.5
            && Part::of_function(innermost(stack)).is_some_and(|part| part.name == "scheduling");
        (left > 3.0 * noise + 0.2 * scale * idle && !was_preempted)
            .then(|| (*stack, stack.samples as f64 * left / all))
    };
    loaded.iter().filter_map(weigh).collect()
}

/// The share of its pollers' time in which they found nothing, if it has any and that is worth taking out.
pub fn idle_share(cpu: &CpuUse) -> Option<f64> {
    let pollers = cpu.threads.iter().filter(|thread| thread.polls);
    let (busy, run) =
        pollers.fold((0, 0), |(busy, run), thread| (busy + thread.busy_ns, run + thread.run_ns));
    Some(1.0 - busy as f64 / run as f64).filter(|idle| *idle > 0.02)
}

/// "napi" for napi/d0-3f2a1c-0, so that labs have the same names.
fn kind_of(thread: &str) -> &str {
    thread.split('/').next().unwrap_or(thread).trim_end_matches(|c: char| c.is_ascii_digit())
}

fn calls(stacks: &BTreeMap<Vec<&str>, f64>) -> Vec<Call> {
    let mut sums = BTreeMap::<&[&str], f64>::new();
    for (stack, share) in stacks {
        (1..=stack.len()).for_each(|depth| *sums.entry(&stack[..depth]).or_default() += share);
    }
    let wide = sums.into_iter().filter(|(_, share)| *share >= LEAST_CALL);
    wide.map(|(stack, share)| {
        Call(stack.len() - 1, stack[stack.len() - 1].into(), (share * 1e4).round() / 1e4)
    })
    .collect()
}

/// The profile, and its folded stacks in millionths. `cpu` is of the trial that the figures come from: its pollers, its
/// other threads and its writes to taps each keep the share of the busy time that they had there.
pub fn of(loaded: &Stacks, idle: &Stacks, cpu: &CpuUse) -> Option<(Profile, String)> {
    let polls = |stack: &&Sampled| {
        cpu.threads.iter().any(|thread| thread.polls && thread.name == stack.thread)
    };
    let (polling, others): (Vec<_>, Vec<_>) = loaded.all.iter().partition(polls);
    let idle_share = idle_share(cpu).filter(|_| !idle.all.is_empty());
    let writes = Sampled {
        thread: TAP_WRITES.into(),
        functions: Vec::new(),
        line: 0,
        is_in_user_space: false,
        samples: 1,
    };
    let groups: [Vec<Weighed>; 3] = [
        without_idling(
            &polling,
            &idle.all.iter().filter(polls).collect::<Vec<_>>(),
            idle_share.unwrap_or(0.0),
        ),
        others.into_iter().map(|stack| (stack, stack.samples as f64)).collect(),
        vec![(&writes, 1.0)],
    ];
    let samples = groups.each_ref().map(|group| group.iter().map(|stack| stack.1).sum::<f64>());
    let mut busy_ns = [0.0; 3];
    for thread in &cpu.threads {
        let nth = if thread.name == TAP_WRITES { 2 } else { usize::from(!thread.polls) };
        busy_ns[nth] += thread.busy_ns as f64;
    }
    // Parts that left a tenth of the time out would not add up to the cost.
    let sampled_ns: f64 = (0..3).filter(|&nth| samples[nth] > 0.0).map(|nth| busy_ns[nth]).sum();
    if sampled_ns <= 0.9 * busy_ns.iter().sum::<f64>() {
        return None;
    }

    let mut profile = Profile {
        event: loaded.event.clone(),
        samples: (samples[0] + samples[1]) as u64,
        idle: idle_share,
        ..Profile::default()
    };
    let (mut functions, mut stacks, mut parts) =
        (HashMap::<&str, f64>::new(), BTreeMap::new(), HashMap::new());
    for nth in (0..3).filter(|&nth| busy_ns[nth] > 0.0) {
        for &(stack, weight) in &groups[nth] {
            let share = weight / samples[nth] * busy_ns[nth] / sampled_ns;
            let names: Vec<&str> = [kind_of(&stack.thread)]
                .into_iter()
                .chain(stack.functions.iter().map(String::as_str))
                .collect();
            // A program's callers are known only by luck, so they decide nothing.
            let deciding = &names
                [if stack.is_in_user_space || names.len() == 1 { names.len() - 1 } else { 1 }..];
            let part = deciding
                .iter()
                .rev()
                .find_map(|name| *parts.entry(*name).or_insert_with(|| Part::of_function(name)));
            *profile
                .parts
                .entry(part.unwrap_or(Part::of_the_rest(stack.is_in_user_space)).name.into())
                .or_default() += share;
            profile.unnamed += if innermost(stack).starts_with('[') { share } else { 0.0 };
            *functions.entry(innermost(stack)).or_default() += share;
            *stacks.entry(names).or_default() += share;
        }
    }
    let wide = functions.into_iter().filter(|(_, share)| *share >= LEAST_FUNCTION);
    profile.functions = wide.map(|(name, share)| Function { name: name.into(), share }).collect();
    profile.functions.sort_by(|one, other| other.share.total_cmp(&one.share));
    profile.calls = calls(&stacks);
    let line = |(stack, share): (&Vec<&str>, &f64)| {
        let names: Vec<String> = stack.iter().map(|name| name.replace([';', '\n'], " ")).collect();
        format!("{} {:.0}\n", names.join(";"), share * 1e6)
    };
    Some((profile, stacks.iter().map(line).collect()))
}

#[cfg(test)]
mod tests {
    use hopbench_model::results::ThreadUse;

    use super::*;

    fn stacks(lines: &[(&str, u64)]) -> Stacks {
        let stack = |&(line, samples): &(&str, u64)| {
            let mut names = line.split(';').map(String::from);
            let thread = names.next().unwrap();
            Sampled {
                is_in_user_space: thread == "pmd",
                thread,
                functions: names.collect(),
                line: line.bytes().map(u64::from).sum(),
                samples,
            }
        };
        Stacks { event: String::new(), all: lines.iter().map(stack).collect() }
    }

    fn cpu(threads: &[(&str, u64, u64)]) -> CpuUse {
        let thread = |&(name, busy_ns, run_ns): &(&str, u64, u64)| ThreadUse {
            name: name.into(),
            cpu: 1,
            polls: name == "pmd",
            run_ns,
            busy_ns,
        };
        CpuUse { threads: threads.iter().map(thread).collect(), ..CpuUse::default() }
    }

    #[test]
    fn a_stack_belongs_to_its_innermost_function_that_has_a_part() {
        let loaded = stacks(&[
            ("napi/0;br_forward;nf_hook_slow;_raw_spin_lock", 25),
            ("napi/0;nf_hook_slow;br_forward", 75),
        ]);
        let (profile, folded) = of(&loaded, &Stacks::default(), &cpu(&[("napi/0", 9, 9)])).unwrap();
        assert_eq!(profile.parts, [("bridge".into(), 0.75), ("netfilter".into(), 0.25)].into());
        assert_eq!(
            profile.calls[..2],
            [Call(0, "napi".into(), 1.0), Call(1, "br_forward".into(), 0.25)]
        );
        assert!(folded.ends_with("napi;nf_hook_slow;br_forward 750000\n"));
    }

    #[test]
    fn idle_spinning_and_its_noise_are_left_out() {
        let loaded = stacks(&[
            ("pmd;spin", 6050),
            ("pmd;look", 3000),
            ("pmd;work", 950),
            ("napi/0;veth_poll", 7),
        ]);
        let idle = stacks(&[("pmd;spin", 7500), ("pmd;look", 2500)]);
        let (profile, _) =
            of(&loaded, &idle, &cpu(&[("pmd", 20, 100), ("napi/0", 20, 20)])).unwrap();
        let shares: Vec<_> = profile
            .functions
            .iter()
            .map(|own| (own.name.as_str(), (100.0 * own.share).round()))
            .collect();
        assert_eq!(shares, [("veth_poll", 50.0), ("look", 26.0), ("work", 24.0)]);
    }

    #[test]
    fn busy_threads_that_have_no_samples_give_no_profile() {
        let threads = cpu(&[("pmd", 20, 100), ("napi/0", 20, 20)]);
        assert!(of(&stacks(&[("napi/0;veth_poll", 7)]), &Stacks::default(), &threads).is_none());
    }
}
