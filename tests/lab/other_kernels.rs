//! `--kernel`, `--test instructions` and `kernels`: whole labs in virtual machines.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use procfs::process::Stat;
use rustix::process::Signal;

use crate::hosts::shell_here;
use crate::support::*;

crate::tests![
    an_ordinary_user_is_told_how_and_counts_instructions,
    emulated_times_rank_nothing_and_the_host_stays_as_it_was,
    a_kernel_that_panics_fails_only_the_case_that_it_was_at,
    a_kernel_that_does_not_boot_or_hangs_fails_with_its_console,
    no_machine_of_a_kernel_outlives_its_run,
    a_package_and_a_build_tree_boot,
    kernel_ovs_works_on_a_host_that_has_just_booted,
    zero_copy_carries_every_frame,
];

/// The one that scripts/guest-kernel chose.
const KERNEL: &str = "/var/cache/hopbench/kernel";
const NOBODY: u32 = 65534;

fn on_kernel(flags: &str) -> String {
    format!("run --repeat 1 --kernel {KERNEL} {flags}")
}

/// A long run whose machine has booted, and its QEMU.
fn at_work() -> (Hopbench, Stat) {
    let run = Hopbench::start(&on_kernel("--datapath bridge --test verify --count 1G"));
    wait_for("the lab", || run.errors().contains("bridge verify").then_some(()));
    let qemu = run.wait_for_descendant("qemu-system-x86");
    (run, qemu)
}

fn an_ordinary_user_is_told_how_and_counts_instructions() {
    let home = tempfile::tempdir().unwrap();
    let path = |name: &str| home.path().join(name).display().to_string();
    fs::set_permissions(&home, Permissions::from_mode(0o777)).unwrap();
    fs::copy(BINARY, path("hopbench")).unwrap();
    for (name, steps) in [("old.o", 100), ("new.o", 300)] {
        fs::copy(Compiled::with("bench/work.bpf.c", &format!("-DWORK={steps}")).path(), path(name))
            .unwrap();
    }
    let as_nobody = |arguments: &str| {
        Hopbench::start_with(path("hopbench"), arguments, |command| {
            command.uid(NOBODY).gid(NOBODY).current_dir(&home).env_clear();
            command.env("HOME", home.path()).env("PATH", "/usr/bin:/bin");
        })
    };
    let errors = as_nobody("run --datapath xdp").exits(3).errors();
    assert!(errors.contains(": hopbench run --datapath xdp --kernel "), "{errors}");

    let flags = "--test instructions --datapath xdp,ovs-kernel,testpmd --xdp-object old.o,new.o --out counted";
    let run = as_nobody(&on_kernel(flags)).exits(0);
    assert!(run.errors().contains("a poller runs as many instructions"), "{}", run.errors());
    let results: serde_json::Value =
        serde_json::from_slice(&fs::read(path("counted/results.json")).unwrap()).unwrap();
    let [old, new, ovs] = items(&results["results"]) else { panic!("{results}") };
    let more = median(new, "instructions_per_packet") - median(old, "instructions_per_packet");
    assert!((170.0..230.0).contains(&more), "{more}");
    assert!(
        median(ovs, "own_instructions_per_packet") > 500.0 && median(ovs, "memory_bytes") > 5e6,
        "{ovs}"
    );
    assert!(ovs["metrics"].as_object().unwrap().keys().all(|name| !name.contains("_ns")), "{ovs}");
    assert_ledger_closes(&result_trial(ovs)["ledger"]);
}

