//! The interfaces that a forwarder is given.

use hopbench_host::links;
use hopbench_host::namespace::Namespace;
use hopbench_host::nics::guard;
use hopbench_host::sysfs::read_value;
use hopbench_model::error::{Error, Result};
use hopbench_port::OpenError;
use hopbench_port::forward::{Link, MOST_INTERFACES, MOST_MEMBERS, Member, Role, Table};
use macaddr::MacAddr6;

/// A bond sends on the members that are active and have a link. This is asked every second, so it starts no program.
fn role_in_bond(name: &str) -> Result<Role> {
    let here = Namespace::current()?;
    let is = |file, value| {
        let path = here.interfaces().join(name).join("bonding_slave").join(file);
        read_value(path).is_some_and(|own| own == value)
    };
    Ok(if is("state", "active") && is("mii_status", "up") { Role::Member } else { Role::Standby })
}

/// Looks up the interfaces, and returns a table with no entries and their largest MTU. In a
/// cross-connect each port forwards to the other, and a single port forwards to itself.
pub fn find(names: &[String], is_cross_connect: bool) -> Result<(Table, usize)> {
    let (all, mut table, mut mtu) = (links::all()?, Table { links: Vec::new(), entries: None }, 0);
    for (nth, name) in (0..).zip(names) {
        let link = links::named(name, &all, "")?;
        let member = |link: &links::Link, role| Member { name: link.name.clone(), role };
        let members: Vec<Member> = match link.is_a("bond") {
            true => link
                .members(&all)
                .map(|link| Ok(member(link, role_in_bond(&link.name)?)))
                .collect::<Result<_>>()?,
            false => vec![member(link, Role::Alone)],
        };
        if !(1..=MOST_MEMBERS).contains(&members.len()) {
            return Err(Error::usage(format!("{name} must have from 1 to {MOST_MEMBERS} members")));
        }
        if let Some((_, twice)) =
            table.members().find(|(_, old)| members.iter().any(|new| new.name == old.name))
        {
            return Err(Error::usage(format!("{} is given twice", twice.name)));
        }
        mtu = mtu.max(link.mtu);
        let mac = link.address.parse().map(MacAddr6::into_array).unwrap_or_default();
        let fallback = is_cross_connect.then(|| (nth + 1) % names.len() as u16);
        table.links.push(Link { name: name.clone(), mac, vlan: 0, fallback, members });
        if table.members().count() > MOST_INTERFACES {
            return Err(Error::usage(format!("it takes up to {MOST_INTERFACES} interfaces")));
        }
    }
    Ok((table, mtu))
}

/// Updates which bond members are active, and returns whether any has changed.
pub fn follow_bonds(table: &mut Table) -> Result<bool> {
    let members = table.links.iter_mut().flat_map(|link| &mut link.members);
    let mut has_changed = false;
    for member in members.filter(|member| member.role != Role::Alone) {
        let role = role_in_bond(&member.name)?;
        has_changed |= std::mem::replace(&mut member.role, role) != role;
    }
    Ok(has_changed)
}

/// Fails if a port already has an XDP program. Call it before changing anything on the ports.
pub fn check_no_program(table: &Table) -> Result<(), OpenError> {
    let all = links::all().unwrap_or_default();
    let is_taken = |link: &&links::Link| {
        link.has_xdp_program() && table.members().any(|(_, member)| member.name == link.name)
    };
    all.iter().find(is_taken).map_or(Ok(()), |link| Err(OpenError::ProgramInUse(link.name.clone())))
}

/// Fails if the table would divert the host's own traffic from its stack.
pub fn check_not_live(table: &Table) -> Result<()> {
    let all = links::all()?;
    for port in table.links.iter().filter(|port| port.fallback.is_some()) {
        let link = links::named(&port.name, &all, "")?;
        if table.entries.is_none() {
            guard::check_not_live(
                link,
                &all,
                "a cross-connect would take all its frames from this host",
            )?;
        }
        // Frames to the port's own MAC still reach the stack. Frames to a stacked device with
        // another MAC would go to the port's default.
        for upper in
            link.with_those_above(&all).into_iter().filter(|upper| upper.address != link.address)
        {
            guard::check_not_live(
                upper,
                &all,
                &format!("the default of {} would take its frames", port.name),
            )?;
        }
    }
    Ok(())
}
