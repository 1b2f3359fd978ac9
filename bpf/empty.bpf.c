// Does nothing. A test run of it shows how long the kernel's own timing of a run takes.

#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

SEC("xdp")
int hopbench_empty(struct xdp_md *context)
{
	return XDP_PASS;
}
