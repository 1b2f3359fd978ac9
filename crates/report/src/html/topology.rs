//! A diagram of each lab that a run had, with its CPUs.

use std::collections::BTreeSet;

use hopbench_model::results::{CaseResult, ThreadUse, Trial};
use maud::{Markup, html};

use crate::chart::Colour;
use crate::digest::Digest;
use crate::grouped;

fn cpus(numbers: impl Iterator<Item = usize>) -> String {
    let numbers: Vec<String> =
        numbers.collect::<BTreeSet<_>>().iter().map(usize::to_string).collect();
    if numbers.is_empty() { String::new() } else { format!("CPU {}", numbers.join(", ")) }
}

pub fn diagrams(digest: &Digest) -> Markup {
    let all = digest.measured();
    let tester = cpus(digest.results.host.pinning.tester.all().iter().map(|cpu| cpu.0));
    let lab = |result: &CaseResult| {
        let is_two_way =
            result.setting("direction") == "both" || result.test().is_some_and(|test| test.is_tcp);
        (["topology", "wire", "guest"].map(|name| result.setting(name).to_owned()), is_two_way)
    };
    let diagram = |([topology, wire, guest], is_two_way): &([String; 3], bool),
                   results: &[&CaseResult]| {
        let on = |threads: fn(&Trial) -> &[ThreadUse]| {
            cpus(
                results
                    .iter()
                    .flat_map(|result| result.result_trials())
                    .flat_map(threads)
                    .map(|thread| thread.cpu),
            )
        };
        let guest_cpus = match guest.as_str() {
            "builtin" => tester.clone(),
            _ => on(|trial| trial.guests.as_ref().map_or(&[], |guests| &guests.threads)),
        };
        let is_vhost = |result: &&CaseResult| {
            result.datapath().is_some_and(|datapath| datapath.takes_vhost_user)
        };
        let to_guest: BTreeSet<&str> =
            results.iter().map(|r| if is_vhost(r) { "vhost-user" } else { "tap" }).collect();
        let arrow =
            if *is_two_way || ["pvp", "loop"].contains(&topology.as_str()) { "⇄" } else { "→" };
        let link = |name: &str| html! { div.link { b { (arrow) } small { (name) } } };
        let party = |name: &str, cpus: &str| html! { div.party { b { (name) } small { (cpus) } } };
        html! {
            h3 { (topology) " on " (wire) }
            div.lab {
                @if topology != "loop" { (party("tester", &tester)) (link(wire)) }
                div.party {
                    @for (name, same) in grouped(results, |result| result.setting("datapath")) {
                        b { i style={ "background:" (Colour::of(same[0]).css()) } {} (name) }
                    }
                    small { (on(|trial| &trial.cpu.threads)) }
                }
                @if topology == "p2p" {
                    (link(wire)) (party("tester", &tester))
                } @else {
                    (link(&Vec::from_iter(to_guest).join(" or "))) (party(&format!("{guest} guest"), &guest_cpus))
                }
            }
        }
    };
    html! { @for (kind, results) in grouped(&all, lab) { (diagram(&kind, &results)) } }
}
