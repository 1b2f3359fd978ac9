//! The parts that a cost is split into, and the functions that belong to each.

pub struct Part {
    /// As it is stored.
    pub name: &'static str,
    pub label: &'static str,
    /// Names of functions, or of files in brackets. A `*` at either end stands for any text.
    functions: &'static str,
}

const fn part(name: &'static str, label: &'static str, functions: &'static str) -> Part {
    Part { name, label, functions }
}

/// A function belongs to the first that has it. One that none has, such as a lock or the allocator, belongs to its caller.
pub const PARTS: [Part; 17] = [
    part(
        "copying",
        "copying",
        "*memcpy* *memmove* *memset* rep_movs* _copy_* copy_user* copy_page* copyin copyout \
        __arch_copy* skb_copy_bits skb_store_bits skb_copy_datagram* __skb_datagram_iter rte_mov*",
    ),
    part(
        "conntrack",
        "conntrack",
        "*conntrack* nf_ct_* __nf_ct_* nf_nat* nf_confirm ipv4_conntrack* resolve_normal_ct",
    ),
    part(
        "netfilter",
        "netfilter",
        "nf_* __nf_* nft_* __nft_* br_nf_* br_validate_ip* ipt_* ip6t_* ebt_* xt_* iptable_* \
        ip_sabotage_in ipv4_conntrack_defrag setup_pre_routing skb_ext_* __skb_ext_*",
    ),
    part(
        "maps",
        "map look-ups",
        "htab_* __htab_* lookup_nulls_elem_raw lookup_elem_raw array_map_* percpu_array_map_* \
        trie_* longest_prefix_match bpf_map_* bpf_lru_* bpf_common_lru_*",
    ),
    part("bpf", "BPF program", "bpf:* bpf_* __bpf_* ___bpf_*"),
    part("gro", "GRO", "*gro_* *_gro"),
    part("bridge", "bridge", "br_* __br_* fdb_* nbp_* deliver_clone"),
    part(
        "routing",
        "routing",
        "ip_* __ip_* ip6_* __ip6_* ipv4_* ipv6_* fib_* __fib_* fib6_* rt_* __mkroute* neigh_* __neigh_* dst_* icmp_*",
    ),
    part(
        "ovs",
        "OVS's classifier and actions",
        "ovs_* do_execute_actions masked_flow_lookup flow_lookup key_extract* \
        netdev_frame_hook netdev_port_receive dp_netdev_* dpcls_* dfc_* emc_* smc_* miniflow_* odp_execute* dp_execute* \
        fast_path_* pmd_* dp_packet* netdev_* [ovs-vswitchd* [libopenvswitch*",
    ),
    part("vhost", "vhost", "*vhost* virtio_dev_* handle_tx* handle_rx* tun_* tap_* (tap*"),
    part("transport", "TCP and UDP", "tcp_* __tcp_* udp_* __udp* inet_* __inet_* cubictcp_*"),
    part(
        "skb",
        "skb",
        "*skb_* *_skb* skb* page_pool_* __page_pool_* page_frag_* __page_frag_* sock_wfree sock_alloc_send*",
    ),
    part(
        "driver",
        "wire and driver",
        "veth_* xdp_* __xdp_* *xsk* xp_* __xp_* dev_* __dev_* bq_* netif_* __netif_* napi_* __napi_* \
        ____napi_* net_rx_action eth_* *qdisc* sch_* validate_xmit* packet_* tpacket_* virtnet_* virtqueue_* e1000* igb_* igc_* ixgbe_* \
        i40e_* ice_* mlx5* bnxt_* ena_* gve_* bond_* vlan_* rte_* [librte_* [libxdp* handle_softirqs __do_softirq do_softirq*",
    ),
    part(
        "scheduling",
        "scheduling and wake-ups",
        "*schedule* *wake_up* *wakeup* ttwu_* *task_switch* __switch_to* *pollwake* \
        ep_poll* irqentry_* *sysvec_* *hrtimer* gic_* el1_interrupt el0_interrupt common_interrupt kthread ret_from_fork*",
    ),
    part(
        "syscalls",
        "system calls",
        "*SYSCALL* *syscall* *_sys_* el0_svc* ksys_* vfs_* fget* __fget* fdget* fput sockfd_* sock_* do_poll* [libc.* __libc_*",
    ),
    part("program", "the program's own code", ""),
    part("other", "other", ""),
];

fn matches(pattern: &str, name: &str) -> bool {
    let text = pattern.trim_matches('*');
    match (pattern.starts_with('*'), pattern.ends_with('*')) {
        (true, true) => name.contains(text),
        (true, false) => name.ends_with(text),
        (false, true) => name.starts_with(text),
        (false, false) => name == text,
    }
}

impl Part {
    /// These have patterns of other parts' in their names.
    const OF_DRIVER: &str = "veth_* __netif_receive_skb* netif_receive_skb* *dev_forward_skb* validate_xmit_skb* netif_skb_features \
        netdev_core_pick_tx netdev_pick_tx netdev_afxdp_* netdev_dpdk_* __xdp_build_skb_from_frame xsk_*";

    pub fn of_function(name: &str) -> Option<&'static Part> {
        let has =
            |patterns: &str| patterns.split_whitespace().any(|pattern| matches(pattern, name));
        let is_driver = has(Part::OF_DRIVER) && !name.contains("vhost");
        PARTS
            .iter()
            .find(|part| if is_driver { part.name == "driver" } else { has(part.functions) })
    }

    /// That of a stack in which no function has one.
    pub fn of_the_rest(is_in_user_space: bool) -> &'static Part {
        &PARTS[PARTS.len() - if is_in_user_space { 2 } else { 1 }]
    }

    /// A name that only a later hopbench has stands for itself.
    pub fn label_of(name: &str) -> &str {
        PARTS.iter().find(|part| part.name == name).map_or(name, |part| part.label)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_has_the_part_that_its_name_says() {
        let names = [
            "br_nf_forward_ip",
            "br_forward",
            "veth_xdp_rcv_skb",
            "kfree_skbmem",
            "nf_conntrack_in",
            "_raw_spin_lock",
        ];
        assert_eq!(
            names.map(|name| Part::of_function(name).map(|part| part.name)),
            [
                Some("netfilter"),
                Some("bridge"),
                Some("driver"),
                Some("skb"),
                Some("conntrack"),
                None
            ]
        );
    }
}
