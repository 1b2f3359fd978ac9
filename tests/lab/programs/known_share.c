// Forwards from one port to another, and spends HEAVY steps in one function and 3000 in another.

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <sys/socket.h>

#define WORK(name, steps)                                            \
	__attribute__((noinline)) unsigned long name(unsigned long value) \
	{                                                            \
		for (int step = 0; step < steps; step++) {           \
			value *= value;                              \
			asm volatile("" : "+r"(value));              \
		}                                                    \
		return value;                                        \
	}

// A page must show this name as text.
unsigned long heavy(unsigned long) asm("\"<script>heavy\"");
WORK(heavy, HEAVY)
WORK(light, 3000)

static int open_port(const char *name)
{
	struct sockaddr_ll port = { AF_PACKET, htons(ETH_P_ALL), if_nametoindex(name) };
	int fd = socket(AF_PACKET, SOCK_RAW, 0), room = 8 << 20;

	setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof(room));
	return bind(fd, (struct sockaddr *)&port, sizeof(port)) ? -1 : fd;
}

int main(int argc, char **argv)
{
	static char frame[1 << 16];
	int from = open_port(argv[1]), to = open_port(argv[2]);

	for (ssize_t len; (len = recv(from, frame, sizeof(frame), 0)) > 0;) {
		light(heavy(len));
		send(to, frame, len, 0);
	}
	return 1;
}
