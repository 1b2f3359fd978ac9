// A vhost-user back end that reads only the first cache line of each frame, so that a sender is the limit and its rate gives
// its own time a frame. It takes packed rings with one descriptor a frame. Its last two arguments are its socket, and a file
// in whose 8 bytes it keeps the count. It ends after three minutes.
#include <fcntl.h>
#include <sys/mman.h>

#include <rte_cycles.h>
#include <rte_eal.h>
#include <rte_vhost.h>

enum { BURST = 32, HEADER = 12, TRANSMIT_QUEUE = 1, SECONDS = 180 };
enum { AVAILABLE = 1 << VRING_PACKED_DESC_F_AVAIL, USED = 1 << VRING_PACKED_DESC_F_USED };

static struct rte_vhost_vring ring;
static struct rte_vhost_memory *_Atomic memory;

static int begin(int device)
{
    struct rte_vhost_memory *table;
    uint64_t features;
    if (rte_vhost_get_negotiated_features(device, &features) || !(features >> VIRTIO_F_RING_PACKED & 1) ||
        rte_vhost_get_vhost_vring(device, TRANSMIT_QUEUE, &ring) || rte_vhost_get_mem_table(device, &table) ||
        rte_vhost_enable_guest_notification(device, TRANSMIT_QUEUE, 0))
        exit(1);
    memory = table;
    return 0;
}

int main(int count, char **arguments)
{
    static const struct rte_vhost_device_ops hooks = {.new_device = begin};
    const char *socket = arguments[count - 2];
    volatile uint64_t *total = mmap(NULL, sizeof *total, PROT_WRITE, MAP_SHARED, open(arguments[count - 1], O_RDWR), 0);
    if (total == MAP_FAILED || rte_eal_init(count, arguments) < 0 || rte_vhost_driver_register(socket, 0) ||
        rte_vhost_driver_callback_register(socket, &hooks) || rte_vhost_driver_start(socket))
        return 1;
    puts("receiving");

    const uint64_t end = rte_rdtsc() + SECONDS * rte_get_tsc_hz();
    uint16_t next = 0, offered = AVAILABLE;
    while (rte_rdtsc() < end) {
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
            (void)*(volatile uint8_t *)(rte_vhost_va_from_guest_pa(table, burst[found].addr, &length) + HEADER);
        }
        for (unsigned nth = found; nth-- > 0;)
            __atomic_store_n(&burst[nth].flags, offered == AVAILABLE ? AVAILABLE | USED : 0, __ATOMIC_RELEASE);
        *total += found;
        next = (next + found) % ring.size;
        if (found && !next)
            offered ^= AVAILABLE | USED;
    }
    return 0;
}
