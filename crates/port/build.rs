//! Compiles the programs in bpf/ with clang.

use std::path::{Path, PathBuf};
use std::process::Command;

const PROGRAMS: [&str; 7] = ["tc", "trace", "steer", "empty", "forward", "redirects", "guest"];

fn main() {
    let variable = |name| std::env::var(name).expect("cargo sets it");
    let out = PathBuf::from(variable("OUT_DIR"));
    // Debian keeps <asm/types.h> in a folder for each architecture, which the BPF target lacks.
    let multiarch = format!("/usr/include/{}-linux-gnu", std::env::consts::ARCH);
    let target = if variable("CARGO_CFG_TARGET_ENDIAN") == "big" { "bpfeb" } else { "bpfel" };

    println!("cargo::rerun-if-changed=../../bpf");
    for program in PROGRAMS {
        let source = Path::new("../../bpf").join(format!("{program}.bpf.c"));
        let status = Command::new("clang")
            .args(["-target", target, "-O2", "-g", "-Wall", "-Werror", "-idirafter", &multiarch])
            .arg("-c")
            .arg(&source)
            .arg("-o")
            .arg(out.join(format!("{program}.o")))
            .status();
        if !status.is_ok_and(|status| status.success()) {
            println!(
                "cargo::error=cannot compile bpf/{program}.bpf.c, which needs clang and libbpf's \
                 headers: sudo apt-get install clang libbpf-dev, or sudo dnf install clang libbpf-devel"
            );
        }
    }
}
