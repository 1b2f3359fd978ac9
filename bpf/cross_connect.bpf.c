// The `xdp` datapath: what comes in on one of two ports goes out of the other.

#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

// Set by the loader.
const volatile __u32 port0_ifindex = 0;

// A devmap lets the kernel transmit in batches.
struct {
	__uint(type, BPF_MAP_TYPE_DEVMAP);
	__uint(max_entries, 2);
	__type(key, __u32);
	__type(value, struct bpf_devmap_val);
} ports SEC(".maps");

static __always_inline int cross(struct xdp_md *frame)
{
	__u32 out = frame->ingress_ifindex == port0_ifindex ? 1 : 0;

	return bpf_redirect_map(&ports, out, XDP_DROP);
}

SEC("xdp")
int hopbench_cross(struct xdp_md *frame)
{
	return cross(frame);
}

// For frames in several buffers. Kernels before 5.18 refuse it.
SEC("xdp.frags")
int hopbench_cross_jumbo(struct xdp_md *frame)
{
	return cross(frame);
}
