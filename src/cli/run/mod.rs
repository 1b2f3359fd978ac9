//! `hopbench run`: flags and a plan file to cases, and the cases to results.

mod aims;
mod dry_run;
mod hold;
mod on_a_kernel;
mod paths;
mod plan_file;
mod progress;
mod repeat_plan;
mod request;
mod schema;
mod testbed;

use hopbench_model::text::counted;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use aims::{AimFlags, Aims};
use clap::{ArgMatches, Args, ValueHint, value_parser};
use hopbench_host::interrupt;
use hopbench_host::namespace::require_root;
use hopbench_host::other_runs::RunMarker;
use hopbench_host::process::quoted;
use hopbench_measure::runner;
use hopbench_measure::runner::{Agenda, Extras, Inputs, Records, Runner};
use hopbench_model::compare::Outcome;
use hopbench_model::error::{Context, Error, ErrorKind, Result};
use hopbench_model::plan::{DatapathId, studies};
use hopbench_model::replace::check_replaceable;
use hopbench_model::results::{CaseResult, Folder, PLAN, REPEAT_PLAN, REPORT, Results, Status};
use hopbench_model::testbed::Testbed;
use hopbench_report as report;
use indicatif::HumanDuration;
pub use on_a_kernel::carry_out_job;
pub use paths::reading_paths_later;
use progress::Bar;
use request::{PROSE, Request};
pub use schema::plan_schema;
use testbed::TestbedFlags;

use super::settings::CaseFlags;
use super::{CpuFlags, EXIT_STATUS, show, tell};

/// Build a private lab and measure datapaths in it
///
/// With no plan and no flags it runs the quick comparison: the top rate, cost and latency of each
/// datapath that this host can run, port to port and to a VM. A LIST is separated by commas, and lists multiply into cases.
#[derive(Args)]
#[command(after_help = format!("Studies:\n{}\n\n{EXIT_STATUS}", studies::list()))]
pub struct Run {
    /// A study's name, or a TOML file whose keys are these flags. Flags that are given override it
    #[arg(value_name = "STUDY|PLAN", value_hint = ValueHint::FilePath)]
    plan: Option<PathBuf>,

    /// Finish the run, and try its failed cases again. Its folder is given in place of a plan, or by --out
    #[arg(long)]
    resume: bool,

    /// Print the cases and the steps that would build their labs, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Afterwards keep the last lab up until Ctrl-C, and print how to enter it
    #[arg(long)]
    hold: bool,

    /// A name for the run, kept in its results
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    label: String,

    /// A new or empty folder for the results [default: hopbench-DATE-TIME-LABEL]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    out: Option<PathBuf>,

    /// Say where each case's time goes: sample its stacks, and count its XDP verdicts, in trials of their own
    #[arg(long, help_heading = "Finding out why")]
    profile: bool,

    /// Save the first N frames that enter and leave each case's datapath, as frames.pcapng. Up to 10000
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000), help_heading = "Finding out why")]
    capture: Option<u32>,

    #[command(flatten)]
    aims: AimFlags,

    #[command(flatten)]
    settings: CaseFlags,

    #[command(flatten)]
    cpus: CpuFlags,

    #[command(flatten)]
    testbed: TestbedFlags,
}

/// `typed` has the flags of `run` as the command line gave them.
pub fn execute(typed: &ArgMatches) -> Result<ExitCode> {
    let (request, run) = interrupt::exiting_at_once(|| {
        let request = with_plan(typed)?;
        request.run().map(|run| (request, run))
    })?;
    run.carry_out(request)
}

fn with_plan(typed: &ArgMatches) -> Result<Request> {
    let mut request = Request::typed(typed)?;
    let [mut plan, out] = ["plan", "out"].map(|name| typed.get_one::<PathBuf>(name).cloned());
    let resume = typed.get_flag("resume");
    if let Some(folder) = plan.take_if(|path| resume && path.is_dir()) {
        if out.is_some() {
            return Err(Error::usage(
                "a run is resumed in its own folder, so --out cannot be given too",
            ));
        }
        request.set("out", &folder)?;
        plan = Some(folder.join(PLAN));
    } else if resume && plan.is_none() {
        plan = out.map(|folder| folder.join(PLAN));
    }
    let names_cases =
        |name: &&str| request::makes_cases(name) || ["testbed", "tester-ports"].contains(name);
    if plan.is_none() && !resume && !request.common.keys().any(names_cases) {
        return Ok(request.over(plan_file::quick()?));
    }
    testbed::combine(request, plan.as_deref())
}

