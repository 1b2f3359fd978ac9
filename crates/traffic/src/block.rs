//! The headers of 64 consecutive frames, without their signatures.
//!
//! They are worked out a field at a time for all the frames, and only the bytes that vary are written. The changes are
//! added to the checksums (RFC 1624).

use multiversion::multiversion;

use crate::Traffic;
use crate::column::{Column, Divisor, ROWS, change};
use crate::field::{Field, MOST_FLOWS, number};
use crate::flows::Wheel;
use crate::head::{HEAD, Head};
use crate::layout::word;
use crate::tunnel::FIRST_SOURCE_PORT;

/// A head that begins a cache line.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(crate) struct Row(pub [u8; HEAD]);

pub(crate) struct Block {
    /// Row n has n as the last byte of its sequence number, and -n as that of its check word. So one array of bytes,
    /// added to each row of a run, signs them all.
    pub rows: [Row; ROWS],
    pub lens: Column,
    /// `None` where each row must be built in full.
    changes: Option<Changes>,
}

/// The last two or four bytes of a field that varies.
struct Digit {
    wheel: Wheel,
    at: usize,
    is_short: bool,
    first: u32,
    step: u32,
    /// Its stride, and its count if it ever wraps. `None` if it does not simply count with the flow.
    plain: Option<(Divisor, Option<Divisor>)>,
}

impl Digit {
    /// `None` for a field whose values reach beyond those bytes.
    fn of(&wheel: &Wheel, traffic: &Traffic) -> Option<Digit> {
        let (values, field) = (wheel.values, traffic.head.layout.field(wheel.values.field));
        let (width, flows) = (field.len().min(4), traffic.flows.distinct());
        let first = number(&traffic.head.bytes[field.end - width..field.end]);
        let last = values.step.checked_mul((values.count - 1).into())?.checked_add(first)?;
        let plain = wheel.plain_stride(flows).filter(|_| flows <= MOST_FLOWS).and_then(|stride| {
            let wraps = flows > stride * values.count;
            Some((Divisor::new(stride)?, Divisor::new(values.count).filter(|_| wraps)))
        });
        (last >> (8 * width) == 0).then_some(Digit {
            wheel,
            at: field.end - width,
            is_short: width == 2,
            first: first as u32,
            step: values.step as u32,
            plain,
        })
    }
}

struct Checksum {
    at: usize,
    /// The sum in the first flow at the least length. It is above zero.
    first: u32,
    /// How often it covers the addresses, the ports and the length.
    weights: [u32; 3],
    in_place_of_zero: u16,
}

/// What differs from one frame to another.
struct Changes {
    digits: Vec<Digit>,
    /// The offset of each length field, and the offset that it counts from.
    lengths: Vec<(usize, usize)>,
    checksums: Vec<Checksum>,
    /// The offset of a tunnel's source port.
    outer_port: Option<usize>,
    least_len: u32,
}

impl Changes {
    fn of(traffic: &Traffic, first: &[u8; HEAD]) -> Option<Changes> {
        let Head { layout, tunnel, .. } = traffic.head;
        let digits = traffic.flows.wheels.iter().map(|wheel| Digit::of(wheel, traffic));
        let digits: Vec<Digit> = digits.collect::<Option<_>>()?;
        let has =
            |fields: [Field; 2]| digits.iter().any(|own| fields.contains(&own.wheel.values.field));
        let is_mixed = traffic.sizes.cycle().len() > 1;
        let varying =
            [has([Field::SrcIp, Field::DstIp]), has([Field::SrcPort, Field::DstPort]), is_mixed];

        let mut lengths = vec![layout.ip_length()];
        // UDP has its length twice: in its header, and in the pseudo-header.
        let mut sums = vec![(layout.transport_checksum(), [1, 1, if layout.tcp { 1 } else { 2 }])];
        lengths.extend((!layout.tcp).then_some((layout.transport + 4, layout.transport)));
        sums.extend(layout.ip_checksum().map(|at| (at, [1, 0, 1])));
        let outer = tunnel.and_then(|(tunnel, ip)| Some((tunnel, tunnel.outer(ip)?)));
        let outer_udp =
            outer.and_then(|(tunnel, outer)| tunnel.udp_port().and(Some(outer.transport)));
        if let Some((_, outer)) = outer {
            lengths.push(outer.ip_length());
            lengths.extend(outer_udp.map(|at| (at + 4, at)));
            sums.extend(outer.ip_checksum().map(|at| (at, [0, 0, 1])));
        }
        lengths.retain(|_| is_mixed);
        sums.retain(|(_, weights)| (0..3).any(|part| varying[part] && weights[part] > 0));
        let checksum = |(at, weights)| Checksum {
            at,
            first: u32::from(!word(first, at).expect("it is in the head")) + 0xffff,
            weights,
            in_place_of_zero: if at == layout.transport_checksum() {
                layout.in_place_of_zero()
            } else {
                0
            },
        };
        Some(Changes {
            outer_port: outer_udp.filter(|_| !digits.is_empty()),
            checksums: sums.into_iter().map(checksum).collect(),
            least_len: traffic.sizes.smallest().buffer_len() as u32,
            digits,
            lengths,
        })
    }
}

