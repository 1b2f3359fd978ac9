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

// Finds the signature in the same way as crates/traffic/src/layout.rs.
static __always_inline int is_test_frame(__u8 *at, __u8 *end)
{
	__u16 type, *words;
	__u8 proto;

	at += ETH_HLEN;
	if (at + MOST_TAGS * 4 + 20 > end)
		return 0;
	type = ((__u16 *)at)[-1];
	for (int tags = 0; tags < MOST_TAGS; tags++) {
		if (type != bpf_htons(ETH_P_8021Q) && type != bpf_htons(ETH_P_8021AD))
			break;
		type = ((__u16 *)at)[1];
		at += 4;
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
	if (proto == IPPROTO_UDP && at + 22 <= end)
		return is_signed(words + 4, words + 6, words[10]);
	if (proto == IPPROTO_TCP && at + 26 <= end)
		return is_signed_tcp(words) || is_signed(words + 10, words + 2, words[12]);
	return 0;
}
