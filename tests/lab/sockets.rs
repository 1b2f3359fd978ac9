//! `send` and `recv` on vhost-user and memif sockets, with a real testpmd that has no other ports.

use std::os::unix::net::UnixListener;
use std::process::Stdio;

use serde_json::json;

use crate::support::*;

crate::tests![
    send_and_recv_cross_testpmd_as_client_and_as_server,
    send_and_recv_cross_testpmd_by_memif,
    recv_fails_cleanly_when_the_other_side_goes,
    a_socket_that_is_no_device_is_named,
];

/// Forwards between the sockets `a` and `b` in its folder, each with these `options`.
fn testpmd(options: &str) -> (Hopbench, [String; 2]) {
    let cpu = allowed_cpus()[1];
    let arguments = format!(
        "--lcores 0@{cpu},1@{cpu} --no-huge -m 128 --no-pci --no-shconf --no-telemetry \
         --vdev net_vhost0,iface=a,queues=2{options} --vdev net_vhost1,iface=b,queues=2{options} \
         -- --total-num-mbufs=8192 --rxq=2 --txq=2 --no-flush-rx --no-mlockall"
    );
    // It runs until its input closes.
    let testpmd = Hopbench::start_with("dpdk-testpmd", &arguments, |command| {
        command.stdin(Stdio::piped());
    });
    let paths = ["a", "b"].map(|name| testpmd.folder.path().join(name));
    wait_for("its sockets", || (options.contains("client") || paths[1].exists()).then_some(()));
    (testpmd, paths.map(|path| format!("virtio:{}", path.display())))
}

fn listen(arguments: &str) -> Hopbench {
    let recv = Hopbench::start(&format!("recv --json --queues 2 {arguments}"));
    wait_for("recv to listen", || recv.errors().contains("listening").then_some(()));
    recv
}

fn send_and_recv_cross_testpmd_as_client_and_as_server() {
    // All of them fit in the rings, whatever stalls.
    const FRAMES: &str = "--count 200 --verify";
    for (options, role) in [("", ""), (",client=1", "--server")] {
        let (testpmd, [a, b]) = testpmd(options);
        let recv = listen(&format!("{b} {FRAMES} {role}"));
        let send =
            format!("send {a} {FRAMES} --queues 2 --size 64+9018 --ring split --json {role}");
        assert_eq!(Hopbench::start(&send).exits(0).summary()["observed"]["ring"], "split");
        let heard = recv.exits(0).summary();
        assert_eq!((&heard["ledger"]["received"], &heard["streams"]), (&json!(200), &json!(2)));
        assert_eq!(heard["observed"]["ring"], "packed+in-order+mergeable");

        let both = Hopbench::start(&format!("send {a} --recv {b} {FRAMES} --json {role}")).exits(0);
        assert_eq!(both.summary()["recv"]["latency"]["samples"], 200);
        // A server leaves no socket behind.
        assert_eq!(testpmd.folder.path().join("a").exists(), role.is_empty());
    }
}

fn send_and_recv_cross_testpmd_by_memif() {
    let (cpu, folder) = (allowed_cpus()[1], tempfile::tempdir().unwrap());
    let [a, b] = ["a", "b"].map(|name| folder.path().join(name).display().to_string());
    let server = "role=server,socket-abstract=no,socket";
    let arguments = format!(
        "--lcores 0@{cpu},1@{cpu} --no-huge -m 128 --no-pci --no-shconf --no-telemetry \
         --vdev net_memif0,{server}={a} --vdev net_memif1,{server}={b} \
         -- --total-num-mbufs=8192 --no-flush-rx --no-mlockall --disable-link-check"
    );
    let send = format!(
        "send memif:{a} --recv memif:{b} --count 500 --rate 5kpps --size imix --verify --json"
    );
    assert!(Hopbench::start(&send).exits(2).errors().contains("start the other side first"));
    let testpmd =
        Hopbench::start_with("stdbuf", &format!("-oL dpdk-testpmd {arguments}"), |command| {
            command.stdin(Stdio::piped());
        });
    wait_for("it to forward", || testpmd.output().contains("Press enter").then_some(()));
    assert_eq!(Hopbench::start(&send).exits(0).summary()["recv"]["latency"]["samples"], 500);
}

fn recv_fails_cleanly_when_the_other_side_goes() {
    let (testpmd, [_, b]) = testpmd("");
    let recv = listen(&b);
    drop(testpmd);
    let recv = recv.exits(1);
    assert!(recv.errors().contains("the other side has gone"));
    assert_eq!(recv.summary()["ledger"]["received"], 0);
}

fn a_socket_that_is_no_device_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let errors = |flags: &str, status| {
        Hopbench::start(&format!("send virtio:{} {flags}", path.display())).exits(status).errors()
    };
    assert!(errors("", 2).contains("give --server"));
    let _silent = UnixListener::bind(&path).unwrap();
    assert!(errors("--server", 2).contains("Address already in use"));
    assert!(errors("", 1).contains("gave no answer"));
}
