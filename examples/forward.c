// A datapath of your own: the least that a program needs to be measured by hopbench.
//
//   cc -O2 -o forward examples/forward.c
//   sudo hopbench run --command './forward $HOPBENCH_PORT0 $HOPBENCH_PORT1'

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

static int open_port(const char *name)
{
	struct sockaddr_ll port = { AF_PACKET, htons(ETH_P_ALL), if_nametoindex(name) };
	int fd = socket(AF_PACKET, SOCK_RAW, 0), room = 8 << 20;

	if (!port.sll_ifindex || bind(fd, (struct sockaddr *)&port, sizeof(port))) {
		perror(name);
		exit(1);
	}
	setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof(room));
	return fd;
}

int main(int argc, char **argv)
{
	static char frame[1 << 16];

	if (argc != 3) {
		fprintf(stderr, "usage: %s PORT0 PORT1\n", argv[0]);
		return 2;
	}
	struct pollfd ports[] = { { open_port(argv[1]), POLLIN }, { open_port(argv[2]), POLLIN } };

	while (poll(ports, 2, -1) > 0) {
		for (int in = 0; in < 2; in++) {
			ssize_t len = ports[in].revents ? recv(ports[in].fd, frame, sizeof(frame), 0) : 0;

			if (len > 0)
				send(ports[!in].fd, frame, len, 0);
		}
	}
	return 1;
}