fn emulated_times_rank_nothing_and_the_host_stays_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!(
        "touch {}/written; ! touch /usr/written && {}",
        folder.path().display(),
        crate::checks::BRIDGE
    );
    let flags =
        format!("--kernel {KERNEL} --accel tcg --test latency --rate 500pps --duration 200ms");
    let run = Hopbench::start_command(&script, &flags).exits(0);
    let case = &run.cases()[0];
    assert!(
        has_warning(case, "emulated-lab") && case["metrics"]["latency_p50_ns"]["emulated"] == true,
        "{case}"
    );
    assert!(run.output().contains("cannot be ranked by latency"), "{}", run.output());
    let release = case["observed"]["lab_kernel"].as_str().unwrap();
    assert!(case["case"]["kernel"].as_str().unwrap().ends_with(release), "{case}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

fn a_kernel_that_panics_fails_only_the_case_that_it_was_at() {
    // Were this ever the host, its command line would not have that word.
    let script = "grep -q internal-machine /proc/cmdline && echo c >/proc/sysrq-trigger";
    let flags = format!("--kernel {KERNEL} --datapath command,bridge --test verify --count 100");
    let run = Hopbench::start_command(script, &flags).exits(1);
    let [command, bridge] = &run.cases()[..] else { panic!("{}", run.output()) };
    assert!(command["reason"].as_str().unwrap().contains("sysrq triggered crash"), "{command}");
    assert_eq!(median(bridge, "verified_frames"), 100.0);
}

fn a_kernel_that_does_not_boot_or_hangs_fails_with_its_console() {
    let folder = tempfile::tempdir().unwrap();
    let image = folder.path().join("image").display().to_string();
    shell_here(&format!("cp {KERNEL}/boot/vmlinuz-* {image}"));
    let output = Hopbench::start(&format!("run --kernel {image} --datapath bridge --test verify"))
        .exits(1)
        .output();
    assert!(
        output.contains("did not boot") && output.contains("cannot mount the host's files"),
        "{output}"
    );

    let (run, qemu) = at_work();
    signal(qemu.pid, Signal::STOP);
    let output = run.exits(1).output();
    assert!(output.contains("the virtual machine hung"), "{output}");
}

fn no_machine_of_a_kernel_outlives_its_run() {
    for (ending, status) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        let (mut run, qemu) = at_work();
        signal(run.pid(), ending);
        assert_eq!(run.wait(), status);
        wait_until_gone(&[qemu]);
    }
}

fn a_package_and_a_build_tree_boot() {
    let folder = tempfile::tempdir().unwrap();
    let said = shell_here(&format!(
        r#"cd {}
        release=$(ls {KERNEL}/lib/modules) modules=lib/modules/$(ls {KERNEL}/lib/modules)
        mkdir -p tree/arch/x86/boot tree/include/config image/boot modules/$modules
        cp {KERNEL}/boot/vmlinuz-* tree/arch/x86/boot/bzImage && cp {KERNEL}/boot/vmlinuz-* image/boot
        echo $release >tree/include/config/kernel.release
        for root in tree modules/$modules; do cp {KERNEL}/$modules/modules.builtin $root; done
        for file in $(modprobe -d {KERNEL} -S $release --show-depends -a virtio_pci virtio_console 9pnet_virtio 9p overlay veth |
            awk '$1 == "insmod" && !seen[$2]++ {{ print $2 }}'); do
            name=${{file##*/}} && name=${{name%%.*}}
            install -D $file modules/$modules/kernel/${{file##*/}}
            case $file in *.xz) xzcat $file ;; *.zst) zstdcat $file ;; *) cat $file ;; esac >tree/$name.ko
            echo $name.o >>tree/modules.order
        done
        for part in image modules; do
            mkdir -m 755 $part/DEBIAN
            printf 'Package: %s\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: a part\n' $part >$part/DEBIAN/control
            dpkg-deb -Znone --build $part linux-$part-${{release}}_1_all.deb >/dev/null
        done
        for kernel in tree linux-image-*.deb; do
            XDG_CACHE_HOME=$PWD/cache {BINARY} kernels exec --kernel $kernel sh -c \
                "ip link add type veth && [ \$(uname -r) = $release ] && echo booted; exit 7" || echo $?
        done"#,
        folder.path().display()
    ));
    assert_eq!(said, "booted\n7\nbooted\n7\n");
}

fn kernel_ovs_works_on_a_host_that_has_just_booted() {
    let said = shell_here(&format!(
        "cd /tmp && {BINARY} kernels exec --kernel {KERNEL} sh -c 'unshare --time --monotonic -$(cut -d . -f 1 /proc/uptime) \
         {BINARY} run --datapath ovs-kernel --test verify --count 100 --repeat 1'"
    ));
    assert!(said.contains("ovs-kernel") && !said.contains("Failed"), "{said}");
}

fn zero_copy_carries_every_frame() {
    let flags = "--kernel newest --wire nic --datapath none,af-xdp --mode zerocopy --test verify --count 5k --size imix";
    let cases = passing(2, flags);
    for case in &cases {
        assert_eq!(
            (median(case, "verified_frames"), &case["observed"]["zero_copy"]),
            (5e3, &true.into())
        );
    }
    assert_eq!(cases[1]["observed"]["datapath_zero_copy"], true);
}