impl Run {
    fn carry_out(self, mut request: Request) -> Result<ExitCode> {
        let surveyed =
            self.testbed.wishes()?.map(|wishes| wishes.survey(self.cpus.asked())).transpose()?;
        let testbed = surveyed.as_ref().map(|surveyed| surveyed.testbed.clone().into());
        let (cases, notes) = interrupt::exiting_at_once(|| request.cases(testbed))?;
        let Aims { aim, baseline, repeats, budget } = self.aims.for_cases(&cases, &mut request)?;
        let agenda = Agenda::new(cases, baseline.as_ref(), aim.gate.is_some());
        if aim.gate.is_some() && !(baseline.is_some() && agenda.has_pairs()) {
            return Err(Error::usage("the gate has no case to judge against a baseline")
                .help("give the old and the new, as in --xdp-object old.o,new.o, and a test that has figures"));
        }
        let (placement, dut) = match surveyed {
            Some(surveyed) => {
                let borrows =
                    agenda.cases.iter().any(|case| case.setup.datapath != DatapathId::External);
                surveyed.check_datapath_ports(borrows)?;
                (surveyed.placement, surveyed.dut)
            }
            None => (hopbench_host::placement::choose(&self.cpus.asked())?, None),
        };

        // The request's paths are from here, and a resumed command's from where its run began.
        let here = std::env::current_dir().unwrap_or_default();
        let out = self.out.as_deref();
        let resumed = self.resume.then(|| reopen(out, &agenda)).transpose()?;
        if let Some(out) = out
            && !self.resume
        {
            Folder::check(out)?;
        }
        let inputs = interrupt::exiting_at_once(|| Inputs::of(&agenda.cases))?;
        let mut records =
            Records::new(&agenda, self.label, (repeats, aim), &placement, dut, inputs);
        records.extras = Extras { profile: self.profile, capture: self.capture, causes: true };
        let resumed = resumed
            .map(|(folder, earlier)| records.resume(earlier).map(|()| folder))
            .transpose()?;
        // A resumed run keeps the repeats that it has, and its plan must say so.
        if records.run.repeats != repeats && budget.is_none() {
            request.set("repeat", records.run.repeats.to_string())?;
        }
        let [description, caveat] = PROSE.map(|(key, _)| request.prose.get(key).cloned());
        records.describe(request.to_toml(&here), [description, caveat, self.aims.baseline]);
        notes.iter().for_each(|note| tell(format!("note: {note}")));

        let (visits, repeats) = (runner::visits(&agenda, &placement), records.run.repeats);
        let due = || (1..=repeats).map(|repeat| records.due(&visits, repeat));
        let expected = due().flatten().map(|visit| visit.expected_time(&agenda.cases)).sum();
        let datapath = match &records.run.testbed {
            Some(testbed) if !testbed.has_datapath_ports() => String::new(),
            Some(Testbed { dut: Some(dut), .. }) => {
                format!(", datapath on CPU {} of {}", placement.datapath, dut.destination)
            }
            _ => format!(", datapath on CPU {}", placement.datapath),
        };
        let length = match budget {
            Some(budget) => format!(
                ", repeated until they are settled, for up to {}",
                HumanDuration(budget.time)
            ),
            None => {
                let left = if self.resume { " left" } else { "" };
                format!(
                    " × {}, about {}{left}",
                    counted(repeats as usize, "repeat"),
                    HumanDuration(expected)
                )
            }
        };
        let needs_root = agenda.cases.iter().any(|case| case.setup.lab_vm.is_none());
        let place = match needs_root {
            true => format!("tester on CPU {}{datapath}", placement.tester),
            false => "in a virtual machine".into(),
        };
        let summary = format!("{}{length}; {place}", counted(agenda.asked().len(), "case"));
        if self.dry_run {
            show(format!("# {summary}"));
            return interrupt::exiting_at_once(|| {
                dry_run::show_steps(
                    &due().find(|due| !due.is_empty()).unwrap_or_default(),
                    &agenda.cases,
                    &placement,
                );
                Ok(ExitCode::SUCCESS)
            });
        }

        let could_have_a_kernel = !self.resume
            && records.run.testbed.is_none()
            && !request.common.contains_key("kernel")
            && agenda.cases.iter().any(|case| case.setup.vm().is_none());
        if needs_root {
            require_root("create network namespaces, load XDP programs and pin kernel threads")
                .map_err(|error| {
                    let other = || {
                        format!(
                            "run it with sudo, or in a virtual machine: {}",
                            on_a_kernel::same_command(true)
                        )
                    };
                    if could_have_a_kernel { error.help(other()) } else { error }
                })?;
        }
        let marker = RunMarker::announce(&placement)?;
        let folder = match resumed {
            Some(folder) => folder.save_plan(&records.run).map(|()| folder)?,
            None => Folder::create(out, &records.results())?,
        };
        let mut runner = Runner::new(&placement, records, folder);
        tell(summary);
        let last_lab =
            runner.run(&visits, budget, &mut Bar::new(expected, repeats, budget), self.hold);

        let (results, folder) = (runner.records.results(), runner.folder.path());
        show(report::text(&results));
        let page = folder.join(REPORT);
        let reported = check_replaceable(&page, report::is_own_page).and_then(|()| {
            runner.folder.put(REPEAT_PLAN, repeat_plan::of(&results))?;
            runner.folder.put(REPORT, report::html(std::slice::from_ref(&results), None))
        });
        if reported.is_ok() {
            show(format!("Report:  {}", page.display()));
        }
        show(format!("Results: {}", runner.folder.results_path().display()));
        // A relative path must not be taken for a flag.
        let folder = Path::new(if folder.to_string_lossy().starts_with('-') { "." } else { "" })
            .join(folder);
        let sudo = if needs_root { "sudo " } else { "" };
        let resume = format!("{sudo}hopbench run --resume {}", quoted(&folder.to_string_lossy()));
        let last_lab = last_lab.map_err(|error| {
            let first =
                error.help.as_ref().map(|help| format!("{help}\n        ")).unwrap_or_default();
            error.help(format!("{first}to finish it: {resume}"))
        })?;
        reported?;
        if results.results.iter().any(CaseResult::may_be_tried_again) {
            tell(format!("note: to try the failed cases again: {resume}"));
        }
        if runner.has_lacked_a_module && could_have_a_kernel {
            tell(format!(
                "note: for a kernel that has the modules: {}",
                on_a_kernel::same_command(false)
            ));
        }
        match last_lab {
            Some(lab) => hold::hold(&lab),
            None if self.hold && !needs_root => {
                tell("note: a lab in a virtual machine is not held")
            }
            None if self.hold => tell("note: no lab was left working, so there is none to hold"),
            None => {}
        }
        drop(marker);
        results.testbed.iter().try_for_each(hopbench_lab::survey::check_given_back)?;
        Ok(exit_status(&results, &request))
    }
}

