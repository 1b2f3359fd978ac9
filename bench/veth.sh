# shellcheck shell=bash disable=SC2154 # rounds.sh sets the variables
# The part of bench/speed that sends into a veth.

send_cpu=0

# Each of these sends 64-byte frames on one CPU, and ends by itself.
send_on_veth() {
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
# Then a second of samples gives the sender's own nanoseconds a frame, which are those in user space.
measure_veth() {
    mount -t sysfs sysfs /sys
    mount -t bpf bpf /sys/fs/bpf
    clang -target bpf -O2 -idirafter "/usr/include/$(uname -m)-linux-gnu" \
        -c "$repo/bench/drop.bpf.c" -o "$work/drop.o"
    [[ ! -d /proc/sys/net/ipv6 ]] || echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
    ip link add out type veth peer name in
    ip link set in up xdpdrv object "$work/drop.o" section xdp
    ip link set out up

    local sender first last pps
    send_on_veth "$1" >"$work/log" 2>&1 &
    sender=$!
    for _ in {1..100}; do
        [[ $(reading) == 0\ * ]] || break
        sleep 0.1
    done
    sleep 0.5
    first=$(reading)
    sleep 2
    last=$(reading)
    perf record --quiet --event cpu-clock --freq 10000 --cpu "$send_cpu" --output /run/samples sleep 1
    [[ ${first% *} != "${last% *}" ]] || fail "$1 sent nothing"
    kill -TERM "$sender" || fail "$1 did not keep sending"
    wait "$sender" || true
    pps=$(awk '{ printf "%.0f", ($3 - $1) / ($4 - $2) }' <<<"$first $last")
    # The kernel's addresses begin with ffff.
    perf script --input /run/samples --fields ip |
        awk -v pps="$pps" '$1 !~ /^ffff/ { own++ } END { print own / NR * 1e9 / pps }' >>"$work/$side.busy"
    echo "$pps"
}
