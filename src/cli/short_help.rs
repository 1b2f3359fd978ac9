//! What `-h` shows of the commands that have many flags. `--help` has them all.

use clap::Command;

/// The flags that most runs need, each with one line.
pub const RUN: &[(&str, &str)] = &[
    ("plan", "A study or a TOML file [default: the quick comparison]"),
    ("datapath", "bridge, route, tc, xdp, af-xdp, ovs-dpdk, testpmd and more"),
    ("test", "max, cost, latency, verify, ndr, tcp-rr and more"),
    ("rules", "port, learning, l3, firewall, nat, vxlan, geneve"),
    ("size", "Bytes in a frame, or imix"),
    ("flows", "l2:N for N source MACs, l3:N for N 5-tuples"),
    ("xdp-object", "Your own XDP programs, as in old.o,new.o"),
    ("command", "Your own datapath, as a shell command"),
    ("kernel", "Run in a virtual machine on that kernel"),
    ("gate", "Exit with 1 on a regression of more than this"),
    ("profile", "Say where the time goes"),
    ("out", "A new folder for the results"),
];

pub const SEND: &[(&str, &str)] = &[
    ("port", "An interface, virtio:SOCKET, memif:SOCKET or pcap:FILE"),
    ("rate", "As in 100kpps or 1Gbps [default: as fast as it can]"),
    ("duration", "Stop after this long [default: 10s]"),
    ("count", "Stop after this many frames"),
    ("size", "Bytes in a frame, or imix"),
    ("flows", "l2:N for N source MACs, l3:N for N 5-tuples"),
    ("recv", "Receive the frames there, for their loss and latency"),
    ("verify", "Give each frame a payload that can be checked"),
    ("pcap", "Replay a capture"),
    ("json", "Print the summary as JSON"),
];

/// Has the short help of a subcommand list just those flags.
pub fn of(command: Command, flags: &[(&str, &str)]) -> Command {
    let line = |(id, help): &(&str, &str)| {
        let flag =
            command.get_arguments().find(|flag| flag.get_id() == id).expect("there is such a flag");
        let value = flag
            .get_value_names()
            .filter(|_| flag.get_action().takes_values())
            .map(|names| names[0].to_string());
        let name = match flag.get_long() {
            Some(long) => format!("--{long} {}", value.unwrap_or_default()),
            None => value.unwrap_or(id.to_uppercase()),
        };
        format!("  {name:18} {help}\n")
    };
    let lines: String = flags.iter().map(line).collect();
    let text = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{lines}\n--help has every flag, in groups.\n"
    );
    command.help_template(text)
}
