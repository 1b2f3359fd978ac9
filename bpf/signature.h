// Tells a test frame from any other.

#include <linux/if_ether.h>
#include <linux/in.h>
#include <bpf/bpf_endian.h>

#define MAGIC 0x68b1
#define MOST_TAGS 2

// The whole signature is checked: the magic alone would take one in 65,536 of the host's frames.
static __always_inline int is_signed(__u16 *lead, __u16 *stamp, __u16 check)
{
	__u32 sum = lead[0] + lead[1] + stamp[0] + stamp[1] + stamp[2] + stamp[3] + check;

	return lead[0] == bpf_htons(MAGIC) && sum % 0xffff == 0;
}

// Version 2, which TCP frames have. crates/traffic/src/signature.rs explains it.
static __always_inline int is_signed_tcp(__u16 *tcp)
{
	__u32 sum = tcp[2] + tcp[3] + tcp[4] + tcp[5] + tcp[7] + tcp[9] + tcp[10] + tcp[11] + tcp[12];

	return tcp[2] == bpf_htons(MAGIC + 1) && tcp[4] == bpf_htons(MAGIC) && sum % 0xffff == 0;
}

// The SYN or the SYN-ACK of a handshake. crates/traffic/src/handshake.rs explains them.
static __always_inline int is_greeting(__u16 *tcp)
{
	return tcp[2] == bpf_htons(MAGIC) && (tcp[3] | bpf_htons(1)) == 0xffff && (tcp[6] & bpf_htons(0x02));
}

// Finds the signature as crates/traffic/src/located.rs does, but inside one tunnel at most.
static __always_inline int is_test_frame(__u8 *at, __u8 *end)
{
	__u16 type = bpf_htons(ETH_P_TEB), *words;
	__u8 proto;

#pragma unroll
	for (int depth = 0; depth < 2; depth++) {
		if (at + ETH_HLEN + MOST_TAGS * 4 + 20 > end)
			return 0;
		if (type == bpf_htons(ETH_P_TEB)) {
			type = ((__u16 *)at)[6];
			at += ETH_HLEN;
			for (int tags = 0; tags < MOST_TAGS; tags++) {
				if (type != bpf_htons(ETH_P_8021Q) && type != bpf_htons(ETH_P_8021AD))
					break;
				type = ((__u16 *)at)[1];
				at += 4;
			}
		}
		if (type == bpf_htons(ETH_P_MPLS_UC)) {
			at += 4;
			type = at[0] >> 4 == 6 ? bpf_htons(ETH_P_IPV6) : bpf_htons(ETH_P_IP);
		}

		if (type == bpf_htons(ETH_P_IP)) {
			proto = at[9];
			at += 4 * (at[0] & 15);
		} else if (type == bpf_htons(ETH_P_IPV6)) {
			proto = at[6];
			at += 40;
		} else {
			return 0;
		}

		words = (__u16 *)at;
		if (at + 22 > end)
			return 0;
		if (proto == IPPROTO_TCP)
			return is_greeting(words) ||
			       (at + 26 <= end && (is_signed_tcp(words) || is_signed(words + 10, words + 2, words[12])));
		if (proto == IPPROTO_UDP && is_signed(words + 4, words + 6, words[10]))
			return 1;

		if (proto == IPPROTO_UDP && (words[1] == bpf_htons(4789) || words[1] == bpf_htons(8472))) {
			type = bpf_htons(ETH_P_TEB);
			at += 16;
		} else if (proto == IPPROTO_UDP && words[1] == bpf_htons(6081)) {
			type = words[5];
			at += 16 + 4 * (at[8] & 15);
		} else if (proto == IPPROTO_GRE) {
			type = words[1];
			at += 4 + 4 * ((at[0] >> 7) + (at[0] >> 5 & 1) + (at[0] >> 4 & 1));
		} else if (proto == IPPROTO_IPIP || proto == IPPROTO_IPV6) {
			type = proto == IPPROTO_IPIP ? bpf_htons(ETH_P_IP) : bpf_htons(ETH_P_IPV6);
		} else {
			return 0;
		}
	}
	return 0;
}
