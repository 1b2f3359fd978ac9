// Redirects the frames that `takes` selects to the tester's AF_XDP socket for their queue, or drops
// them if the queue has no socket. All other frames go on to the stack.

#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#include "signature.h"

// Set by the loader.
const volatile enum { TEST_FRAMES, ALL, NONE } takes = TEST_FRAMES;

struct {
	__uint(type, BPF_MAP_TYPE_XSKMAP);
	__uint(max_entries, 1024);
	__type(key, __u32);
	__type(value, __u32);
} sockets SEC(".maps");

// The frames that were left to the stack, and the test frames whose queue had no socket.
enum { PASSED, NO_SOCKET, COUNTS };

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, COUNTS);
	__type(key, __u32);
	__type(value, __u64);
} counts SEC(".maps");

static __always_inline int steer(struct xdp_md *frame)
{
	__u8 *start = (__u8 *)(long)frame->data, *end = (__u8 *)(long)frame->data_end;
	int verdict = XDP_PASS;
	__u32 kind = PASSED;
	__u64 *count;

	if (takes == ALL || (takes == TEST_FRAMES && is_test_frame(start, end))) {
		verdict = bpf_redirect_map(&sockets, frame->rx_queue_index, XDP_DROP);
		if (takes == ALL || verdict == XDP_REDIRECT)
			return verdict;
		kind = NO_SOCKET;
	}

	count = bpf_map_lookup_elem(&counts, &kind);
	if (count)
		++*count;
	return verdict;
}

SEC("xdp")
int hopbench_steer(struct xdp_md *frame)
{
	return steer(frame);
}

// For frames in several buffers. Kernels before 5.18 refuse it.
SEC("xdp.frags")
int hopbench_steer_jumbo(struct xdp_md *frame)
{
	return steer(frame);
}
