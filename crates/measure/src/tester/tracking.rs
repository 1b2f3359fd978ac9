//! What the tester does for a datapath that tracks connections: it opens them, and proves that a firewall is one.

use std::time::Duration;

use hopbench_model::error::{Error, ErrorKind, Result};
use hopbench_model::plan::jobs::denied;
use hopbench_model::plan::{Guest, Rules, Setup, Topology};
use hopbench_traffic::{Field, Flows, Greets, Popularity, Proto, Schedule, Shape, Traffic, Values};

use super::ports::Ports;
use super::probe::{FEW, probe_schedule};
use super::{PROBE_FOR, Tester};

/// The time for one try of a probe that may well fail.
const BRIEF: Duration = Duration::from_millis(300);
const LONGEST_OPENING: Duration = Duration::from_secs(300);

impl Tester {
    /// Finds out whether the datapath tracks connections. If it does, frames get replies from now on, and those may let
    /// frames through where the first probe, which had that `outcome`, found none.
    pub(super) fn meet_tracker(&mut self, outcome: Result<()>) -> Result<()> {
        let Setup { shape, topology, rules, .. } = self.setup.clone();
        let is_plain = self.ports.is_some() && shape.replay.is_none() && shape.tunnel.is_none();
        if !is_plain
            || !self.setup.may_track()
            || outcome.as_ref().is_err_and(|error| error.kind != ErrorKind::Failed)
        {
            return outcome;
        }
        // A strict firewall drops a TCP segment that opens no connection, and keeps no entry for it.
        let has_entries =
            self.lab.counters().is_ok_and(|all| all.table.is_some_and(|table| table.entries > 0));
        if !(has_entries || (outcome.is_err() && shape.proto == Proto::Tcp)) {
            return outcome;
        }
        self.has_replies = if topology == Topology::Pvp && self.setup.has_guest(Guest::Builtin) {
            self.set_guest_replies(true);
            let is_through = self.probe(BRIEF).is_ok();
            self.set_guest_replies(is_through);
            is_through
        } else {
            self.setup.is_between_two_ports() && self.has_handshakes().unwrap_or(false)
        };
        match rules {
            _ if !self.has_replies && rules.tracks_connections() => outcome
                .and(Err(Error::failed("frames cross the datapath, and their replies do not"))),
            _ if !self.has_replies => outcome,
            Rules::Firewall if !self.setup.is_users() => self.prove_firewall(),
            _ => Ok(()),
        }
    }

    fn set_guest_replies(&mut self, replies: bool) {
        self.ports
            .iter_mut()
            .flat_map(Ports::inboxes)
            .for_each(|inbox| inbox.guest.replies = replies);
    }

    fn has_handshakes(&mut self) -> Result<bool> {
        if self.ports.as_mut().is_some_and(|ports| ports.way_back().is_none()) {
            self.lab.blueprint.devices.iter_mut().for_each(|devices| devices.is_two_way = true);
            self.reopen(&self.setup.clone(), PROBE_FOR)?;
        }
        let greetings = self.traffic.in_turn().greeting(Greets::All);
        let schedule =
            Schedule { count: Some(greetings.flow_count().min(FEW)), ..probe_schedule(1) };
        // Open vSwitch takes its slow path for the first frames of each kind.
        for _ in 0..3 {
            self.lab.side.flush_table()?;
            if self.rehearse(&greetings, schedule)? > 0 {
                self.ports.iter_mut().for_each(|ports| ports.greets_new_flows = true);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Empties the table, and opens a connection for each flow, as far as the table has room.
    pub(super) fn open_connections(&mut self, traffic: &Traffic) -> Result<()> {
        let (greetings, flows) = (traffic.in_turn().greeting(Greets::All), traffic.flow_count());
        let schedule = Schedule { pace: None, duration: Some(LONGEST_OPENING), count: Some(flows) };
        let mut opened = 0;
        for _ in 0..3 {
            self.lab.side.flush_table()?;
            opened = self.rehearse(&greetings, schedule)?;
            let table = self.lab.counters()?.table.and_then(|table| table.since(table));
            let is_full = table.is_some_and(|table| table.is_full());
            self.ports.iter_mut().for_each(|ports| ports.is_table_full = is_full);
            // A user's rules may deny some flows, and flows that differ only in their MACs are one connection.
            if opened == flows || self.setup.is_users() || is_full {
                return Ok(());
            }
        }
        Err(Error::failed(format!("only {opened} of {flows} connections could be opened")))
    }

    /// One flow like the case's first, with those values.
    fn single_flow(&self, values: &[Values]) -> Traffic {
        let own = &self.setup.shape;
        let is_kept =
            |old: &&Values| !old.varies() && values.iter().all(|new| new.field != old.field);
        let fields = own.fields.iter().filter(is_kept).chain(values).copied().collect();
        let shape = Shape {
            fields,
            flows: Flows::default(),
            popularity: Popularity::Even,
            churn: None,
            ipv6: own.is_ipv6(),
            ..own.clone()
        };
        Setup { shape, ..self.setup.clone() }.traffic()
    }

    /// The last rule of its list must deny a flow, and the far end must not be able to open one.
    fn prove_firewall(&mut self) -> Result<()> {
        let (source, port) = denied(self.setup.acl_rules - 1, self.setup.shape.is_ipv6());
        let port = Field::DstPort.fixed(&port.to_string())?;
        let (forbidden, unasked) = (
            self.single_flow(&[Field::SrcIp.fixed(&source.to_string())?, port]),
            self.single_flow(&[port]),
        );
        for (traffic, is_back, what) in [
            (forbidden, false, "that its access list denies"),
            (unasked, true, "that the far end began"),
        ] {
            let (ports, _, id) = self.next_stream(false)?;
            if ports.crosses(&traffic, is_back, id)? {
                return Err(Error::failed(format!("the firewall let a flow through {what}")));
            }
        }
        Ok(())
    }
}
