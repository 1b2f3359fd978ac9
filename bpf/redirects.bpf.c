// Counts the redirects of forward.bpf.c that fail. The kernel carries out a redirect after that
// program has returned, and reports a failure only through tracepoints.

#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#include "kernel.h"

// The inode number of the forwarder's network namespace, set by the loader. Tracepoints fire for
// every namespace, and an ifindex is unique only within one.
const volatile __u32 namespace = 0;

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	// Leaves room for interfaces that are recreated, and so get a new ifindex.
	__uint(max_entries, 65536);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, __u32);
	__type(value, __u32);
} slots SEC(".maps");

// Failed redirects, indexed by the slot of the egress interface.
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1024);
	__type(key, __u32);
	__type(value, __u64);
} failed SEC(".maps");

static __always_inline __u32 *slot_of(struct net_device *device)
{
	__u32 ifindex = device->ifindex;

	return device->nd_net.net->ns.inum == namespace ? bpf_map_lookup_elem(&slots, &ifindex) : 0;
}

static __always_inline void count(__u32 slot, __u32 frames)
{
	__u64 *total = bpf_map_lookup_elem(&failed, &slot);

	if (total)
		*total += frames;
}

// The device takes no redirects, is down, or has too small an MTU. The arguments are the device
// that received the frame, the program, the target, the error, the map's type and id, and the key.
SEC("tp_btf/xdp_redirect_err")
int xdp_redirect_err(__u64 *arguments)
{
	if (slot_of((struct net_device *)arguments[0]))
		count(arguments[6], 1);
	return 0;
}

// The device's ring was full. The arguments are the two devices, and the frames sent and dropped.
SEC("tp_btf/xdp_devmap_xmit")
int xdp_devmap_xmit(__u64 *arguments)
{
	__u32 dropped = arguments[3], *to;

	if (!dropped || !slot_of((struct net_device *)arguments[0]))
		return 0;
	to = slot_of((struct net_device *)arguments[1]);
	if (to)
		count(*to, dropped);
	return 0;
}
