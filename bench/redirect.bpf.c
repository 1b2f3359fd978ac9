// A bare redirect, as the least that an XDP forwarder can cost.

#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

const volatile __u32 port0_ifindex = 0;

struct {
	__uint(type, BPF_MAP_TYPE_DEVMAP);
	__uint(max_entries, 2);
	__type(key, __u32);
	__type(value, __u32);
} ports SEC(".maps");

SEC("xdp")
int redirect(struct xdp_md *frame)
{
	return bpf_redirect_map(&ports, frame->ingress_ifindex == port0_ifindex, XDP_DROP);
}
