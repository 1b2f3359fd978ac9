// In a virtual machine: counts each frame, and drops it or sends it back with its MACs swapped.

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <bpf/bpf_helpers.h>

// The interface to send frames back on, set by the loader. If it is zero, frames are dropped.
const volatile __u32 out_ifindex = 0;
// Unless this is all zeros, frames to any other MAC count as STRAY.
const volatile __u16 own_mac[3] = {};

enum { RECEIVED, STRAY };

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 2);
	__type(key, __u32);
	__type(value, __u64);
} counts SEC(".maps");

SEC("xdp")
int hopbench_guest(struct xdp_md *frame)
{
	__u16 *macs = (__u16 *)(long)frame->data;
	__u32 kind = RECEIVED;
	__u64 *count;

	if (macs + ETH_ALEN > (__u16 *)(long)frame->data_end)
		return XDP_DROP;
	if ((own_mac[0] | own_mac[1] | own_mac[2]) &&
	    ((macs[0] ^ own_mac[0]) | (macs[1] ^ own_mac[1]) | (macs[2] ^ own_mac[2])))
		kind = STRAY;
	count = bpf_map_lookup_elem(&counts, &kind);
	if (count)
		++*count;
	if (!out_ifindex)
		return XDP_DROP;

	for (int word = 0; word < 3; word++) {
		__u16 destination = macs[word];

		macs[word] = macs[word + 3];
		macs[word + 3] = destination;
	}
	return out_ifindex == frame->ingress_ifindex ? XDP_TX : bpf_redirect(out_ifindex, 0);
}
