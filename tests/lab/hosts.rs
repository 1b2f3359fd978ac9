//! Namespaces that stand in for hosts, with veths of four queues for their NICs.
//!
//! ```text
//! tester               datapath
//!   t0 ───────────────── d0
//!   t1 ───────────────── d1
//!   control ──────────── control      sshd listens here, and nowhere else
//! ```

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::support::*;

const ADDRESS: &str = "198.18.200.2";
const SESAME: &str = "$5$hopbench$XIjTscDtz3l7Ug7PbqHuvNdB0BpDiLlw60GKoQLBc39";
/// The user who has run sudo on the tester's host.
const NOBODY: u32 = 65534;

/// Runs a script that must succeed, with the sysfs of the calling thread's namespace.
#[track_caller]
pub fn shell(script: &str) -> String {
    shell_under(&["unshare", "--mount"], &format!("mount -t sysfs sysfs /sys\n{script}"))
}

/// The same in the first namespace, with mounts of its own.
#[track_caller]
pub fn shell_here(script: &str) -> String {
    shell_under(&["unshare", "--mount"], script)
}

#[track_caller]
fn shell_under(prefix: &[&str], script: &str) -> String {
    let mut command = Command::new(prefix[0]);
    let output = command.args(&prefix[1..]).args(["sh", "-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn lay_cables() {
    shell(
        "queues='numtxqueues 4 numrxqueues 4'
        for n in 0 1; do
            ip link add t$n up $queues type veth peer name d$n $queues
            ip link set d$n up
        done",
    );
}

/// A script that prints all that can be read of those interfaces, by other means than hopbench's.
pub fn settings_of(interfaces: &str) -> String {
    format!(
        "for name in {interfaces}; do
            ip -details -oneline link show $name | sed -E 's/^[^<]*//; s/ link-netnsid [0-9]+//; s/_timer +[0-9.]+//g'
            ip -oneline address show $name | cut -d ' ' -f 2- | sed 's/tentative //'
            ip route show table all dev $name | sed '/^local fe80/d'
            ip neighbour show dev $name nud permanent
            ethtool --show-features $name
            ethtool --show-channels $name 2>&1 || true
            ethtool --show-pause $name 2>&1 | grep -v negotiated || true
            tc qdisc show dev $name
            grep -rs '' /proc/sys/net/ipv?/conf/$name || true
            (cd /sys/class/net/$name && grep '' threaded napi_defer_hard_irqs gro_flush_timeout queues/*/rps_cpus)
        done"
    )
}

#[track_caller]
pub fn assert_unchanged(now: &str, before: &str) {
    let only_in = |one: &str, other: &str| -> Vec<String> {
        let is_own = |line: &&str| one.matches(line).count() != other.matches(line).count();
        one.lines().filter(is_own).map(String::from).collect()
    };
    assert!(now == before, "{:#?} became {:#?}", only_in(before, now), only_in(now, before));
}

/// The datapath's host. It has users, a /run and a boot id of its own.
pub struct Dut {
    sshd: Child,
    /// With `ssh`, which is the real one with the tester's configuration.
    folder: TempDir,
}

impl Dut {
    /// It lays the cables from the calling thread's namespace. `root` and `admin` may run hopbench there,
    /// and `guest` with the password `sesame`.
    pub fn start() -> Dut {
        let folder = tempfile::tempdir().unwrap();
        let here = folder.path().display();
        let files = [
            (
                "sshd_config",
                format!(
                    "ListenAddress {ADDRESS}\nHostKey {here}/host\nAuthorizedKeysFile {here}/user.pub\n\
                     StrictModes no\nPidFile none\nPasswordAuthentication no\n"
                ),
            ),
            (
                "config",
                format!(
                    "Host dut\nHostName {ADDRESS}\nIdentityFile {here}/user\nIdentitiesOnly yes\n\
                     UserKnownHostsFile {here}/known_hosts\nStrictHostKeyChecking yes\n"
                ),
            ),
            (
                "passwd",
                "root:*:0:0::/run:/bin/sh\nsshd:*:101:65534::/run:/bin/false\n\
                 admin:*:64001:65534::/run:/bin/sh\nguest:x:64002:65534::/run:/bin/sh\n"
                    .into(),
            ),
            ("shadow", format!("root:*:::::::\nadmin:*:::::::\nguest:{SESAME}:::::::\n")),
            (
                "sudoers",
                "Defaults !fqdn\nadmin ALL=(root) NOPASSWD: /usr/local/bin/hopbench\nguest ALL=(root) ALL\n".into(),
            ),
            ("boot_id", "another\n".into()),
            (
                "ssh",
                format!(
                    "#!/bin/sh\nexec {} -F {here}/config \"$@\"\n",
                    which::which("ssh").unwrap().display()
                ),
            ),
        ];
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        shell(&format!(
            "cd {here} && chmod 755 ssh && chmod 440 sudoers
            for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key; done
            echo {ADDRESS} $(cat host.pub) >known_hosts"
        ));
        chown(folder.path().join("user"), Some(NOBODY), None).unwrap();

        let boot = format!(
            "cd {here}
            mount -t sysfs sysfs /sys
            mount -t tmpfs -o mode=755 tmpfs /run
            mount -t tmpfs -o mode=755 tmpfs /usr/local/bin
            mkdir /run/sshd && touch /usr/local/bin/hopbench
            mount --bind {BINARY} /usr/local/bin/hopbench
            for file in passwd shadow sudoers; do mount --bind $file /etc/$file; done
            mount --bind boot_id /proc/sys/kernel/random/boot_id
            touch booted
            read -r _
            exec timeout 300 /usr/sbin/sshd -D -E log -f sshd_config"
        );
        let mut sshd = Command::new("unshare");
        sshd.args(["--net", "--mount", "sh", "-ec", &boot]).stdin(Stdio::piped());
        let mut dut = Dut { sshd: sshd.spawn().unwrap(), folder };
        wait_for("the other host", || dut.folder.path().join("booted").exists().then_some(()));

        lay_cables();
        let pid = dut.sshd.id();
        shell(&format!(
            "ip link add control up type veth peer name control netns {pid}
            ip address add 198.18.200.1/30 dev control
            for name in d0 d1; do ip link set $name netns {pid}; done"
        ));
        dut.shell(&format!(
            "for name in d0 d1 control; do ip link set $name up; done
            ip address add {ADDRESS}/30 dev control"
        ));
        std::io::Write::write_all(dut.sshd.stdin.as_mut().unwrap(), b"\n").unwrap();
        wait_for("sshd", || dut.shell("ss -Hltn").contains(ADDRESS).then_some(()));
        dut
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        shell_under(
            &["nsenter", "--net", "--mount", "--target", &self.sshd.id().to_string()],
            script,
        )
    }

    /// The processes that logins have started, and that are still running.
    pub fn programs(&self) -> Vec<procfs::process::Stat> {
        let mut all = descendants_of(self.sshd.id() as i32);
        all.retain(|process| !process.comm.starts_with("sshd"));
        all
    }

    /// Starts hopbench on the tester's host, as under sudo, and with no terminal.
    pub fn hopbench(&self, arguments: &str) -> Hopbench {
        self.start_program("setsid", &format!("--wait {BINARY} {arguments}"), |_| ())
    }

    /// The same at a terminal, where `typed` is typed once it asks. All that it shows is its output.
    pub fn hopbench_at_terminal(&self, arguments: &str, typed: &str) -> Hopbench {
        let (keys, mut keyboard) = std::io::pipe().unwrap();
        let run = self.start_program("script", "--quiet --return /dev/null --command", |command| {
            command.arg(format!("{BINARY} {arguments}")).stdin(keys);
        });
        wait_for("the question", || run.output().contains("password on").then_some(()));
        // It turns the echo off after it has asked.
        std::thread::sleep(std::time::Duration::from_millis(200));
        std::io::Write::write_all(&mut keyboard, typed.as_bytes()).unwrap();
        run
    }

    fn start_program(
        &self,
        program: &str,
        arguments: &str,
        change: impl FnOnce(&mut Command),
    ) -> Hopbench {
        let path = format!("{}:{}", self.folder.path().display(), std::env::var("PATH").unwrap());
        Hopbench::start_with(program, arguments, |command| {
            change(command);
            command.env("PATH", path);
            command.envs(["SUDO_UID", "SUDO_GID"].map(|name| (name, NOBODY.to_string())));
        })
    }

    /// Writes a file that hopbench can read, and gives its path.
    pub fn file(&self, name: &str, text: &str) -> String {
        let path = self.folder.path().join(name);
        fs::write(&path, text).unwrap();
        path.display().to_string()
    }

    /// The flag for a testbed of both hosts. They still share their CPUs.
    pub fn testbed(&self, user: &str) -> String {
        let cpus = allowed_cpus();
        let text = format!(
            "tester-ports = ['t0', 't1']\ndatapath-ports = ['d0', 'd1']\ndut = '{user}@dut'\n\
             tester-cpus = {}\ndatapath-cpus = {}\ntune = 'all'\n",
            cpus[0], cpus[1]
        );
        format!("--testbed {}", self.file(&format!("{user}.toml"), &text))
    }
}

impl Drop for Dut {
    fn drop(&mut self) {
        // A session whose link was cut would wait for hours.
        let pid = self.sshd.id() as i32;
        for pid in descendants_of(pid).iter().map(|process| process.pid).chain([pid]) {
            let pid = rustix::process::Pid::from_raw(pid).unwrap();
            let _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL);
        }
        let _ = self.sshd.wait();
    }
}
