//! Builds a frame of any flow and size from one that is ready, by changing a few words and adding the changes to the
//! checksums (RFC 1624).

use std::num::NonZeroU32;

use crate::Traffic;
use crate::checksum::fold;
use crate::field::{Field, MOST_FLOWS, number};
use crate::flows::Wheel;
use crate::head::{HEAD, put, put_sum, seal, set_len};
use crate::layout::{Layout, word};

/// The last two or four bytes of a field that varies.
struct Digit {
    /// Where they begin. It leaves room for them in a head.
    at: u8,
    is_short: bool,
    first: u32,
    step: u32,
    stride: NonZeroU32,
    count: NonZeroU32,
    /// What a change of one adds to the sums: to the IP header's in the high half, and to UDP's or TCP's in the low.
    weights: u64,
}

impl Digit {
    /// `None` for a field whose values reach beyond those bytes, or do not simply count with the flow.
    fn of(wheel: &Wheel, traffic: &Traffic) -> Option<Digit> {
        let (values, field) = (wheel.values, traffic.head.layout.field(wheel.values.field));
        let width = field.len().min(4);
        let first = number(&traffic.head.bytes[field.end - width..field.end]);
        let last = values.step.checked_mul((values.count - 1).into())?.checked_add(first)?;
        let weights = match values.field {
            Field::SrcIp | Field::DstIp => 1 << 32 | 1,
            Field::SrcPort | Field::DstPort => 1,
            Field::SrcMac | Field::DstMac | Field::Vlan => 0,
        };
        Some(Digit {
            at: (field.end - width) as u8,
            is_short: width == 2,
            first: first as u32,
            step: values.step.try_into().ok()?,
            stride: NonZeroU32::new(
                wheel.plain_stride(traffic.flows.distinct())?.try_into().ok()?,
            )?,
            count: NonZeroU32::new(values.count.try_into().ok()?)?,
            weights,
        })
        // The changes of all the fields must add up within half a sum.
        .filter(|_| last >> (8 * width) == 0 && last - first < 1 << 29)
    }
}

pub(crate) struct Stencil {
    digits: Vec<Digit>,
    /// The two sums of the first flow, less the frame's length.
    sums: u64,
}

impl Stencil {
    pub fn of(traffic: &Traffic) -> Option<Stencil> {
        let (mut head, layout) = (traffic.head.bytes, traffic.head.layout);
        seal(&mut head, layout, layout.filler(), layout.payload());
        let sum = |at| u64::from(!word(&head, at).expect("it is in the head")) + 0xffff;
        let sums = layout.ip_checksum().map_or(0, sum) << 32 | sum(layout.transport_checksum());
        let digits = traffic.flows.wheels.iter().map(|wheel| Digit::of(wheel, traffic));
        Some(Stencil { digits: digits.collect::<Option<_>>()?, sums })
            .filter(|_| traffic.flows.distinct() <= MOST_FLOWS)
    }

    /// Sets the flow in the head of the first one, and gives the sums for [`Stencil::seal`].
    #[inline(always)]
    pub fn set_flow(&self, head: &mut [u8; HEAD], flow: u32) -> u64 {
        let mut sums = self.sums;
        for digit in &self.digits {
            let (change, at) = (
                flow / digit.stride % digit.count * digit.step,
                usize::from(digit.at).min(HEAD - 4),
            );
            match digit.is_short {
                true => put(head, at, (digit.first + change) as u16),
                false => head[at..at + 4].copy_from_slice(&(digit.first + change).to_be_bytes()),
            }
            sums += u64::from(change) * digit.weights;
        }
        sums
    }

    #[inline(always)]
    pub fn seal(packet: &mut [u8], layout: Layout, len: usize, sums: u64) {
        set_len(packet, layout, len);
        // UDP has its length twice: in its header, and in the pseudo-header.
        let sums =
            sums + (len - layout.filler()) as u64 * (1 << 32 | if layout.tcp { 1 } else { 2 });
        if let Some(at) = layout.ip_checksum() {
            put(packet, at, !fold(sums >> 32));
        }
        put_sum(packet, layout, fold(sums & 0xffff_ffff));
    }
}
