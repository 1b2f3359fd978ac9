// The datapaths tc and netkit: what comes in on one port goes out of the other.

#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

// Set by the loader. With one port they are the same.
const volatile __u32 port0_ifindex = 0;
const volatile __u32 port1_ifindex = 0;

SEC("tc")
int to_device(struct __sk_buff *frame)
{
	return bpf_redirect(frame->ifindex == port0_ifindex ? port1_ifindex : port0_ifindex, 0);
}

// The frame goes on in the container at once, with no turn in the CPU's backlog.
SEC("tc")
int to_peer(struct __sk_buff *frame)
{
	return frame->ifindex == port0_ifindex ? bpf_redirect_peer(port1_ifindex, 0) : bpf_redirect(port0_ifindex, 0);
}

// netkit runs this as the container sends, so that way has no backlog either.
SEC("tc")
int from_container(struct __sk_buff *frame)
{
	return bpf_redirect(port0_ifindex, 0);
}
