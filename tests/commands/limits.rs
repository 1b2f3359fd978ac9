//! Input past a limit is refused before it takes much memory.

use crate::support::Folder;

/// What it says, when it may have only 600 MB.
fn refusal(folder: &Folder, arguments: &str) -> String {
    let (status, _, errors) =
        folder.shell(&format!("ulimit -v 600000\nexec timeout 60 \"$hopbench\" {arguments}"));
    assert_eq!(status, 2, "{errors}");
    errors
}

fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    format!("[{}]", (0..count).map(item).collect::<Vec<_>>().join(","))
}

#[test]
fn a_vast_plan_is_refused_before_it_is_multiplied_out() {
    let folder = Folder::new();
    let (sweeps, sizes) = ("[[sweep]]\n".repeat(1000), list(5000, |nth| (64 + nth).to_string()));
    let rates = |count| list(count, |nth| (1000 + nth).to_string());
    let one_test = "datapath = 'command'\ntest = 'cost'";
    for (plan, reason) in [
        (format!("rate = {}\n{sweeps}", rates(50_000)), "takes up to 10000 values"),
        (format!("rate = {}\nsize = {sizes}\n{sweeps}", rates(10_000)), "multiply to over 10000"),
        (
            format!("loss-goal = {}\n{sweeps}", list(50_000, |_| "0".into())),
            "takes up to 100 values",
        ),
        (
            format!("{one_test}\nsize = {sizes}\ncommand = '{}'", "x".repeat(300_000)),
            "over 50.0 MB of text",
        ),
    ] {
        folder.write("plan.toml", plan);
        let errors = refusal(&folder, "run plan.toml --dry-run");
        assert!(errors.contains(reason) && errors.len() < 1000, "{errors}");
    }
}

#[test]
fn a_vast_table_is_refused_before_it_is_parsed() {
    let folder = Folder::new();
    for entry in ["[[mac]]\nport='lo'\n", "\n\n\n\n\n\n\n\n\n\n\n\n\n\n\n#\n"] {
        folder.write("table.toml", entry.repeat(3_000_000));
        let script = "ulimit -v 600000\nexec unshare --map-root-user --net \"$hopbench\" forward xdp lo --table table.toml";
        let (status, _, errors) = folder.shell(script);
        assert!(status == 2 && errors.contains("up to 1000000 entries"), "{errors}");
    }
}

#[test]
fn ctrl_c_is_heard_while_a_plan_is_read() {
    // Nothing is ever written to this plan, so it would be read for ever.
    let (_, output, _) = Folder::new().shell(
        r#"mkfifo plan.toml
        timeout --signal KILL 20 "$hopbench" run plan.toml --dry-run &
        exec 3>plan.toml
        kill -INT $(cat /proc/$!/task/$!/children)
        wait $! || echo $?"#,
    );
    assert_eq!(output, "130\n");
}
