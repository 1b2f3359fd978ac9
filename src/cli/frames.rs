//! The flags that say what frames look like, for `send` and `run` alike.

use clap::Args;
use hopbench_model::error::{Error, Result};
use hopbench_model::plan::Order;
use hopbench_traffic::{Field, Shape, Values};

#[derive(Args, Default)]
#[command(next_help_heading = "Frames")]
#[group(id = "frames")]
pub struct FrameFlags {
    /// Count through a field, as in dst-port=1000..1999. Ranges multiply. The fields are src-mac,
    /// dst-mac, vlan, src-ip, dst-ip, src-port and dst-port
    #[arg(long, value_name = "FIELD=FIRST..LAST")]
    pub vary: Vec<Values>,

    /// The order of the flows: counting, random [default: counting]
    #[arg(long)]
    order: Option<Order>,

    /// The seed of a random order. It implies --order random [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// Tag the frames. The tag is part of their size
    #[arg(long, value_name = "ID", value_parser = |text: &str| Field::Vlan.fixed(text))]
    vlan: Option<Values>,

    /// Send IPv6, from 2001:2::1 to 2001:2:0:1::1. Giving an IPv6 address does the same
    #[arg(long)]
    ipv6: bool,

    /// [default: 02:00:00:00:00:00]
    #[arg(long, value_name = "MAC", value_parser = |text: &str| Field::SrcMac.fixed(text))]
    src_mac: Option<Values>,

    /// [default: 02:01:00:00:00:00]
    #[arg(long, value_name = "MAC", value_parser = |text: &str| Field::DstMac.fixed(text))]
    dst_mac: Option<Values>,

    /// [default: 198.18.0.1]
    #[arg(long, value_name = "IP", value_parser = |text: &str| Field::SrcIp.fixed(text))]
    src_ip: Option<Values>,

    /// [default: 198.19.0.1]
    #[arg(long, value_name = "IP", value_parser = |text: &str| Field::DstIp.fixed(text))]
    dst_ip: Option<Values>,

    /// [default: 49152]
    #[arg(long, value_name = "PORT", value_parser = |text: &str| Field::SrcPort.fixed(text))]
    src_port: Option<Values>,

    /// [default: 49152]
    #[arg(long, value_name = "PORT", value_parser = |text: &str| Field::DstPort.fixed(text))]
    dst_port: Option<Values>,
}

impl FrameFlags {
    /// The flags' names, for those that cannot go with them.
    pub const NAMES: [&str; 11] = [
        "vary", "order", "seed", "vlan", "ipv6", "src_mac", "dst_mac", "src_ip", "dst_ip",
        "src_port", "dst_port",
    ];

    /// `shape`, with what the flags say in place of what it had.
    pub fn over(&self, mut shape: Shape) -> Result<Shape> {
        let Self { vlan, src_mac, dst_mac, src_ip, dst_ip, src_port, dst_port, .. } = *self;
        let fixed = [src_mac, dst_mac, vlan, src_ip, dst_ip, src_port, dst_port];
        let given: Vec<Values> = fixed.into_iter().flatten().chain(self.vary.clone()).collect();
        shape.fields.retain(|old| given.iter().all(|new| new.field != old.field));
        shape.fields.extend(given);
        shape.ipv6 |= self.ipv6;
        shape.seed = match (self.order, self.seed) {
            (Some(Order::Counting), Some(_)) => {
                return Err(Error::usage(
                    "--seed is for --order random, and the order is counting",
                ));
            }
            (Some(Order::Random), None) => Some(1),
            (_, seed) => seed,
        };
        Ok(shape)
    }
}
