//! The profiles as stacked bars and flame graphs. They are boxes of text, so that a name can be searched for and copied.

use hopbench_model::results::{Call, PARTS, Part};
use hopbench_model::units::RATIO;
use maud::{Markup, html};

use crate::digest::Digest;
use crate::grouped;
use crate::why::Split;

/// Deeper calls are not drawn.
const DEEPEST: usize = 160;

/// Neighbours in the table of parts get hues that are far apart.
fn colour(part: Option<&Part>) -> String {
    match PARTS[..PARTS.len() - 1]
        .iter()
        .position(|own| part.is_some_and(|part| part.name == own.name))
    {
        Some(nth) => format!("hsl({},62%,{}%)", nth * 7 % 16 * 22, 64 + 14 * (nth % 2)),
        None => "#ddd".into(),
    }
}

/// `calls` begins with a function at `depth`, and its caller has the share `whole`.
fn flames(calls: &[Call], depth: usize, whole: f64, split: Split) -> Markup {
    html! {
        @for own in calls.chunk_by(|_, next| next.0 > depth).filter(|_| depth < DEEPEST) {
            @let Call(_, name, share) = &own[0];
            div style=(format!("width:{:.1}%", 100.0 * share / whole)) {
                p title={ (name) ": " (split.show(*share)) } style={ "background:" (colour(Part::of_function(name))) } { (name) }
                (flames(&own[1..], depth + 1, *share, split))
            }
        }
    }
}

pub fn all(digest: &Digest) -> Markup {
    let measured = digest.measured();
    let splits: Vec<_> =
        measured.into_iter().filter_map(|result| Some((result, Split::of(result)?))).collect();
    let is_used =
        |part: &&Part| splits.iter().any(|(_, split)| split.profile.parts.contains_key(part.name));
    let cost = |split: &Split| split.cost.map_or(1.0, |cost| cost.0);
    html! {
        @if !splits.is_empty() {
            h2 { "Profiles" }
            ul.legend { @for part in PARTS.iter().filter(is_used) { li { i style={ "background:" (colour(Some(part))) } {} (part.label) } } }
            p.note { "Each bar is a case's busy time for a frame. Open it for the flame graph, in which callers are above their callees." }
        }
        // Figures of different tests or wires never share a scale.
        @for (_, group) in grouped(&splits, |(result, _)| (result.setting("test"), result.setting("wire"))) {
            @let most = group.iter().map(|(_, split)| cost(split)).fold(f64::MIN_POSITIVE, f64::max);
            h3 { (group[0].0.setting("test")) " on " (group[0].0.setting("wire")) }
            @for (result, split) in group {
                details.profile {
                    summary {
                        (digest.names.case(result)) @if split.cost.is_some() { ": " (split.show(1.0)) }
                        span.stack style=(format!("width:{:.1}%", 100.0 * cost(&split) / most)) {
                            @for part in &PARTS { @if let Some(share) = split.profile.parts.get(part.name) {
                                span title={ (part.label) ": " (split.show(*share)) } style=(format!("flex:{:.1};background:{}", 1e3 * share, colour(Some(part)))) {}
                            } }
                        }
                    }
                    p.note { (split.profile.samples) " samples of " (split.profile.event) "; " (RATIO.show(split.profile.unnamed)) " in functions with no name." }
                    div.flames { (flames(&split.profile.calls, 0, 1.0, split)) }
                }
            }
        }
    }
}