/// The folder of the run that is resumed, and its results. If it has commands, this process moves to the folder
/// in which they ran.
fn reopen(out: Option<&Path>, agenda: &Agenda) -> Result<(Folder, Results)> {
    let out = out.ok_or_else(|| {
        Error::usage("which run is to be resumed?")
            .help("name its folder: hopbench run --resume DIR")
    })?;
    let has_command = agenda.cases.iter().any(|case| case.setup.tuning.command.is_some());
    let out =
        if has_command { std::path::absolute(out).cannot("find the results")? } else { out.into() };
    let (folder, earlier) = (Folder::reopen(&out)?, Results::open(&out)?);
    check_replaceable(&out.join(REPORT), report::is_own_page)
        .map_err(|error| error.help("move it away"))?;
    if let Some(began_in) = earlier.working_directory.as_ref()
        && has_command
    {
        std::env::set_current_dir(began_in)
            .cannot(format!("enter {began_in}, where the run's commands ran"))
            .map_err(Error::into_usage)?;
    }
    Ok((folder, earlier))
}

/// A skipped case is an error only if a flag named its datapath, or gave a value with which nothing ran.
fn exit_status(results: &Results, request: &Request) -> ExitCode {
    let with = |status| results.all_cases().filter(move |case| case.status == status);
    let is_lacking = |case: &CaseResult, name: &str| {
        request.was_typed(&name.replace('_', "-"))
            && with(Status::Ok).all(|other| other.setting(name) != case.setting(name))
    };
    let is_named = |case: &CaseResult| {
        request.was_typed("datapath") || case.case.keys().any(|name| is_lacking(case, name))
    };
    let gate = results.gate.as_ref().map_or(Outcome::Passed, |gate| gate.outcome);
    // A busy machine is no evidence of a regression.
    let is_excused = |case: &CaseResult| results.gate.is_some() && case.was_crowded_out();
    if !with(Status::Failed).all(is_excused) || gate.is_failure() {
        ErrorKind::Failed.exit_status().into()
    } else if with(Status::Failed).next().is_some() {
        ErrorKind::Unjudged.exit_status().into()
    } else if with(Status::Skipped).any(is_named) || with(Status::Ok).next().is_none() {
        ErrorKind::Unsupported.exit_status().into()
    } else if gate != Outcome::Passed {
        ErrorKind::Unjudged.exit_status().into()
    } else {
        ExitCode::SUCCESS
    }
}
