// Forwarders from port0 to port1, each with one fault. They take untagged UDP over IPv4.

#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

const volatile __u32 port1_ifindex = 0;

static __always_inline int flip(struct xdp_md *frame, int at)
{
	__u8 *start = (__u8 *)(long)frame->data;

	if (start + 60 <= (__u8 *)(long)frame->data_end)
		start[at] ^= 0x20;
	return bpf_redirect(port1_ifindex, 0);
}

// The low 16 bits of a test frame's number.
static __always_inline int number(struct xdp_md *frame)
{
	__u8 *start = (__u8 *)(long)frame->data;

	return start + 60 <= (__u8 *)(long)frame->data_end ? start[48] << 8 | start[49] : 0;
}

SEC("xdp") int checksum(struct xdp_md *frame) { return flip(frame, 24); }
SEC("xdp") int address(struct xdp_md *frame) { return flip(frame, 33); }

// One frame in 37 has a wrong bit in its payload.
SEC("xdp") int payload(struct xdp_md *frame)
{
	return number(frame) % 37 == 36 ? flip(frame, 59) : bpf_redirect(port1_ifindex, 0);
}

// All but the probes become first fragments.
SEC("xdp") int fragments(struct xdp_md *frame)
{
	return number(frame) >= 8 ? flip(frame, 20) : bpf_redirect(port1_ifindex, 0);
}

SEC("xdp") int filter(struct xdp_md *frame)
{
	return number(frame) % 4 == 3 ? XDP_DROP : bpf_redirect(port1_ifindex, 0);
}

// Of every eight frames, one is dropped, one aborted, one passed, and one sent to no device.
SEC("xdp") int verdicts(struct xdp_md *frame)
{
	int nth = number(frame) % 8;

	return nth <= XDP_PASS ? nth : bpf_redirect(nth == 3 ? 0xffff : port1_ifindex, 0);
}

static long until(__u32 round, void *end)
{
	return bpf_ktime_get_ns() > *(__u64 *)end;
}

// It stalls for 40 ms, once in a trial.
SEC("xdp") int stall(struct xdp_md *frame)
{
	__u64 end = bpf_ktime_get_ns() + 40000000;

	if (number(frame) == 20000)
		bpf_loop(1 << 23, until, &end, 0);
	return bpf_redirect(port1_ifindex, 0);
}

char LICENSE[] SEC("license") = "GPL";
