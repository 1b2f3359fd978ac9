// `hopbench forward`: switches by VLAN and destination MAC, routes by longest prefix, and passes
// everything else to the stack. crates/port/src/forward/switch.rs does the same in user space, and
// a test checks that the two agree.

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define NO_LINK 0xffff
#define MOST_MEMBERS 8
#define TAG 4
#define VLAN_ID 0x0fff
#define PLACES 6
#define ODD 0x9e3779b97f4a7c15

// As Count in crates/port/src/forward/counts.rs.
enum count { FORWARDED, PASSED, MALFORMED, SAME_PORT, LINK_DOWN, SOCKET_FULL, DIRECTED, COUNTS };

// An interface's role in a bond. Must match Role in crates/port/src/forward/table.rs.
enum { ALONE, MEMBER, STANDBY };

// Set by the loader.
const volatile __u32 is_cross_connect = 0;
// If not zero, the frames that would be forwarded go unchanged to the AF_XDP socket of their queue.
const volatile __u32 queues_per_slot = 0;
// `ingresses` is indexed by ifindex modulo this. The loader picks it so that no two interfaces
// collide.
const volatile __u32 ingress_modulus = 1;
// The number of buckets that keys hash to, and the most that a lookup probes. See Buckets in
// crates/port/src/forward/buckets.rs.
const volatile __u32 homes = 1, reach = 1;
// See Directory in crates/port/src/forward/directory.rs.
const volatile __u32 first_address4 = 0, cell_shift4 = 0, last_cell4 = 0, steps4 = 0;
const volatile __u32 range_count6 = 1;

// A link is a port as the user sees it: one interface, or a bond of several. Each interface has a
// slot, which is its index in `devices` and `counts`.
struct ingress {
	__u16 slot, link, vlan, fallback, role;
	__u8 mac[ETH_ALEN];
};

struct egress {
	__u16 vlan, members, slots[MOST_MEMBERS];
	__u8 mac[ETH_ALEN];
};

struct bucket {
	__u64 keys[PLACES];
	__u16 links[PLACES];
	__u32 has_spilt;
};

struct route {
	__u16 link, vlan;
	__u8 next_hop[ETH_ALEN];
};

// All addresses from `start` up to the next range's start have the same route. See Prefixes in
// crates/port/src/forward/prefixes.rs.
struct range4 {
	__u32 start, route;
};

struct range6 {
	__u32 start[4], route;
};

struct cell {
	__u32 low, count;
};

struct counts {
	__u64 of[COUNTS];
};

