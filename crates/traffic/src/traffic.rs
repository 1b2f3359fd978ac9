//! Validates a [`Shape`], and turns it into traffic that can be sent.

use std::fmt;
use std::sync::Arc;

use crate::field::{Field, Kind, MOST_FLOWS, Values};
use crate::flows::{FlowCycle, SOURCE_ADDRESSES};
use crate::head::Head;
use crate::popularity::Zipf;
use crate::quantity::{ParseError, refuse};
use crate::replay::Signed;
use crate::shape::Shape;
use crate::shuffle::Shuffle;
use crate::{Flows, FrameSize, Popularity, Sizes, Timeline, Tunnel};

impl Shape {
    fn flow_cycle(&self) -> Result<FlowCycle, ParseError> {
        let are_tuples =
            !matches!(self.flows, Flows::L2(2..)) && !self.fields.iter().any(Values::varies);
        if self.churn.is_some() && !are_tuples {
            refuse!(
                "new flows are new 5-tuples, so they need l3 flows and no other field that varies"
            );
        }
        let all = if self.churn.is_some() { Flows::L3(MOST_FLOWS) } else { self.flows };
        let mut counted = Vec::new();
        for (field, count) in all.fields() {
            let values = self.values(field).expect("only a VLAN has no default");
            if values.varies() {
                refuse!("flows {} count through {field}, so it cannot vary too", self.flows);
            }
            counted.push(values.counting(count)?);
        }
        let mut cycle = FlowCycle {
            count: self.flows.count(),
            churn: self.churn,
            ..FlowCycle::counting(&counted, all.count())
        };
        if let Flows::L2(count @ 2..) = self.flows
            && self.spreads
            && self.given(Field::SrcIp).is_none()
        {
            let first = self.values(Field::SrcIp).expect("it has a default");
            cycle.accompany(first.counting(count.min(SOURCE_ADDRESSES))?);
        }
        for &values in self.fields.iter().filter(|values| values.varies()) {
            if self.is_scripted { cycle.run_beside(values) } else { cycle.multiply(values) }?;
        }
        cycle.shuffle = self.seed.map(|seed| Shuffle::new(cycle.count, seed));
        if let Popularity::Zipf(exponent) = self.popularity {
            if !(2..=MOST_FLOWS).contains(&cycle.count) {
                refuse!("a popularity needs from 2 to 2^32 flows, as in --flows l3:10k");
            }
            cycle.zipf = Some(Zipf::new(cycle.count, exponent, self.seed.unwrap_or(1)).into());
        }
        Ok(cycle)
    }

    /// Validates the shape, and returns its traffic with `verify` off.
    pub fn traffic(&self) -> Result<Traffic, ParseError> {
        for (index, values) in self.fields.iter().enumerate() {
            if self.fields[..index].iter().any(|earlier| earlier.field == values.field) {
                refuse!("{} is given twice: give it one value, or one range", values.field);
            }
            if values.kind == Kind::Ipv4 && self.is_ipv6() {
                refuse!("{values} is IPv4, and the frames are IPv6");
            }
        }
        let Some(head) = Head::new(self) else {
            refuse!(
                "the headers of {} are too long for a test frame; use UDP or IPv4, and no VLAN",
                self.protocols()
            );
        };
        if let Some(replay) = &self.replay {
            let signed = replay.signed()?;
            let (sizes, flows) = (signed.sizes.clone(), FlowCycle::counting(&[], signed.count()));
            return Ok(Traffic {
                flows,
                shape: self.clone(),
                head,
                sizes,
                verify: false,
                greets: Greets::None,
                signed: Some(signed),
            });
        }
        // What is inside a tunnel must be a whole Ethernet frame once it is taken out.
        let least = FrameSize::holding(
            head.layout
                .filler()
                .max(FrameSize::MIN.buffer_len() + self.tunnel.map_or(0, Tunnel::overhead)),
        );
        let mut sizes = self.sizes.clone().unwrap_or(least.into());
        if sizes.smallest() < least && (self.is_scripted || sizes.cycle().len() > 1) {
            sizes = sizes.raised_to(least);
        }
        if sizes.smallest() < least {
            refuse!(
                "a {}-byte frame of {} has no room for the test signature: the smallest size that \
                 does is {least}",
                sizes.smallest(),
                self.protocols(),
            );
        }
        Ok(Traffic {
            flows: self.flow_cycle()?,
            shape: self.clone(),
            head,
            sizes,
            verify: false,
            greets: Greets::None,
            signed: None,
        })
    }
}

/// The frames in whose place a greeting is sent, to open a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Greets {
    None,
    /// The first of each flow that begins in the stream.
    New,
    All,
}

