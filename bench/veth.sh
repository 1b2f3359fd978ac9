#!/usr/bin/env bash
# Runs `hopbench send` beside testpmd and trafgen, and prints what each delivers into a veth.
#
# Usage: bench/senders [ROUNDS]. docs/performance.md has the method and the latest figures.
set -euo pipefail

# shellcheck source=bench/rounds.sh
source "$(dirname "$0")/rounds.sh"
senders=(hopbench testpmd trafgen testpmd-again)
packages=(netsniff-ng procps)
send_cpu=0

# Each of these sends 64-byte frames on one CPU, and ends by itself.
send() {
    local limit=(timeout --signal=INT --kill-after=5 20)
    case $1 in
    hopbench)
        exec taskset --cpu-list "$send_cpu" "$hopbench" send out --duration 20s
        ;;
    testpmd*)
        # Its sizes leave out the FCS. Its main thread only sleeps.
        exec "${limit[@]}" dpdk-testpmd --lcores "0@$send_cpu,1@$send_cpu" \
            --no-huge -m 512 --no-pci --no-shconf --no-telemetry \
            --vdev net_af_xdp0,iface=out,busy_budget=0 -- \
            --forward-mode=txonly --txpkts=60 --burst=64 \
            --tx-ip=198.18.0.1,198.19.0.1 --total-num-mbufs=16384 --stats-period 100
        ;;
    trafgen)
        # It pins itself to CPU 0. Without the last two flags it would retune the host.
        exec "${limit[@]}" trafgen --dev out --cpus 1 \
            --no-sock-mem --notouch-irq \
            '{ eth(da=02:01:00:00:00:00), ipv4(sa=198.18.0.1, da=198.19.0.1),
               udp(sp=49152, dp=49152), fill(0, 18) }'
        ;;
    esac
}

# The frames that have arrived, and the time.
reading() {
    echo "$(ethtool -S in | awk '/rx_queue_0_xdp_drops/ { print $2 }') $EPOCHREALTIME"
}

# In namespaces of its own: lays a veth pair, starts a sender, and prints the frames a second that
# arrive at the other end. The kernel receives on the sender's CPU: with a second CPU, where a
# hypervisor has put the two moves the rate threefold.
measure() {
    mount -t sysfs sysfs /sys
    mount -t bpf bpf /sys/fs/bpf
    clang -target bpf -O2 -idirafter "/usr/include/$(uname -m)-linux-gnu" \
        -c "$repo/bench/drop.bpf.c" -o "$work/drop.o"
    [[ ! -d /proc/sys/net/ipv6 ]] || echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
    ip link add out type veth peer name in
    ip link set in up xdpdrv object "$work/drop.o" section xdp
    ip link set out up

    local sender first last
    send "$1" >"$work/$1.log" 2>&1 &
    sender=$!
    for _ in {1..100}; do
        [[ $(reading) == 0\ * ]] || break
        sleep 0.1
    done
    sleep 0.5
    first=$(reading)
    sleep 2
    last=$(reading)
    if [[ ${first% *} == "${last% *}" ]] || ! kill -TERM "$sender"; then
        echo "error: $1 did not keep sending:" >&2
        tail "$work/$1.log" >&2
        exit 1
    fi
    wait "$sender" || true
    awk '{ printf "%.0f\n", ($3 - $1) / ($4 - $2) }' <<<"$first $last"
}

conclude() {
    table testpmd
    echo "hopbench is $(ratio hopbench trafgen) x trafgen"
    must_reach testpmd 0.9
}

main "$@"