// The loader sets the sizes.
#define MAP(name, kind, key_type, value_type, flags) \
	struct {                                     \
		__uint(type, BPF_MAP_TYPE_##kind);   \
		__uint(max_entries, 1);              \
		__uint(map_flags, flags);            \
		__type(key, key_type);               \
		__type(value, value_type);           \
	} name SEC(".maps")

// The tables are arrays, because the kernel inlines an array's lookup. Its hash and LPM trie maps
// would together cost a third as much as a redirect.
MAP(ingresses, ARRAY, __u32, struct ingress, 0);
MAP(egresses, ARRAY, __u32, struct egress, 0);
// The MAC table. BPF_F_MMAPABLE aligns the array, so that each bucket is one cache line.
MAP(stations, ARRAY, __u32, struct bucket, BPF_F_MMAPABLE);
MAP(ranges4, ARRAY, __u32, struct range4, 0);
MAP(cells4, ARRAY, __u32, struct cell, 0);
MAP(ranges6, ARRAY, __u32, struct range6, 0);
MAP(routes, ARRAY, __u32, struct route, 0);
// A devmap lets the kernel transmit in batches.
MAP(devices, DEVMAP, __u32, struct bpf_devmap_val, 0);
MAP(sockets, XSKMAP, __u32, __u32, 0);
MAP(counts, PERCPU_ARRAY, __u32, struct counts, 0);

#define START(frame) ((__u8 *)(long)(frame)->data)
#define END(frame) ((__u8 *)(long)(frame)->data_end)

static __always_inline int count(__u32 slot, enum count what, int action)
{
	struct counts *of_slot = bpf_map_lookup_elem(&counts, &slot);

	if (of_slot && what < COUNTS)
		of_slot->of[what]++;
	return action;
}

static __always_inline __u16 fold(__u32 sum)
{
	sum = (sum & 0xffff) + (sum >> 16);
	return sum + (sum >> 16);
}

// Returns all ones if they differ, and else zero.
static __always_inline __u64 is_unequal(__u64 one, __u64 other)
{
	__u64 bits = one ^ other, negated = -bits;

	// Else the compiler would turn this back into a branch.
	asm volatile("" : "+r"(negated));
	return (__s64)(bits | negated) >> 63;
}

static __always_inline __u32 find_station(__u16 vlan, __u16 *mac)
{
	__u64 key = mac[0] | (__u64)mac[1] << 16 | (__u64)mac[2] << 32 | (__u64)(vlan | 0x8000) << 48;
	__u64 mixed = key * ODD;
	__u32 home = ((mixed ^ mixed >> 32) * ODD >> 32) * homes >> 32;

	for (__u32 step = 0; step < reach; step++) {
		__u32 nth = home + step;
		struct bucket *bucket = bpf_map_lookup_elem(&stations, &nth);
		__u64 link = NO_LINK;

		if (!bucket)
			break;
		// No branch depends on the key's place, which cannot be predicted. So the CPU can work
		// ahead while it waits for the bucket's cache line.
#pragma unroll
		for (int place = 0; place < PLACES; place++)
			link &= bucket->links[place] | is_unequal(bucket->keys[place], key);
		if (link != NO_LINK || !bucket->has_spilt)
			return link;
	}
	return NO_LINK;
}

// Returns all ones if `one` is below `other`, and else zero. Each has `words` 32-bit words, the
// most significant first. It has no branch, or the verifier would explore each of the million paths
// through the binary search.
static __always_inline __u64 is_below(__u32 *one, __u32 *other, int words)
{
	__s64 borrow = 0;

#pragma unroll
	for (int word = words - 1; word >= 0; word--) {
		borrow += (__s64)one[word] - other[word];
		asm volatile("%0 s>>= 63" : "+r"(borrow));
	}
	return borrow;
}

// A binary search for the last range that starts at or below the address. It is one of the `count`
// from `low` on. `steps` bounds the loop for the verifier.
static __always_inline struct route *search(void *ranges, __u32 low, __u32 count, __u32 steps,
					    __u32 *packet_address, int words)
{
	__u32 address[4], *range;

#pragma unroll
	for (int word = 0; word < words; word++)
		address[word] = bpf_ntohl(packet_address[word]);
	for (__u32 step = 0; step < steps && count > 1; step++) {
		__u32 half = count / 2, middle = low + half;

		range = bpf_map_lookup_elem(ranges, &middle);
		if (!range)
			return 0;
		low += half & ~is_below(address, range, words);
		count -= half;
	}
	range = bpf_map_lookup_elem(ranges, &low);
	return range ? bpf_map_lookup_elem(&routes, range + words) : 0;
}

static __always_inline struct route *search4(__u32 *packet_address)
{
	__u32 address = bpf_ntohl(*packet_address), first = first_address4, last = last_cell4;
	__u32 nth = address > first ? (address - first) >> cell_shift4 : 0;
	struct cell *cell;

	nth = nth < last ? nth : last;
	cell = bpf_map_lookup_elem(&cells4, &nth);
	return cell ? search(&ranges4, cell->low, cell->count, steps4, packet_address, 1) : 0;
}

// Returns FORWARDED and sets `*route` if the IP packet at `ip`, of `len` bytes, has a route.
static __always_inline enum count find_route(__u16 type, __u8 *ip, __u8 *end, __u32 len,
					     struct route **route)
{
	if (type == bpf_htons(ETH_P_IP)) {
		__u16 *words = (__u16 *)ip;
		__u32 sum = 0;

		if (ip + 20 > end || ip[0] < 0x45 || ip[0] > 0x4f)
			return MALFORMED;
		// Packets with IP options go to the stack, as do those whose TTL runs out.
		if (ip[0] != 0x45)
			return PASSED;
		for (int word = 0; word < 10; word++)
			sum += words[word];
		if (fold(sum) != 0xffff || bpf_ntohs(words[1]) < 20 || bpf_ntohs(words[1]) > len)
			return MALFORMED;
		*route = ip[8] > 1 ? search4((__u32 *)(ip + 16)) : 0;
	} else if (type == bpf_htons(ETH_P_IPV6)) {
		if (ip + 40 > end || ip[0] >> 4 != 6 || bpf_ntohs(((__u16 *)ip)[2]) + 40 > len)
			return MALFORMED;
		*route = ip[7] > 1 ? search(&ranges6, 0, range_count6, 32, (__u32 *)(ip + 24), 4) : 0;
	}
	return *route ? FORWARDED : PASSED;
}

static __always_inline void age(__u16 type, __u8 *ip, __u8 *end)
{
	__u16 *checksum = (__u16 *)(ip + 10);

	if (ip + 20 > end)
		return;
	if (type == bpf_htons(ETH_P_IPV6)) {
		ip[7]--;
		return;
	}
	ip[8]--;
	// RFC 1624, equation 3.
	*checksum = ~fold((__u16)~*checksum + (__u16)~bpf_htons(0x0100));
}

// Moves the start of the frame by `by` bytes to add or remove a VLAN tag, and moves the MACs with
// it.
static __always_inline int move_macs(struct xdp_md *frame, int by)
{
	__u8 macs[2 * ETH_ALEN];

	if (START(frame) + sizeof(macs) > END(frame))
		return -1;
	__builtin_memcpy(macs, START(frame), sizeof(macs));
	if (bpf_xdp_adjust_head(frame, by) || START(frame) + sizeof(macs) > END(frame))
		return -1;
	__builtin_memcpy(START(frame), macs, sizeof(macs));
	return 0;
}

// Gives the frame the tag `vlan`, or none if that is 0. A tag that stays keeps its priority.
static __always_inline int retag(struct xdp_md *frame, int is_tagged, __u16 vlan)
{
	__u16 *words;

	if (!vlan)
		return is_tagged ? move_macs(frame, TAG) : 0;
	if (!is_tagged && move_macs(frame, -TAG))
		return -1;
	words = (__u16 *)START(frame);
	if ((__u8 *)(words + 8) > END(frame))
		return -1;
	words[6] = bpf_htons(ETH_P_8021Q);
	words[7] = (is_tagged ? words[7] & ~bpf_htons(VLAN_ID) : 0) | bpf_htons(vlan);
	return 0;
}

static __always_inline int is_same_mac(__u8 *one, __u8 *other)
{
	__u16 *a = (__u16 *)one, *b = (__u16 *)other;

	return !((a[0] ^ b[0]) | (a[1] ^ b[1]) | (a[2] ^ b[2]));
}

static __always_inline int forward(struct xdp_md *frame, __u32 len)
{
	__u8 *start = START(frame), *end = END(frame), *payload = start + ETH_HLEN;
	__u32 place = frame->ingress_ifindex % ingress_modulus, link, slot, known;
	struct ingress *in = bpf_map_lookup_elem(&ingresses, &place);
	struct route *route = 0;
	struct egress *out;
	int is_tagged = 0, action;
	__u16 type, vlan;

	if (!in)
		return XDP_PASS;
	if (payload > end)
		return count(in->slot, MALFORMED, XDP_DROP);
	type = ((__u16 *)start)[6];
	// A bond needs its LACP frames, even in a cross-connect.
	if (in->role == STANDBY || (in->role == MEMBER && type == bpf_htons(ETH_P_SLOW)))
		return count(in->slot, PASSED, XDP_PASS);
	link = in->fallback;
	vlan = in->vlan;

	if (!is_cross_connect) {
		if (type == bpf_htons(ETH_P_8021Q)) {
			if (payload + TAG > end)
				return count(in->slot, MALFORMED, XDP_DROP);
			// A tagged frame on an access port goes to the stack: a guest must not choose its own VLAN.
			if (vlan)
				return count(in->slot, PASSED, XDP_PASS);
			vlan = bpf_ntohs(((__u16 *)payload)[0]) & VLAN_ID;
			type = ((__u16 *)payload)[1];
			payload += TAG;
			is_tagged = 1;
		}
		if (start[0] & 1)
			return count(in->slot, PASSED, XDP_PASS);

		known = find_station(vlan, (__u16 *)start);
		if (known != NO_LINK) {
			link = known;
			if (link == in->link)
				return count(in->slot, SAME_PORT, XDP_DROP);
		} else if (is_same_mac(start, in->mac)) {
			__u32 ip_len = len - ETH_HLEN - is_tagged * TAG;
			enum count fate = find_route(type, payload, end, ip_len, &route);

			if (!route)
				return count(in->slot, fate, fate == PASSED ? XDP_PASS : XDP_DROP);
			link = route->link;
			vlan = route->vlan;
		}
	}

	out = bpf_map_lookup_elem(&egresses, &link);
	if (!out || (out->vlan && out->vlan != vlan))
		return count(in->slot, PASSED, XDP_PASS);
	if (!out->members)
		return count(in->slot, LINK_DOWN, XDP_DROP);
	if (queues_per_slot) {
		// A queue that has been added since the start has no socket.
		if (frame->rx_queue_index >= queues_per_slot)
			return count(in->slot, SOCKET_FULL, XDP_DROP);
		action = bpf_redirect_map(&sockets, in->slot * queues_per_slot + frame->rx_queue_index, XDP_DROP);
		return action == XDP_REDIRECT ? action : count(in->slot, SOCKET_FULL, action);
	}

	slot = out->slots[0];
	if (out->members > 1)
		slot = out->slots[((__u32)(start[5] ^ start[11]) % out->members) & (MOST_MEMBERS - 1)];
	if (route) {
		age(type, payload, end);
		__builtin_memcpy(start, route->next_hop, ETH_ALEN);
		__builtin_memcpy(start + ETH_ALEN, out->mac, ETH_ALEN);
	}
	// A frame that is switched between two trunk ports stays unchanged, even if it is only
	// priority-tagged.
	if (!is_cross_connect && (route || in->vlan || out->vlan) &&
	    retag(frame, is_tagged, out->vlan ? 0 : vlan))
		return count(in->slot, MALFORMED, XDP_DROP);
	// This fails if the interface has been deleted, as the kernel then removes it from the devmap.
	action = bpf_redirect_map(&devices, slot, XDP_DROP);
	if (action != XDP_REDIRECT)
		return count(in->slot, LINK_DOWN, action);
	return count(slot, DIRECTED, count(in->slot, FORWARDED, action));
}

SEC("xdp")
int hopbench_forward(struct xdp_md *frame)
{
	return forward(frame, END(frame) - START(frame));
}

// bpf_xdp_get_buff_len, by its number in the kernel's ABI. libbpf declares it only from 0.7 on.
static __u64 (*const whole_length)(struct xdp_md *frame) = (void *)188;

// For frames in several buffers. Kernels before 5.18 refuse it.
SEC("xdp.frags")
int hopbench_forward_jumbo(struct xdp_md *frame)
{
	return forward(frame, whole_length(frame));
}
