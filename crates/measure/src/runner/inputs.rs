//! Keeps a run to one version of each file that its figures depend on, while it runs and when it is resumed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::fs::{File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::sync::Arc;

use hopbench_lab::meter::{is_transient, named_by};
use hopbench_model::error::{Context, Error, Result};
use hopbench_model::plan::{Case, Setup};
use hopbench_model::results::{Folder, Input, Results};
use hopbench_model::user;

/// The name that this program has among the inputs, wherever it is installed.
const OWN: &str = "hopbench";
const MOST_BYTES_COPIED: u64 = 10_000_000;

/// Where a named input's content is taken from.
#[derive(Clone)]
enum Source {
    /// It was read once, and every lab is given that.
    Loaded(Arc<[u8]>),
    /// Each lab reads the file again.
    File,
    /// The same for a kernel. A copy would lack its modules.
    Kernel,
}

/// What changes with a file's content, and is quick to read.
type Stamp = Option<(u64, u64, i64, i64)>;

fn stamp(path: &str) -> Stamp {
    fs::metadata(path).ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

/// The files that a lab names, less those that only another host has.
fn named(setup: &Setup) -> Vec<(String, Source)> {
    let tuning = &setup.tuning;
    let rules = setup
        .rules_file
        .iter()
        .map(|file| (file.path.clone(), Source::Loaded(file.text.clone().into())));
    let object = tuning
        .object()
        .into_iter()
        .map(|file| (file.path.clone(), Source::Loaded(file.bytes.clone())));
    let kernels = setup.lab_vm.iter().flat_map(|vm| &vm.kernel).chain(&tuning.guest_kernel);
    let mut files: Vec<_> = kernels.map(|path| (path.clone(), Source::Kernel)).collect();
    let file = |path: String| (path, Source::File);
    files.extend(tuning.binary.clone().map(file));
    files.extend(tuning.scripts().flat_map(|command| named_by(command)).map(file));
    if setup.testbed.as_ref().is_some_and(|testbed| testbed.dut.is_some()) {
        files.clear();
    }
    files.extend(setup.shape.replay.iter().map(|replay| file(replay.name.clone())));
    files.extend(setup.script.iter().map(|script| file(script.path.clone())));
    rules.chain(object).chain(files).collect()
}

fn is_program(path: &str) -> bool {
    let mut magic = [0; 4];
    let is_elf = File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *b"\x7fELF";
    is_elf || fs::metadata(path).is_ok_and(|file| file.mode() & 0o111 != 0)
}

fn changed(input: &Input) -> Error {
    let (path, host) = (&input.path, if input.on_dut { " on the datapath's host" } else { "" });
    let copy =
        input.copy.as_ref().map(|copy| format!(", from {copy} in the results")).unwrap_or_default();
    Error::usage(format!(
        "{path}{host} has changed since the run began, and two versions must not be mixed"
    ))
    .help(format!("put it back{copy}, and resume; or start a new run"))
}

pub struct Inputs {
    /// By whether they are on another host, and their paths.
    all: BTreeMap<(bool, String), Input>,
    named: BTreeMap<String, Source>,
    /// The paths that each case names.
    of_case: Vec<Vec<String>>,
    stamps: BTreeMap<String, Stamp>,
    /// Files that a command names and may write. One that changes in the command's first lab is its output.
    perhaps_outputs: BTreeSet<String>,
    /// Those of them whose first lab is the latest.
    in_first_lab: BTreeSet<String>,
    /// The list has changed since it was stored.
    pub(super) has_news: bool,
}

impl Inputs {
    /// Takes the digest of this program, and of each file that `cases` name.
    pub fn of(cases: &[Case]) -> Result<Inputs> {
        let each: Vec<_> = cases.iter().map(|case| named(&case.setup)).collect();
        let of_case =
            each.iter().map(|files| files.iter().map(|file| file.0.clone()).collect()).collect();
        let named: BTreeMap<_, _> = each.into_iter().flatten().collect();
        let files = || {
            named
                .iter()
                .filter(|(_, source)| !matches!(source, Source::Loaded(_)))
                .map(|file| file.0)
        };
        let stamps = files().map(|path| (path.clone(), stamp(path))).collect();
        let commands: BTreeSet<_> =
            cases.iter().flat_map(|case| case.setup.tuning.scripts()).collect();
        let of_commands = commands.into_iter().flat_map(|command| named_by(command));
        let perhaps_outputs = of_commands.filter(|path| !is_program(path)).collect();
        let mut all = vec![Input::read(OWN, "/proc/self/exe").cannot("read this program")?];
        // One that cannot be read is its lab's to complain of.
        all.extend(named.iter().flat_map(|(path, source)| match source {
            Source::Loaded(bytes) => Input::of(path, &bytes[..]),
            Source::File | Source::Kernel => Input::read(path, path),
        }));
        let all = all.into_iter().map(|input| ((false, input.path.clone()), input)).collect();
        Ok(Inputs {
            all,
            named,
            of_case,
            stamps,
            perhaps_outputs,
            in_first_lab: BTreeSet::new(),
            has_news: false,
        })
    }

    pub fn list(&self) -> Vec<Input> {
        self.all.values().cloned().collect()
    }

    /// Takes up those of an earlier run. What its `begun` cases have used must be as it was.
    pub fn resume(&mut self, earlier: &Results, begun: &[usize]) -> Result<()> {
        let used: BTreeSet<_> = begun.iter().flat_map(|&case| &self.of_case[case]).collect();
        let is_unused = |path: &String| self.named.contains_key(path) && !used.contains(path);
        self.perhaps_outputs.retain(|path| earlier.inputs.is_empty() || is_unused(path));
        if earlier.inputs.is_empty() {
            // It was stored with no digests, so only a file's time can tell.
            let started = earlier.started.parse().map_or(0, jiff::Timestamp::as_second);
            let is_newer = |input: &&Input| {
                used.contains(&input.path)
                    && stamp(&input.path).is_none_or(|(_, _, changed, _)| changed > started + 1)
            };
            return self.all.values().find(is_newer).map_or(Ok(()), |input| Err(changed(input)));
        }
        let mut found = std::mem::take(&mut self.all);
        let kept = earlier.inputs.iter().filter(|input| !is_unused(&input.path));
        for then in kept {
            let now = found.remove(&(false, then.path.clone()));
            let now = || now.or_else(|| Input::read(&then.path, &then.path).ok());
            if !then.on_dut && now().is_none_or(|now| now.sha256 != then.sha256) {
                return Err(changed(then));
            }
            self.all.insert((then.on_dut, then.path.clone()), then.clone());
        }
        self.all.extend(found.into_iter().filter(|(_, now)| is_unused(&now.path)));
        Ok(())
    }

    /// Copies the small ones that were named, and that the folder's owner could read anyway. A copy is private.
    pub fn copy_to(&mut self, folder: &Folder) -> Result<()> {
        for input in self
            .all
            .values_mut()
            .filter(|input| input.bytes <= MOST_BYTES_COPIED && input.copy.is_none())
        {
            let bytes = match self.named.get(&input.path).filter(|_| user::may_read(&input.path)) {
                Some(Source::Loaded(bytes)) => bytes.to_vec(),
                Some(Source::File) => {
                    fs::read(&input.path).cannot(format!("read {}", input.path))?
                }
                Some(Source::Kernel) | None => continue,
            };
            let name: String =
                input.path.rsplit('/').next().unwrap_or_default().chars().take(50).collect();
            let copy = format!("inputs/{}-{name}", &input.sha256[..8]);
            let mode = fs::metadata(&input.path).map_or(0o600, |file| file.mode() & 0o700 | 0o600);
            folder.write(&copy, |mut file| {
                let _ = file.set_permissions(Permissions::from_mode(mode));
                file.write_all(&bytes)
            })?;
            input.copy = Some(copy);
        }
        Ok(())
    }

    /// Takes in the programs that run in a lab. Fails if one is another than in an earlier lab.
    pub fn check_programs(&mut self, programs: Vec<Input>) -> Result<()> {
        for now in programs.into_iter().filter(|program| !is_transient(&program.path)) {
            let key = (now.on_dut, now.path.clone());
            self.has_news |= !self.all.contains_key(&key);
            let then = self.all.entry(key).or_insert(now.clone());
            if then.sha256 != now.sha256 {
                return Err(changed(then));
            }
        }
        Ok(())
    }

    /// Fails if a file of the case has changed while no lab of its stood.
    pub fn begin_lab(&mut self, case: usize) -> Result<()> {
        self.check_files(case)?;
        let named = self.of_case[case].iter();
        self.in_first_lab.extend(named.filter(|&path| self.perhaps_outputs.remove(path)).cloned());
        Ok(())
    }

    /// A command may write its outputs as it ends.
    pub fn end_lab(&mut self) {
        self.drop_outputs();
        self.in_first_lab.clear();
    }

    fn drop_outputs(&mut self) {
        let is_written =
            |path: &&String| self.stamps.get(*path).is_some_and(|then| *then != stamp(path));
        for path in self.in_first_lab.iter().filter(is_written) {
            self.has_news |= self.all.remove(&(false, path.clone())).is_some();
        }
    }

    /// Fails if a file that the case's lab reads is no longer as it was.
    pub fn check_files(&mut self, case: usize) -> Result<()> {
        self.drop_outputs();
        for path in &self.of_case[case] {
            let (Some(then), Some(earlier)) =
                (self.all.get(&(false, path.clone())), self.stamps.get_mut(path))
            else {
                continue;
            };
            let is_touched = std::mem::replace(earlier, stamp(path)) != *earlier;
            if is_touched && !Input::read(path, path).is_ok_and(|now| now.sha256 == then.sha256) {
                return Err(changed(then));
            }
        }
        Ok(())
    }
}
