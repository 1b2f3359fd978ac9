// Programs that do what real ones do, with what libbpf gives them. They take untagged UDP over IPv4.

#include <linux/bpf.h>
#include <linux/pkt_cls.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define HEADERS 42

const volatile __u32 port1_ifindex = 0;
extern __u32 LINUX_KERNEL_VERSION __kconfig;
extern void bpf_rcu_read_lock(void) __ksym;
extern void bpf_rcu_read_unlock(void) __ksym;

static __always_inline __u8 *headers(struct xdp_md *frame)
{
	__u8 *start = (__u8 *)(long)frame->data;

	return start + HEADERS <= (__u8 *)(long)frame->data_end ? start : NULL;
}

// The verdict for each last byte of a source address. Zero forwards.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 256);
	__type(key, __u32);
	__type(value, __u8);
} verdicts SEC(".maps");

SEC("xdp") int by_map(struct xdp_md *frame)
{
	__u8 *start = headers(frame);
	__u32 key = start ? start[29] : 0;
	__u8 *verdict = bpf_map_lookup_elem(&verdicts, &key);

	return verdict && *verdict ? *verdict : bpf_redirect(port1_ifindex, 0);
}

// A load balancer on one port: it puts the packet into IPIP, and sends it back.
SEC("xdp") int balance(struct xdp_md *frame)
{
	__u8 *start;

	if (bpf_xdp_adjust_head(frame, -20) || !(start = headers(frame)))
		return XDP_ABORTED;
	__builtin_memcpy(start, start + 26, 6);
	__builtin_memcpy(start + 6, start + 20, 6);
	__builtin_memcpy(start + 12, start + 32, 10);
	*(__u16 *)(start + 16) = bpf_htons(bpf_ntohs(*(__u16 *)(start + 36)) + 20);
	start[23] = 4;
	return XDP_TX;
}

SEC("xdp") int called(struct xdp_md *frame)
{
	bpf_rcu_read_lock();
	bpf_rcu_read_unlock();
	return LINUX_KERNEL_VERSION ? bpf_redirect(port1_ifindex, 0) : XDP_ABORTED;
}

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__array(values, int(struct xdp_md *));
} stages SEC(".maps") = { .values = { called } };

SEC("xdp") int calls(struct xdp_md *frame)
{
	bpf_tail_call(frame, &stages, 0);
	return XDP_ABORTED;
}

SEC("xdp") int router(struct xdp_md *frame)
{
	struct bpf_fib_lookup route = { .family = 2, .ifindex = frame->ingress_ifindex };
	__u8 *start = headers(frame);

	if (!start)
		return XDP_ABORTED;
	route.ipv4_src = *(__u32 *)(start + 26);
	route.ipv4_dst = *(__u32 *)(start + 30);
	if (bpf_fib_lookup(frame, &route, sizeof(route), 0) != BPF_FIB_LKUP_RET_SUCCESS)
		return XDP_ABORTED;
	__builtin_memcpy(start, route.dmac, 6);
	__builtin_memcpy(start + 6, route.smac, 6);
	return bpf_redirect(route.ifindex, 0);
}

// It drops the frames from even addresses, and lets the rest go on.
SEC("tc") int filter(struct __sk_buff *frame)
{
	__u8 last = 0;

	bpf_skb_load_bytes(frame, 29, &last, 1);
	return last % 2 ? TC_ACT_OK : TC_ACT_SHOT;
}

// It pushes two VLAN tags.
SEC("tc") int tag_twice(struct __sk_buff *frame)
{
	bpf_skb_vlan_push(frame, bpf_htons(0x8100), 7);
	bpf_skb_vlan_push(frame, bpf_htons(0x88a8), 8);
	return bpf_redirect(port1_ifindex, 0);
}

char LICENSE[] SEC("license") = "GPL";