/// What the frames of a stream look like.
#[derive(Clone, Debug)]
pub struct Traffic {
    pub shape: Shape,
    pub sizes: Sizes,
    /// Give each frame a payload derived from its sequence number, and check it on arrival.
    pub verify: bool,
    pub greets: Greets,
    pub(crate) head: Head,
    pub(crate) flows: FlowCycle,
    /// The frames of a capture, if they are sent in place of made ones. Each of them counts as a flow.
    pub(crate) signed: Option<Arc<Signed>>,
}

impl Traffic {
    pub fn verified(self, verify: bool) -> Traffic {
        Traffic { verify, ..self }
    }

    pub fn greeting(self, greets: Greets) -> Traffic {
        Traffic { greets, ..self }
    }

    #[inline]
    pub(crate) fn greets_at(&self, position: u64) -> bool {
        match self.greets {
            Greets::None => false,
            Greets::New => self.flows.churn.is_some_and(|churn| churn.begins_at(position)),
            Greets::All => true,
        }
    }

    pub fn has_churn(&self) -> bool {
        self.flows.churn.is_some()
    }

    /// The flows that it starts with, and no new ones.
    pub fn steady(&self) -> Traffic {
        Traffic {
            flows: FlowCycle { churn: None, ..self.flows.clone() },
            greets: Greets::None,
            ..self.clone()
        }
    }

    /// The same flows, each once before any comes again.
    pub fn in_turn(&self) -> Traffic {
        let steady = self.steady();
        Traffic { flows: FlowCycle { zipf: None, ..steady.flows }, ..steady }
    }

    /// The same packets in another tunnel, or in none.
    pub fn in_tunnel(&self, tunnel: Option<Tunnel>) -> Result<Traffic, ParseError> {
        let [old, new] =
            [self.shape.tunnel, tunnel].map(|tunnel| tunnel.map_or(0, Tunnel::overhead));
        let sizes = self
            .sizes
            .cycle()
            .iter()
            .map(|size| FrameSize::new((size.buffer_len() + 4 + new - old) as u64));
        let sizes = Sizes::named(self.sizes.to_string(), sizes.collect::<Result<_, _>>()?);
        let shape = Shape { tunnel, ..self.shape.clone() };
        let Some(head) = Head::new(&shape) else {
            refuse!("the headers of {} are too long for a test frame", shape.protocols());
        };
        Ok(Traffic { shape, sizes, head, ..self.clone() })
    }

    /// The same flows, going the other way.
    pub fn reversed(&self) -> Traffic {
        let turn = |values: Values| Values { field: values.field.opposite(), ..values };
        let fields = Field::ALL.into_iter().filter_map(|field| self.shape.values(field));
        let shape = Shape {
            fields: fields.map(turn).collect(),
            is_reversed: !self.shape.is_reversed,
            ..self.shape.clone()
        };
        let mut flows = self.flows.clone();
        flows.wheels.iter_mut().for_each(|wheel| wheel.values = turn(wheel.values));
        Traffic {
            head: Head::new(&shape).expect("the headers are no longer"),
            shape,
            flows,
            ..self.clone()
        }
    }

    /// The same flows, with other values in fields that do not vary.
    pub fn with(mut self, fixed: &[Values]) -> Traffic {
        self.shape.fields.retain(|old| fixed.iter().all(|new| new.field != old.field));
        self.shape.fields.extend(fixed);
        Traffic { head: Head::new(&self.shape).expect("the headers are no longer"), ..self }
    }

    /// Frames that all have a signature, with the same MACs.
    pub fn all_signed(&self) -> Traffic {
        let made = || Shape { replay: None, ..self.shape.clone() }.traffic().ok();
        self.signed.as_ref().and_then(|_| made()).unwrap_or_else(|| self.clone())
    }

    /// The times of a capture that is to keep its gaps.
    pub fn timeline(&self) -> Option<Timeline> {
        Timeline::new(self.signed.as_ref()?.times.clone(), self.shape.replay.as_ref()?.speed?).ok()
    }

    /// Every IP address that frames go to, inside any tunnel, as text.
    pub fn destinations(&self) -> Vec<String> {
        match &self.signed {
            Some(signed) => signed.destinations.iter().map(ToString::to_string).collect(),
            None => self
                .fields()
                .filter(|values| values.field == Field::DstIp)
                .flat_map(Values::each)
                .collect(),
        }
    }

    /// Says where the frames are not just what was asked for.
    pub fn note(&self) -> Option<String> {
        if let Some(signed) = &self.signed {
            return Some(signed.to_string());
        }
        let scripted = self.shape.is_scripted.then_some(FrameSize::MIN);
        let asked = self.shape.sizes.as_ref().map(Sizes::smallest).or(scripted)?;
        let (least, protocols) = (self.sizes.smallest(), self.shape.protocols());
        (asked < least).then(|| {
            format!("size {least} is sent in place of {asked}, which for {protocols} has no room for the test signature")
        })
    }

    pub fn flow_count(&self) -> u64 {
        self.flows.count
    }