impl Block {
    pub fn new(traffic: &Traffic) -> Box<Block> {
        let (mut first, len) = (traffic.head.bytes, traffic.sizes.smallest().buffer_len());
        traffic.head.seal(&mut first, len, 0);
        Box::new(Block {
            rows: std::array::from_fn(|row| numbered(first, traffic, row)),
            lens: [len as u32; ROWS],
            changes: Changes::of(traffic, &first),
        })
    }

    /// Makes its first row the frame at `position` in the cycles of flows and sizes.
    pub fn move_to(&mut self, traffic: &Traffic, position: u64) {
        if let sizes @ [_, _, ..] = traffic.sizes.cycle() {
            let (mut lens, mut from) =
                (&mut self.lens[..], (position % sizes.len() as u64) as usize);
            while !lens.is_empty() {
                let part = lens
                    .split_off_mut(..lens.len().min(sizes.len() - from))
                    .expect("it is in range");
                part.iter_mut()
                    .zip(&sizes[from..])
                    .for_each(|(len, size)| *len = size.buffer_len() as u32);
                from = 0;
            }
        }
        match &self.changes {
            Some(changes) => apply(changes, &mut self.rows, &self.lens, traffic, position),
            None => {
                for (nth, row) in self.rows.iter_mut().enumerate() {
                    let flow = traffic.flows.flow(position + nth as u64);
                    *row = numbered(
                        traffic.head.of_flow(&traffic.flows, flow, self.lens[nth] as usize),
                        traffic,
                        nth,
                    );
                }
            }
        }
    }
}

fn numbered(mut head: [u8; HEAD], traffic: &Traffic, row: usize) -> Row {
    let [number, check] = traffic.head.layout.counting_bytes();
    (head[number], head[check]) = (row as u8, (row as u8).wrapping_neg());
    Row(head)
}

/// Writes the low `N` bytes of each value to its row.
#[inline(always)]
fn put<const N: usize>(rows: &mut [Row; ROWS], at: usize, value: impl Fn(usize) -> u32) {
    let mut column = [0; ROWS];
    change(&mut column, |row, _| (value(row) << (32 - 8 * N)).to_be());
    // Without the barrier, the compiler would work out each value by itself beside its store.
    let (column, at) = (std::hint::black_box(&column), at.min(HEAD - N));
    for (row, value) in rows.iter_mut().zip(column) {
        row.0[at..at + N].copy_from_slice(&value.to_ne_bytes()[..N]);
    }
}

#[inline(always)]
fn add_halves(value: u32) -> u32 {
    (value & 0xffff) + (value >> 16)
}

#[multiversion(targets("x86_64+avx2"))]
fn apply(
    changes: &Changes,
    rows: &mut [Row; ROWS],
    lens: &Column,
    traffic: &Traffic,
    position: u64,
) {
    let (mut flows, mut in_addresses, mut in_ports) = ([0; ROWS], [0; ROWS], [0; ROWS]);
    if !changes.digits.is_empty() {
        traffic.flows.fill(&mut flows, position);
    }
    for digit in &changes.digits {
        let mut added = flows;
        match digit.plain {
            Some((stride, count)) => {
                stride.divide(&mut added);
                if let Some(count) = count {
                    count.keep_remainders(&mut added);
                }
            }
            None => traffic.flows.fill_places(&mut added, &digit.wheel, position),
        }
        if digit.step > 1 {
            change(&mut added, |_, place| place * digit.step);
        }
        match digit.is_short {
            true => put::<2>(rows, digit.at, |row| digit.first + added[row]),
            false => put::<4>(rows, digit.at, |row| digit.first + added[row]),
        }
        let sums = match digit.wheel.values.field {
            Field::SrcIp | Field::DstIp => &mut in_addresses,
            Field::SrcPort | Field::DstPort => &mut in_ports,
            Field::SrcMac | Field::DstMac | Field::Vlan => continue,
        };
        change(sums, |row, sum| sum + add_halves(added[row]));
    }
    for &(at, from) in &changes.lengths {
        put::<2>(rows, at, |row| lens[row] - from as u32);
    }
    for &Checksum { at, first, weights, in_place_of_zero } in &changes.checksums {
        put::<2>(rows, at, |row| {
            let parts = [in_addresses[row], in_ports[row], lens[row] - changes.least_len];
            let sum = first + weights[0] * parts[0] + weights[1] * parts[1] + weights[2] * parts[2];
            let checksum = add_halves(add_halves(sum)) ^ 0xffff;
            if checksum == 0 { in_place_of_zero.into() } else { checksum }
        });
    }
    if let Some(at) = changes.outer_port {
        put::<2>(rows, at, |row| flows[row] | u32::from(FIRST_SOURCE_PORT));
    }
}
