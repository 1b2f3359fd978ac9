// Forwards from port0 to port1, and spends HEAVY steps in one function and 500 in another.

#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

const volatile __u32 port1_ifindex = 0;
__u64 result;

#define WORK(name, steps)                                     \
	static __attribute__((noinline)) __u64 name(__u64 value) \
	{                                                     \
		_Pragma("clang loop unroll(full)")            \
		for (int step = 0; step < steps; step++) {    \
			value *= value;                       \
			asm volatile("" : "+r"(value));       \
		}                                             \
		return value;                                 \
	}

WORK(heavy, HEAVY)
WORK(light, 500)

SEC("xdp") int known(struct xdp_md *frame)
{
	result = light(heavy(frame->ingress_ifindex));
	return bpf_redirect(port1_ifindex, 0);
}
