//! The plan that repeats a run from its folder alone.

use hopbench_lab::meter::with_files_replaced;
use hopbench_model::plan::Setting;
use hopbench_model::results::Results;
use toml::{Table, Value};

/// The run's plan, with each file that was copied into its folder named by that copy.
pub fn of(results: &Results) -> String {
    let mut plan: Table = results.plan.parse().expect("hopbench wrote it");
    name_copies(&mut plan, results);
    format!("# Repeats the run. In this folder: sudo hopbench run repeat.toml\n{plan}")
}

fn name_copies(table: &mut Table, results: &Results) {
    let input =
        |path: &str| results.inputs.iter().find(|input| input.path == path && !input.on_dut);
    let copy = |path: &str| Some(format!("./{}", input(path)?.copy.as_ref()?));
    for (key, value) in table {
        let values = match value {
            Value::Array(items) => &mut items[..],
            one => std::slice::from_mut(one),
        };
        for value in values {
            match value {
                Value::Table(sweep) => name_copies(sweep, results),
                // A file that was too large to copy must still be found from the folder.
                Value::String(command) if key == "command" || key == "setup" => {
                    *command = with_files_replaced(command, |path| {
                        copy(path).or(Some(input(path)?.path.clone()))
                    });
                }
                Value::String(word)
                    if Setting::of_flag(key).is_some_and(|setting| setting.path.is_some()) =>
                {
                    // An XDP object's path may have its program's name after it.
                    let copied = |path: &str| copy(std::path::absolute(path).ok()?.to_str()?);
                    let with_program = || {
                        word.rsplit_once(':').and_then(|(path, program)| {
                            Some(format!("{}:{program}", copied(path)?))
                        })
                    };
                    *word = copied(word).or_else(with_program).unwrap_or(word.clone());
                }
                _ => {}
            }
        }
    }
}
