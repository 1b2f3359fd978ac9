// A vhost-user back end that does as little as it can, so that the other side's rate gives its own time a frame. As a sink
// it reads only the first cache line of each frame. As a source it writes the frames of frame.h straight into the ring's
// buffers. It takes packed rings with one descriptor a frame, and ends after three minutes.
//
// Its last three arguments are `sink` or `source`, its socket, and a file in whose 8 bytes it keeps the count.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <rte_cycles.h>
#include <rte_eal.h>
#include <rte_vhost.h>

#include "frame.h"

enum { BURST = 32, HEADER = 12, SECONDS = 180 };
enum { AVAILABLE = 1 << VRING_PACKED_DESC_F_AVAIL, USED = 1 << VRING_PACKED_DESC_F_USED };

// It is also the number of the queue.
static bool is_sink;
static struct rte_vhost_vring ring;
static struct rte_vhost_memory *_Atomic memory;

static int begin(int device)
{
    struct rte_vhost_memory *table;
    uint64_t features;
    if (rte_vhost_get_negotiated_features(device, &features) || !(features >> VIRTIO_F_RING_PACKED & 1) ||
        rte_vhost_get_vhost_vring(device, is_sink, &ring) || rte_vhost_get_mem_table(device, &table) ||
        rte_vhost_enable_guest_notification(device, is_sink, 0))
        exit(1);
    memory = table;
    return 0;
}

static void leave(int device)
{
    _exit(0);
}

int main(int count, char **arguments)
{
    static const struct rte_vhost_device_ops hooks = {.new_device = begin, .destroy_device = leave};
    is_sink = !strcmp(arguments[count - 3], "sink");
    const char *socket = arguments[count - 2];
    volatile uint64_t *total = mmap(NULL, sizeof *total, PROT_WRITE, MAP_SHARED, open(arguments[count - 1], O_RDWR), 0);
    if (total == MAP_FAILED || rte_eal_init(count, arguments) < 0 || rte_vhost_driver_register(socket, 0) ||
        rte_vhost_driver_callback_register(socket, &hooks) || rte_vhost_driver_start(socket))
        return 1;
    puts("ready");

    const uint64_t end = rte_rdtsc() + SECONDS * rte_get_tsc_hz();
    uint16_t next = 0, offered = AVAILABLE;
    const double ns_each = 1e9 / rte_get_tsc_hz();
    for (uint64_t now, frames = 0; (now = rte_rdtsc()) < end;) {
        struct rte_vhost_memory *table = memory;
        if (!table)
            continue;
        struct vring_packed_desc *burst = ring.desc_packed + next;
        unsigned found = 0;
        for (; found < BURST && next + found < ring.size; found++) {
            uint16_t flags = __atomic_load_n(&burst[found].flags, __ATOMIC_ACQUIRE);
            uint64_t length = burst[found].len;
            if ((flags & (AVAILABLE | USED)) != offered)
                break;
            if (flags & VRING_DESC_F_NEXT)
                return 1;
            uint8_t *frame = (uint8_t *)rte_vhost_va_from_guest_pa(table, burst[found].addr, &length) + HEADER;
            if (is_sink) {
                (void)*(volatile uint8_t *)frame;
                continue;
            }
            // The header ends with the number of the frame's buffers. As DPDK does, it is written only if it differs.
            if (frame[-2] != 1)
                frame[-2] = 1;
            stamp(memcpy(frame, FRAME, sizeof FRAME), frames + found, (uint64_t)(now * ns_each));
            burst[found].len = HEADER + sizeof FRAME;
        }
        uint16_t used = (offered == AVAILABLE ? AVAILABLE | USED : 0) | (is_sink ? 0 : VRING_DESC_F_WRITE);
        for (unsigned nth = found; nth-- > 0;)
            __atomic_store_n(&burst[nth].flags, used, __ATOMIC_RELEASE);
        *total = frames += found;
        next = (next + found) % ring.size;
        if (found && !next)
            offered ^= AVAILABLE | USED;
    }
    return 0;
}
