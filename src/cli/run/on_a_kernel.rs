//! A run on another kernel: the command that asks for one, and the part that runs in its virtual machine.

use std::process::ExitCode;

use hopbench_host::kernels;
use hopbench_host::process::quoted;
use hopbench_measure::runner::{Agenda, Job};
use hopbench_model::error::{Context, Result};
use hopbench_model::plan::lab_vm::NEWEST;

use super::aims::Aims;
use super::plan_file;

pub fn carry_out_job() -> Result<ExitCode> {
    let job: Job = serde_json::from_reader(std::io::stdin().lock()).cannot("read the job")?;
    let mut request = plan_file::of_text("the run's plan", &job.plan)?;
    let run = request.run()?;
    let (cases, _) = request.cases(None)?;
    let Aims { aim, baseline, .. } = run.aims.for_cases(&cases, &mut request)?;
    job.carry_out(Agenda::new(cases, baseline.as_ref(), aim.gate.is_some()))
        .map(|()| ExitCode::SUCCESS)
}

/// This command, on a kernel in a virtual machine. Without `keeps_out`, its results get a folder of their own.
pub fn same_command(keeps_out: bool) -> String {
    let mut words: Vec<String> =
        std::env::args_os().skip(1).map(|word| word.to_string_lossy().into()).collect();
    if !keeps_out {
        if let Some(nth) = words.iter().position(|word| word == "--out") {
            words.drain(nth..nth + 2);
        }
        words.retain(|word| !word.starts_with("--out="));
    }
    let words: Vec<String> = words.iter().map(|word| quoted(word)).collect();
    let (first, kernel) = match kernels::at_hand().pop() {
        Some(kernel) => ("", kernel.release),
        None => ("hopbench kernels fetch && ", NEWEST.into()),
    };
    format!("{first}hopbench {} --kernel {}", words.join(" "), quoted(&kernel))
}
