// Sends hopbench's 68-byte TCP test frames with a VLAN tag, numbered and in 10,000 flows, out of DPDK's port 0. It is what
// bench/speed has the receivers take from net_vhost. It loses none, keeps their count in the 8 bytes of the file that is
// its last argument, and ends after three minutes.
#include <fcntl.h>
#include <sys/mman.h>

#include <rte_cycles.h>
#include <rte_eal.h>
#include <rte_ethdev.h>

enum { BURST = 64, FLOWS = 10000, SECONDS = 180 };

// docs/frames.md has the signature. The TCP checksum is left out.
static const uint8_t FRAME[64] = {
    2, 1, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0x81, 0, 0, 7, 0x08, 0,
    0x45, 0, 0, 46, 0, 0, 0x40, 0, 64, 6, 0xae, 0xa2, 198, 18, 0, 1, 198, 19, 0, 1,
    0xc0, 0, 0xc0, 0, 0x68, 0xb2, 0, 0, 0x68, 0xb1, 0xf0, 0, 0x50, 0x18, 0xfe, 0, 0, 0, 0, 1,
};

static void fill(struct rte_mempool *pool, void *unused, void *buffer, unsigned index)
{
    memcpy(rte_pktmbuf_mtod((struct rte_mbuf *)buffer, void *), FRAME, sizeof FRAME);
}

static void stamp(struct rte_mbuf *buffer, uint32_t number, uint32_t now)
{
    uint16_t *words = rte_pktmbuf_mtod(buffer, uint16_t *);
    uint16_t time[] = {now >> 20, 0xf000 | (now >> 8 & 0xfff), 0xfe00 | (now & 0xff)};
    uint32_t sum = 0x68b2 + 0x68b1 + 1 + time[0] + time[1] + time[2] + (number >> 16) + (number & 0xffff);
    sum = (sum >> 16) + (sum & 0xffff);
    words[19] = rte_cpu_to_be_16(0xc000 + number % FLOWS);
    words[22] = rte_cpu_to_be_16(time[0]);
    words[24] = rte_cpu_to_be_16(time[1]);
    words[26] = rte_cpu_to_be_16(time[2]);
    words[29] = rte_cpu_to_be_16(number >> 16);
    words[30] = rte_cpu_to_be_16(number);
    words[31] = rte_cpu_to_be_16(~(sum + (sum >> 16)));
    buffer->data_len = buffer->pkt_len = sizeof FRAME;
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
            for (unsigned nth = 0; nth < BURST; nth++)
                stamp(burst[nth], number++, (uint64_t)(now * ns_each));
            sent = 0;
            *total = batches++ * BURST;
        }
        sent += rte_eth_tx_burst(0, 0, burst + sent, BURST - sent);
    }
    return 0;
}
