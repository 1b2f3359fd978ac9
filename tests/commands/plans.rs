//! Plan files, by the cases that they come to.

use crate::support::Folder;

const EXAMPLE: &str = include_str!("../../examples/plan.toml");

fn cases_in(folder: &Folder, arguments: &str) -> Vec<String> {
    let (status, output, errors) = folder.hopbench(&format!("run --dry-run {arguments}"));
    assert_eq!(status, 0, "{errors}");
    output.lines().filter_map(|line| line.strip_prefix("# case: ")).map(String::from).collect()
}

fn cases(plan: impl AsRef<[u8]>, flags: &str) -> Vec<String> {
    let folder = Folder::new();
    folder.write("plan.toml", plan);
    cases_in(&folder, &format!("plan.toml {flags}"))
}

fn refusal(plan: &str) -> String {
    let folder = Folder::new();
    folder.write("plan.toml", plan);
    folder.refusal("run plan.toml")
}

#[test]
fn the_example_says_how_many_cases_it_has_and_how_long_they_take() {
    let folder = Folder::new();
    folder.write("plan.toml", EXAMPLE);
    let (_, output, _) = folder.hopbench("run plan.toml --dry-run");
    assert!(output.starts_with("# 14 cases × 3 repeats, about "), "{output}");
}

#[test]
fn a_plan_gives_the_cases_of_its_flags_however_it_is_saved() {
    let flags = "--datapath bridge,ovs-dpdk --test cost --size 64,imix --rate 50kpps --duration 500ms \
                 --ipv6 --size 128 --other-config smc-enable=true,false --spinner";
    let expected = cases_in(&Folder::new(), flags);
    assert!(expected.len() > 3);
    let clean = r#"
        datapath = ["bridge", "ovs-dpdk"]
        test = ["cost"]
        size = [64, "imix", 128]
        rate = ["50kpps"]
        duration = "500ms"
        ipv6 = true
        other-config = ["smc-enable=true,false"]
        spinner = true
    "#;
    let loose = r#"
        Datapath = "BRIDGE, OVS-DPDK"
        TEST = "Cost"
        size = ["64B", "IMIX", 0x80]
        rate = 50_000
        duration = 0.5
        ipv6 = "True"
        spinner = true
        [other_config]
        smc-enable = [true, false]
    "#;
    let utf16: Vec<u8> =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    for plan in [clean.as_bytes(), loose.as_bytes(), windows.as_bytes(), &utf16] {
        assert_eq!(cases(plan, ""), expected);
    }
}

#[test]
fn flags_override_every_sweep_and_may_leave_a_key_with_no_use() {
    let narrowed = cases(EXAMPLE, "--datapath xdp --test max --size 256");
    assert_eq!(narrowed.len(), 3, "{narrowed:#?}");
    assert!(narrowed.iter().all(|case| case.contains("size=256") && case.contains("test=max")));
}

#[test]
fn a_fault_is_shown_at_its_line() {
    for (plan, line, reason) in [
        ("size = 64\n\ndatapaths = 'xdp'", 3, "Did you mean `datapath`?"),
        ("test = [\n'max',\n'latncy',\n'cost']", 3, "Did you mean `latency`?"),
        ("\r\nsize = [64, 60]\r\n", 2, "the smallest Ethernet frame is 64 bytes"),
        ("\nrate = 100kpps", 2, "text needs quotes"),
        ("duration = ['1s', '2s']", 1, "takes one value"),
        ("size = []", 1, "leave it out"),
        ("size = 64\nSize = 128", 2, "given twice"),
        ("spinner = 'yes'", 1, "true or false"),
        ("repeat = 0", 1, "1..=1000"),
        ("[[sweep]]\ntest = 'max'\nrepeat = 2", 3, "above the first [[sweep]]"),
        ("[[sweep]]\ntest = 'max'\nrate = '1k'\n[[sweep]]\ntest = 'cost'", 3, "applies to none"),
        ("[size]\na = 1", 1, "expected text or a number"),
    ] {
        let errors = refusal(plan);
        assert!(
            errors.contains(&format!("plan.toml:{line}:")) && errors.contains(reason),
            "{errors}"
        );
    }
}

#[test]
fn an_empty_plan_is_not_taken_for_the_default_run() {
    assert!(refusal("\r\n").contains("plan.toml is empty"));
}

#[test]
fn too_many_cases_are_refused_from_the_lengths_of_the_lists() {
    let list: Vec<u32> = (1..=16).collect();
    let keys = ["guests", "queues", "pmd-cores", "burst", "rate"];
    let plan: String = keys.iter().map(|key| format!("{key} = {list:?}\n")).collect();
    assert!(refusal(&plan).contains("over 10000 cases"));
    // Each of these sweeps is small enough by itself.
    assert!(
        refusal(&format!("rate = {list:?}\n{}", "[[sweep]]\n".repeat(40)))
            .contains("over 10000 cases")
    );
    assert!(refusal(&"#".repeat(1_000_001)).contains("over the limit of 1.00 MB"));
}

#[test]
fn each_study_is_in_the_help_and_prints_as_a_plan_with_the_same_cases() {
    let folder = Folder::new();
    let (help, list) = (folder.hopbench("run --help").1, folder.hopbench("studies").1);
    let names: Vec<&str> = list.lines().filter_map(|line| line.split_whitespace().next()).collect();
    assert_eq!(names.len(), 13);
    for name in names {
        let plan = folder.hopbench(&format!("studies {name}")).1;
        assert!(
            help.contains(name) && folder.fits_schema("plan", &toml::from_str(&plan).unwrap()),
            "{name}"
        );
        assert_eq!(cases(plan, ""), cases_in(&folder, name));
    }
    assert!(folder.refusal("run flow-scalng").contains("Did you mean `flow-scaling`?"));
}

#[test]
fn the_schema_has_a_key_for_each_flag() {
    let folder = Folder::new();
    let schema: serde_json::Value =
        serde_json::from_str(&folder.hopbench("schema plan").1).unwrap();
    let help = folder.hopbench("run --help").1;
    let flags = help.lines().filter_map(|line| line.strip_prefix("      --")?.split(' ').next());
    let flags: Vec<&str> = flags.collect();
    assert!(flags.len() > 50);
    for flag in flags {
        assert!(schema["properties"][flag]["description"].is_string(), "{flag}");
    }

    let is_valid = |plan| folder.fits_schema("plan", &toml::from_str(plan).unwrap());
    assert_eq!(
        [EXAMPLE, "test = 'mix'", "[[sweep]]\nrepeat = 1"].map(is_valid),
        [true, false, false]
    );
}
