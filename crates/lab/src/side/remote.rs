//! The datapath's side on another host, behind the user's own `ssh`.
//!
//! The remote command only prints a greeting, becomes root, and relays its input to the same side
//! process that a local lab uses. It also watches for the tester's heartbeat: when a cable is cut,
//! sshd takes hours to notice.

use std::io;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, Stdio};
use std::sync::{Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use hopbench_host::channel::Channel;
use hopbench_host::child::Owned;
use hopbench_host::interrupt;
use hopbench_host::nics::restorer::GIVING_BACK;
use hopbench_host::output::Output;
use hopbench_host::process::{Program, quoted};
use hopbench_model::error::{Context, Error, Result};
use hopbench_model::testbed::Dut;
use hopbench_model::user;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use super::SERVE_COMMAND;

/// The hidden command that runs [`stand_in`]. Its name and its greeting must never change.
pub const COMMAND: &str = "internal-remote-side";
/// The protocol's version. Raise it with any change to a request or a reply.
const PROTOCOL: u32 = 6;
const VERSION: &str = env!("CARGO_PKG_VERSION");

const HEARTBEAT: Duration = Duration::from_secs(2);
/// After this long with nothing heard, each end treats the connection as lost.
const SILENCE: Duration = Duration::from_secs(10);
const LOGGING_IN: Duration = Duration::from_secs(30);
/// A login script may print this many lines before the greeting.
const MOST_CHATTER: usize = 1000;

const SSH: Program = Program { name: "ssh", package: "openssh-client" };
const SUDO: Program = Program { name: "sudo", package: "sudo" };

/// The password prompt that the remote sudo is told to use, so that it can be recognised.
const PROMPT: &str = "hopbench-wants-the-password";
/// The remote sudo password. The user types it once, and it is reused for each lab. So the other
/// host needs no sudoers rule that outlasts the run.
static PASSWORD: OnceLock<String> = OnceLock::new();

#[derive(Serialize, Deserialize)]
struct Greeting {
    hopbench: String,
    protocol: u32,
    path: String,
    is_root: bool,
}

/// The command that puts this binary on the other host.
fn install(Dut { destination, .. }: &Dut, path: &str) -> String {
    let own = std::env::current_exe().unwrap_or_default().display().to_string();
    let [own, host, path] = [&own, destination, path].map(quoted);
    format!("scp {own} {host}:hopbench.new && ssh -t {host} sudo install hopbench.new {path}")
}

/// Why the command on the other host ended before it was ready.
fn fault(dut: &Dut, status: Option<i32>, greeting: Option<&Greeting>, said: &str) -> Error {
    let Dut { destination, binary } = dut;
    let host = quoted(destination);
    let path = if binary.contains('/') { binary } else { "/usr/local/bin/hopbench" };
    match (greeting, status) {
        (_, Some(255)) => Error::failed(format!("cannot log in to {destination}: {said}")).help(format!(
            "`ssh {host} true` must work with no question. For a key in an agent, run hopbench with \
             `sudo --preserve-env=SSH_AUTH_SOCK`"
        )),
        (Some(Greeting { path, .. }), _) => {
            let soon = jiff::Timestamp::now() + Duration::from_secs(2 * 24 * 3600);
            let rule = format!("$USER ALL=(root) NOTAFTER={} NOPASSWD: {path}", soon.strftime("%Y%m%d%H%M%SZ"));
            let rule = quoted(&format!("echo \"{rule}\" | sudo tee /etc/sudoers.d/hopbench"));
            Error::unsupported(format!("on {destination}, sudo does not run hopbench without a password: {said}"))
                .help(format!(
                    "run it at a terminal, where it asks for the password. Or give that user root through \
                     hopbench for two days: ssh -t {host} {rule}"
                ))
        }
        (None, Some(127)) => Error::unsupported(format!("{destination} has no {binary}"))
            .help(format!("{}; or give its path with --dut-binary", install(dut, path))),
        (None, _) => Error::unsupported(format!(
            "{binary} on {destination} is another version, or does not run there: {}",
            said.lines().next().unwrap_or("it said nothing")
        ))
        .help(install(dut, path)),
    }
}

/// Logs in. Returns a channel to a side that runs as root, and the standard error of `ssh` and that
/// side.
pub(super) fn connect(dut: &Dut) -> Result<(Channel, Output)> {
    let Dut { destination, binary } = dut;
    // The first login finds hopbench's path on the other host, and whether sudo runs it without a
    // password.
    let (greeting, refusal) = match log_in(dut, &[binary, COMMAND], None)? {
        Login::Root(channel, complaints) => return Ok((channel, complaints)),
        Login::Ended(Some(greeting), refusal) => (greeting, refusal),
        Login::Ended(None, error) => return Err(error),
    };
    if PASSWORD.get().is_none() {
        let typed = rpassword::prompt_password(format!("[sudo] password on {destination}: "));
        interrupt::check()?;
        let _ = PASSWORD.set(typed.map_err(|_no_terminal| refusal)?);
    }
    // With -k, sudo ignores cached credentials and always reads the password, so the password never
    // reaches the side as input.
    let sudo = ["sudo", "-k", "-S", "-p", PROMPT, "--", &greeting.path, COMMAND];
    match log_in(dut, &sudo, PASSWORD.get())? {
        Login::Root(channel, complaints) => Ok((channel, complaints)),
        Login::Ended(_, error) => Err(error),
    }
}

enum Login {
    Root(Channel, Output),
    /// The remote command exited. There is a greeting if hopbench started but could not become
    /// root.
    Ended(Option<Greeting>, Error),
}

fn log_in(dut: &Dut, command: &[&str], password: Option<&String>) -> Result<Login> {
    // ssh runs in its own process group, where it cannot prompt at the terminal, so it needs
    // BatchMode.
    let (interval, count) = (HEARTBEAT.as_secs(), SILENCE.as_secs() / HEARTBEAT.as_secs());
    let ssh = SSH.with(format!(
        "-T -o BatchMode=yes -o ConnectTimeout=15 -o ServerAliveInterval={interval} -o ServerAliveCountMax={count} --"
    ));
    let complaints = Output::new()?;
    let mut ssh =
        ssh.words([&dut.destination]).words(command.iter().map(|word| quoted(word))).command()?;
    ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(complaints.for_child()?);
    if let Some(user) = user::behind_sudo() {
        ssh.uid(user.uid).gid(user.gid);
    }
    let mut channel =
        Channel::to(Owned::spawn(&format!("hopbench on {}", dut.destination), &mut ssh)?);

    let mut unsent = password;
    let mut next_line = |channel: &mut Channel| {
        let input = channel.input();
        channel.line_while(LOGGING_IN, || {
            let said = complaints.text()?;
            let prompts = said.matches(PROMPT).count();
            if let Some(password) = unsent.take_if(|_| prompts == 1) {
                send(&input, &format!("{password}\n"));
            }
            if prompts > 1 { Err(not_root(dut, &said)) } else { Ok(()) }
        })
    };
    let mut last = None;
    for _ in 0..MOST_CHATTER {
        let Some(line) = next_line(&mut channel)? else { break };
        let Ok(greeting) = serde_json::from_str::<Greeting>(&line) else { continue };
        let Greeting { hopbench, protocol, path, is_root } = &greeting;
        if (hopbench.as_str(), *protocol) != (VERSION, PROTOCOL) {
            return Err(Error::unsupported(format!(
                "{} has hopbench {hopbench} with protocol {protocol}, and this is {VERSION} with {PROTOCOL}",
                dut.destination
            ))
            .help(install(dut, path)));
        }
        if *is_root {
            beat(&channel);
            return Ok(Login::Root(channel, complaints));
        }
        last = Some(greeting);
    }
    channel.close(Duration::from_secs(2));
    let status = channel.child.ended()?.and_then(|status| status.code());
    let said = complaints.text()?;
    let error = match password {
        Some(_) if status != Some(255) => not_root(dut, &said),
        _ => fault(dut, status, last.as_ref(), said.trim()),
    };
    Ok(Login::Ended(last, error))
}

fn not_root(dut: &Dut, said: &str) -> Error {
    Error::unsupported(format!(
        "on {}, sudo says: {}",
        dut.destination,
        said.replace(PROMPT, "").trim()
    ))
    .help("it wants the password of a user who may run hopbench as root")
}

/// Writes `text` to the channel. Returns `None` once the channel has been closed.
fn send(input: &Weak<Mutex<ChildStdin>>, text: &str) -> Option<()> {
    input.upgrade()?.lock().ok()?.write_all(text.as_bytes()).ok()
}

/// Starts a thread that sends an empty line as a heartbeat, until the channel is closed.
fn beat(channel: &Channel) {
    let input = channel.input();
    std::thread::spawn(move || {
        while send(&input, "\n").is_some() {
            std::thread::sleep(HEARTBEAT);
        }
    });
}

/// What runs on the other host.
pub fn stand_in() -> Result<()> {
    let path = std::env::current_exe().cannot("find this program")?.display().to_string();
    let is_root = rustix::process::geteuid().is_root();
    let greeting = Greeting { hopbench: VERSION.into(), protocol: PROTOCOL, path, is_root };
    // A login script may have left a line unfinished.
    writeln!(io::stdout(), "\n{}", serde_json::json!(greeting)).cannot("greet")?;
    if !is_root {
        return Err(SUDO.with("-n").words([&greeting.path, COMMAND]).command()?.exec())
            .cannot("run sudo");
    }

    interrupt::catch_signals()?;
    let mut command = Owned::own_command(SERVE_COMMAND);
    // A sudo without `secure_path` keeps the user's PATH, which may lack the sbin folders.
    let own = std::env::var("PATH").unwrap_or_default();
    command.env("PATH", format!("{own}:/usr/local/sbin:/usr/sbin:/sbin"));
    let mut side = Owned::spawn("the lab's datapath side", command.stdin(Stdio::piped()))?;
    let mut requests = side.inner.stdin.take().expect("the input is piped");
    let (input, mut bytes, mut heard) = (io::stdin(), [0; 1 << 16], Instant::now());
    while heard.elapsed() < SILENCE && !interrupt::raised() && side.ended()?.is_none() {
        if poll(
            &mut [PollFd::new(&input, PollFlags::IN)],
            Some(&Timespec { tv_sec: 1, tv_nsec: 0 }),
        ) == Ok(1)
        {
            match rustix::io::read(&input, &mut bytes) {
                Ok(len @ 1..) if requests.write_all(&bytes[..len]).is_ok() => {
                    heard = Instant::now()
                }
                _ => break,
            }
        }
    }
    drop(requests);
    // The side may not notice its closed input, if it is waiting for a datapath or blocked on a
    // reply that nobody reads. So signal it. Once it has been killed, its restorer gives the NICs
    // back.
    let is_lost = heard.elapsed() >= SILENCE;
    let _ = kill_process(Pid::from_child(&side.inner), Signal::TERM);
    side.wait_for(if is_lost { Duration::from_secs(5) } else { GIVING_BACK });
    Ok(())
}
