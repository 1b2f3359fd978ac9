// The benchmark's receiver. veth counts what it drops.

#include <linux/bpf.h>

__attribute__((section("xdp"))) int drop(struct xdp_md *frame)
{
	return XDP_DROP;
}
