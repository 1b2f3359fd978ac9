// Makes testpmd a poller that burns a known time for each frame that it receives on its first port.
//
//   cc -O2 -shared -fPIC -DBURN_NS=1000 -o burn.so bench/burn.c
//   LD_PRELOAD=./burn.so dpdk-testpmd ...

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <time.h>

typedef uint16_t callback(uint16_t port, uint16_t queue, void **frames, uint16_t count, uint16_t room, void *own);

static uint64_t now_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000ull + time.tv_nsec;
}

// A gap in its readings of the clock is time for which another thread had the CPU, and is not counted as burnt.
static uint16_t burn(uint16_t port, uint16_t queue, void **frames, uint16_t count, uint16_t room, void *own)
{
	uint64_t burnt = 0, last = count ? now_ns() : 0;

	while (burnt < count * (uint64_t)BURN_NS) {
		uint64_t now = now_ns();

		burnt += now - last < 1000 ? now - last : 0;
		last = now;
	}
	return count;
}

int rte_eth_dev_start(uint16_t port)
{
	int (*start)(uint16_t) = dlsym(RTLD_NEXT, "rte_eth_dev_start");
	void *(*add)(uint16_t, uint16_t, callback *, void *) = dlsym(RTLD_NEXT, "rte_eth_add_rx_callback");

	if (port == 0)
		add(port, 0, burn, 0);
	return start(port);
}
