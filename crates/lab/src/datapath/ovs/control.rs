//! Asks ovs-vswitchd what `ovs-appctl` would, over its control socket. To start that program for each reading would
//! take longer than a trial's slices.

use std::io::{BufReader, Write};
use std::os::unix::net::UnixStream;

use hopbench_host::process::TIME_OUT;
use hopbench_model::error::{Context, Error, Result};
use serde::Deserialize;

use super::{DAEMON, FOLDER};
use crate::node::Node;

#[derive(Deserialize)]
struct Reply {
    result: Option<String>,
    error: Option<String>,
}

fn exchange(command: &str) -> std::io::Result<Reply> {
    let pid = std::fs::read_to_string(format!("{FOLDER}/{DAEMON}.pid"))?;
    let mut socket = UnixStream::connect(format!("{FOLDER}/{DAEMON}.{}.ctl", pid.trim()))?;
    socket.set_read_timeout(Some(TIME_OUT))?;
    let words: Vec<&str> = command.split(' ').collect();
    let request = serde_json::json!({ "id": 0, "method": words[0], "params": words[1..] });
    socket.write_all(request.to_string().as_bytes())?;
    Ok(Reply::deserialize(&mut serde_json::Deserializer::from_reader(BufReader::new(socket)))?)
}

/// It must be called on the datapath's side, which has the daemon's /run.
pub fn ask(node: &mut Node, command: &str) -> Result<String> {
    let reply = exchange(command);
    node.check_alive()?;
    if reply.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock) {
        return Err(Error::of_daemon(DAEMON, format!("gave no answer in {TIME_OUT:?}")));
    }
    let Reply { result, error } = reply.cannot(format!("ask {DAEMON} for {command}"))?;
    result.ok_or_else(|| {
        Error::of_daemon(DAEMON, format!("refused {command}: {}", error.unwrap_or_default().trim()))
    })
}
