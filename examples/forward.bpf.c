// An XDP program of your own: what comes in on one of the datapath's ports goes out of the other.
//
//   clang -O2 -g -target bpf -idirafter /usr/include/$(uname -m)-linux-gnu -c examples/forward.bpf.c
//   sudo hopbench run --xdp-object forward.bpf.o,builtin

#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

// hopbench sets these, and keys 0 and 1 of a devmap named `ports`, whichever the object has.
const volatile __u32 port0_ifindex = 0;
const volatile __u32 port1_ifindex = 0;

SEC("xdp")
int forward(struct xdp_md *frame)
{
	return bpf_redirect(frame->ingress_ifindex == port0_ifindex ? port1_ifindex : port0_ifindex, 0);
}
