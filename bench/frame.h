// hopbench's 68-byte TCP test frames with a VLAN tag, numbered and in 10,000 flows.
#include <rte_byteorder.h>

enum { FLOWS = 10000 };

// docs/frames.md has the signature. The TCP checksum is left out.
static const uint8_t FRAME[64] = {
    2, 1, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0x81, 0, 0, 7, 0x08, 0,
    0x45, 0, 0, 46, 0, 0, 0x40, 0, 64, 6, 0xae, 0xa2, 198, 18, 0, 1, 198, 19, 0, 1,
    0xc0, 0, 0xc0, 0, 0x68, 0xb2, 0, 0, 0x68, 0xb1, 0xf0, 0, 0x50, 0x18, 0xfe, 0, 0, 0, 0, 1,
};

static void stamp(uint16_t *words, uint32_t number, uint32_t now)
{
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
}
