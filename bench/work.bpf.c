// Forwards between the datapath's ports, after WORK steps of a calculation in which each waits for the last. So its time
// is a + b × WORK, and two such programs have a known ratio.

#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

const volatile __u32 port0_ifindex = 0;
const volatile __u32 port1_ifindex = 0;
__u64 result;

SEC("xdp")
int work(struct xdp_md *frame)
{
	__u64 value = frame->ingress_ifindex;

	// A loop's last branch would be mispredicted for some values of WORK, and not for others.
#pragma clang loop unroll(full)
	for (int step = 0; step < WORK; step++) {
		value *= value;
		asm volatile("" : "+r"(value));
	}
	result = value;
	return bpf_redirect(frame->ingress_ifindex == port0_ifindex ? port1_ifindex : port0_ifindex, 0);
}
