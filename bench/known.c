// A forwarder whose faults are known, to calibrate hopbench against. It carries frames from
// $HOPBENCH_PORT0 to $HOPBENCH_PORT1.
//
// Usage: known [drop-every N] [capacity PPS] [cost NS] [delay NS]

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

#define BATCH 64
// The frames by which arrivals may run ahead of the capacity: its buffer.
#define DEPTH 512

static long long now(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void spin(clockid_t clock, long long ns)
{
	for (long long end = now(clock) + ns; now(clock) < end;)
		;
}

static long long option(char **argv, const char *name)
{
	for (; argv[0] && argv[1]; argv += 2)
		if (!strcmp(argv[0], name))
			return atoll(argv[1]);
	return 0;
}

static int port(const char *variable, int protocol)
{
	struct sockaddr_ll address = { AF_PACKET, htons(protocol), if_nametoindex(getenv(variable) ?: "") };
	int fd = socket(AF_PACKET, SOCK_RAW, 0), room = 32 << 20;

	if (!address.sll_ifindex || bind(fd, (struct sockaddr *)&address, sizeof(address)) ||
	    setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof(room))) {
		perror(variable);
		exit(1);
	}
	return fd;
}

int main(int argc, char **argv)
{
	long long drop_every = option(argv + 1, "drop-every"), capacity = option(argv + 1, "capacity");
	long long cost = option(argv + 1, "cost"), delay = option(argv + 1, "delay"), seen = 0, last = 0;
	int in = port("HOPBENCH_PORT0", ETH_P_ALL), out = port("HOPBENCH_PORT1", 0);
	static char frames[BATCH][2048];
	struct mmsghdr got[BATCH] = {}, kept[BATCH];
	struct iovec parts[BATCH];
	double tokens = DEPTH;

	for (;;) {
		for (int nth = 0; nth < BATCH; nth++) {
			parts[nth] = (struct iovec){ frames[nth], sizeof(frames[nth]) };
			got[nth].msg_hdr = (struct msghdr){ .msg_iov = &parts[nth], .msg_iovlen = 1 };
		}
		int count = recvmmsg(in, got, BATCH, MSG_WAITFORONE, NULL), passed = 0;
		long long at = now(CLOCK_MONOTONIC);

		if (count < 0)
			return 1;
		tokens += (at - last) * 1e-9 * capacity;
		tokens = tokens > DEPTH ? DEPTH : tokens;
		last = at;
		for (int nth = 0; nth < count; nth++) {
			if ((drop_every && ++seen % drop_every == 0) || (capacity && tokens < 1))
				continue;
			tokens--;
			parts[nth].iov_len = got[nth].msg_len;
			kept[passed++] = got[nth];
		}
		// With nothing to add, it still reads both clocks, so that only the addition differs.
		spin(CLOCK_THREAD_CPUTIME_ID, cost * count);
		spin(CLOCK_MONOTONIC, delay);
		// A frame that the far end has no room for is skipped.
		for (int sent = 0; sent < passed;) {
			int taken = sendmmsg(out, kept + sent, passed - sent, 0);

			sent += taken > 0 ? taken : 1;
		}
	}
}