    /// Where the `nth` of several streams begins among the flows. They begin far apart, so as not to warm a cache for
    /// each other.
    pub fn start_of(&self, nth: u64, streams: u64) -> u64 {
        self.flow_count() / streams * nth
    }

    /// The smallest MTU that carries every frame.
    pub fn mtu(&self) -> usize {
        self.sizes.largest().mtu(self.shape.is_tagged())
    }

    /// The values of each field that the frames have.
    pub fn fields(&self) -> impl Iterator<Item = Values> {
        Field::ALL.into_iter().filter_map(|field| {
            let mut counted = self.flows.wheels.iter().map(|wheel| wheel.values);
            counted.find(|values| values.field == field).or(self.shape.values(field))
        })
    }
}

/// Describes the traffic for the user, on several lines.
impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}, size {}", self.shape.protocols(), self.sizes)?;
        if self.sizes.cycle().len() > 1 {
            write!(f, " ({} to {} bytes)", self.sizes.smallest(), self.sizes.largest())?;
        }
        match (self.flow_count(), self.shape.seed) {
            (1, _) => write!(f, ", 1 flow")?,
            (flows, None) => write!(f, ", {flows} flows in counting order")?,
            (flows, Some(seed)) => write!(f, ", {flows} flows in random order (seed {seed})")?,
        }
        if self.shape.popularity != Popularity::Even {
            write!(f, ", drawn by {}", self.shape.popularity)?;
        }
        if self.has_churn() {
            write!(f, ", and new ones in their places")?;
        }
        self.fields().try_for_each(|values| {
            write!(f, "\n  {:8}  {}", values.field.to_string(), values.text())
        })
    }
}

#[cfg(test)]
impl Shape {
    /// From words such as `tcp`, `ipv6`, `random`, `l3:5`, `vlan=1..9` and `imix`.
    pub(crate) fn of(words: &str) -> Shape {
        let mut shape = Shape::default();
        for word in words.split_whitespace() {
            match word {
                "tcp" => shape.proto = crate::Proto::Tcp,
                "ipv6" => shape.ipv6 = true,
                "spread" => shape.spreads = true,
                "random" => shape.seed = Some(1),
                "together" => shape.is_scripted = true,
                "churn" => shape.churn = crate::Churn::new(1, 7.0).ok(),
                _ if word.starts_with("zipf") => shape.popularity = word.parse().unwrap(),
                _ if word.parse::<Tunnel>().is_ok() => shape.tunnel = word.parse().ok(),
                _ if word.starts_with('l') => shape.flows = word.parse().unwrap(),
                _ if word.contains('=') => shape.fields.push(word.parse().unwrap()),
                _ => shape.sizes = Some(word.parse().unwrap()),
            }
        }
        shape
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_smallest_size_is_the_default_and_is_named() {
        for (words, least) in [
            ("", 64),
            ("tcp", 64),
            ("vlan=1..1", 64),
            ("tcp vlan=1..1", 68),
            ("ipv6", 80),
            ("vxlan", 114),
            ("mpls ipv6", 84),
            ("tcp src-ip=2001:2::5..2001:2::5 vlan=1..1", 88),
        ] {
            assert_eq!(Shape::of(words).traffic().unwrap().sizes.to_string(), least.to_string());
            let mix = Shape::of(&format!("{words} imix")).traffic().unwrap();
            assert_eq!(
                (mix.sizes.smallest().to_string(), mix.note().is_some()),
                (least.to_string(), least > 64)
            );
            let error = Shape::of(&format!("{words} 64")).traffic().err();
            assert_eq!(error.is_some_and(|e| e.0.ends_with(&format!("is {least}"))), least > 64);
        }
    }

    #[test]
    fn contradictions_are_refused() {
        for (words, reason) in [
            ("vlan=1..1 vlan=2..3", "given twice"),
            ("ipv6 src-ip=198.18.0.1..198.18.0.1", "is IPv4"),
            ("l3:5 src-ip=198.18.0.1..198.18.0.9", "cannot vary too"),
            ("l3:1M src-port=65500..65500", "there are not 245 values of src-port"),
            ("l2:9 churn", "need l3 flows"),
            ("zipf:1", "from 2 to 2^32 flows"),
            ("geneve tcp ipv6", "too long"),
            ("l2:65537 src-port=0..65535", "over 2^32 flows"),
        ] {
            assert!(Shape::of(words).traffic().unwrap_err().0.contains(reason), "{words}");
        }
    }

    #[test]
    fn the_most_flows_are_still_inside_the_benchmarking_range() {
        let described = Shape::of("l3:4294967296").traffic().unwrap().to_string();
        for part in ["4294967296 flows", "198.18.0.1..198.18.16.0", "dst-port  61000..62023"] {
            assert!(described.contains(part), "{described}");
        }
    }
}
