//! What differs between the kinds of CPU whose virtual machines we boot.

use crate::process::Program;

pub struct Architecture {
    pub qemu: Program,
    /// QEMU's arguments for the machine, if it has no default.
    pub machine: &'static str,
    /// Those for an emulated CPU, and for one whose instructions are counted.
    pub emulated: &'static str,
    pub counted: &'static str,
    pub console: &'static str,
    /// Where the image is in a kernel's build tree.
    pub built_image: &'static str,
    /// The dynamic loader's path in every program that is linked with glibc.
    pub loader: &'static str,
}

const X86_64: Architecture = Architecture {
    qemu: Program { name: "qemu-system-x86_64", package: "qemu-system-x86" },
    machine: "",
    emulated: "-cpu max",
    // Each round of a string instruction counts, and without ERMS a round moves eight bytes in place of one.
    counted: "-cpu max,erms=off",
    console: "ttyS0",
    built_image: "arch/x86/boot/bzImage",
    loader: "/lib64/ld-linux-x86-64.so.2",
};

const AARCH64: Architecture = Architecture {
    qemu: Program { name: "qemu-system-aarch64", package: "qemu-system-arm" },
    machine: "-machine virt,gic-version=max",
    // `max` has pointer authentication, which is slow to emulate. With EL2, a guest inside has KVM, and is not emulated twice.
    emulated: "-cpu neoverse-n1 -machine virtualization=on",
    counted: "-cpu neoverse-n1",
    console: "ttyAMA0",
    built_image: "arch/arm64/boot/Image",
    loader: "/lib/ld-linux-aarch64.so.1",
};

pub const THIS: Architecture = if cfg!(target_arch = "aarch64") { AARCH64 } else { X86_64 };
