// Sends the frames of frame.h out of DPDK's port 0. It is what bench/speed has the receivers take from net_vhost. It loses
// none, keeps their count in the 8 bytes of the file that is its last argument, and ends after three minutes.
#include <fcntl.h>
#include <sys/mman.h>

#include <rte_cycles.h>
#include <rte_eal.h>
#include <rte_ethdev.h>

#include "frame.h"

enum { BURST = 64, SECONDS = 180 };

static void fill(struct rte_mempool *pool, void *unused, void *buffer, unsigned index)
{
    memcpy(rte_pktmbuf_mtod((struct rte_mbuf *)buffer, void *), FRAME, sizeof FRAME);
}

int main(int count, char **arguments)
{
    volatile uint64_t *total = mmap(NULL, sizeof *total, PROT_WRITE, MAP_SHARED, open(arguments[count - 1], O_RDWR), 0);
    if (total == MAP_FAILED || rte_eal_init(count, arguments) < 0)
        return 1;
    struct rte_mempool *pool = rte_pktmbuf_pool_create("frames", 1023, 128, 0, 2176, SOCKET_ID_ANY);
    if (!pool || rte_eth_dev_configure(0, 1, 1, &(struct rte_eth_conf){0}) ||
        rte_eth_rx_queue_setup(0, 0, 256, SOCKET_ID_ANY, NULL, pool) ||
        rte_eth_tx_queue_setup(0, 0, 256, SOCKET_ID_ANY, NULL) || rte_eth_dev_start(0))
        return 1;
    rte_mempool_obj_iter(pool, fill, NULL);
    puts("sending");

    const uint64_t end = rte_rdtsc() + SECONDS * rte_get_tsc_hz();
    const double ns_each = 1e9 / rte_get_tsc_hz();
    struct rte_mbuf *burst[BURST];
    unsigned sent = BURST;
    uint32_t number = 0;
    uint64_t batches = 0;
    for (uint64_t now; (now = rte_rdtsc()) < end;) {
        if (sent == BURST) {
            if (rte_pktmbuf_alloc_bulk(pool, burst, BURST))
                return 1;
            for (unsigned nth = 0; nth < BURST; nth++) {
                stamp(rte_pktmbuf_mtod(burst[nth], uint16_t *), number++, (uint64_t)(now * ns_each));
                burst[nth]->data_len = burst[nth]->pkt_len = sizeof FRAME;
            }
            sent = 0;
            *total = batches++ * BURST;
        }
        sent += rte_eth_tx_burst(0, 0, burst + sent, BURST - sent);
    }
    return 0;
}
