// Counts what happens to test frames in one network namespace. Each program is named after its tracepoint.

#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#include "kernel.h"
#include "signature.h"

// The inode number of the namespace, set by the loader.
const volatile __u32 namespace = 0;

// As in crates/port/src/trace.rs.
enum kind { RECEIVED, SENT, DROPPED, REDIRECTED, NOT_REDIRECTED, ABORTED };

struct event {
	__u32 kind;
	__s32 detail;
	__u64 location;
	char device[16];
};

struct tally {
	__u64 frames, last_ns;
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1024);
	__type(key, struct event);
	__type(value, struct tally);
} events SEC(".maps");

static __always_inline int count(struct net_device *device, enum kind kind, __s32 detail, __u64 location)
{
	struct event event = { kind, detail, location };
	struct tally none = {}, *tally;

	if (device->nd_net.net->ns.inum != namespace)
		return 0;
	bpf_probe_read_kernel_str(event.device, sizeof(event.device), &device->name);
	bpf_map_update_elem(&events, &event, &none, BPF_NOEXIST);
	tally = bpf_map_lookup_elem(&events, &event);
	if (tally) {
		__sync_fetch_and_add(&tally->frames, 1);
		tally->last_ns = bpf_ktime_get_ns();
	}
	return 0;
}

static __always_inline int count_skb(__u64 argument, enum kind kind, __s32 detail, __u64 location)
{
	struct sk_buff *skb = (struct sk_buff *)argument;
	// The longest headers before a signature fit in this.
	__u16 words[144];
	__u8 *copy = (__u8 *)words;
	__u16 offset = skb->mac_header;

	if (bpf_probe_read_kernel(copy, sizeof(words), offset == 0xffff ? skb->data : skb->head + offset))
		return 0;
	return is_test_frame(copy, copy + sizeof(words)) ? count(skb->dev, kind, detail, location) : 0;
}

SEC("tp_btf/netif_receive_skb")
int netif_receive_skb(__u64 *arguments)
{
	return count_skb(arguments[0], RECEIVED, 0, 0);
}

SEC("tp_btf/net_dev_start_xmit")
int net_dev_start_xmit(__u64 *arguments)
{
	return count_skb(arguments[0], SENT, 0, 0);
}

// The arguments are the skb, the caller, and the reason, which came with Linux 5.17.
SEC("tp_btf/kfree_skb")
int kfree_skb(__u64 *arguments)
{
	return count_skb(arguments[0], DROPPED, arguments[2], arguments[1]);
}

// XDP's tracepoints do not give the frame. A lab has no other traffic.
SEC("tp_btf/xdp_redirect")
int xdp_redirect(__u64 *arguments)
{
	return count((struct net_device *)arguments[0], REDIRECTED, 0, 0);
}

SEC("tp_btf/xdp_redirect_err")
int xdp_redirect_err(__u64 *arguments)
{
	return count((struct net_device *)arguments[0], NOT_REDIRECTED, arguments[3], 0);
}

// The third argument is the verdict. Drivers also come here when they cannot carry a valid one out.
SEC("tp_btf/xdp_exception")
int xdp_exception(__u64 *arguments)
{
	__u32 verdict = arguments[2];

	return verdict == XDP_TX || verdict == XDP_REDIRECT ? 0 : count((struct net_device *)arguments[0], ABORTED, 0, 0);
}
