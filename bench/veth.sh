# shellcheck shell=bash disable=SC2154 # rounds.sh and turns.sh set the variables
# The parts of bench/speed that send into a veth. All is on CPU 0, where the kernel then receives too.

declare -A veths=()

lay_veth() {
    veths[$1]=${#veths[@]}
    [[ ! -d /proc/sys/net/ipv6 ]] || echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
    ip link add "out${veths[$1]}" up type veth peer name "in${veths[$1]}"
    ip link set "in${veths[$1]}" up
}

# The frames that XDP has dropped, or given to a socket.
count_on_veth() {
    ethtool -S "in${veths[$1]}" | awk '/rx_queue_0_xdp_(drops|redirect)/ { sum += $2 } END { print sum + 0 }'
}

measure_veth() {
    local side out
    mount -t sysfs sysfs /sys
    mount -t bpf bpf /sys/fs/bpf
    clang -target bpf -O2 -idirafter "/usr/include/$(uname -m)-linux-gnu" -c "$repo/bench/drop.bpf.c" -o /run/drop.o
    for side in $(shuf --echo veth-{hopbench,testpmd,trafgen,testpmd-again}); do
        lay_veth "$side"
        out=out${veths[$side]}
        ip link set "in${veths[$side]}" xdpdrv object /run/drop.o section xdp
        case $side in
        *hopbench) start "$side" 0 "$hopbench" send "$out" --duration 3min ;;
        *testpmd*) testpmd "$side" 0 "net_af_xdp0,iface=$out,busy_budget=0" --forward-mode=txonly --txpkts=60 "${sending[@]}" ;;
        # Without the last two flags it would retune the host.
        *trafgen) start "$side" 0 trafgen --dev "$out" --cpus 1 --no-sock-mem --notouch-irq \
            '{ eth(da=02:01:00:00:00:00), ipv4(sa=198.18.0.1, da=198.19.0.1), udp(sp=49152, dp=49152), fill(0, 18) }' ;;
        esac </dev/null
        pair "$side"
    done
    measure_rates
    measure_own_times
}

# A sender's own time a frame is its share of samples in user space. The kernel's addresses begin with ffff.
measure_own_times() {
    local side sampler
    perf record --quiet --event cpu-clock --freq 10000 --cpu 0 --output /run/samples sleep 3 &
    sampler=$!
    give_turns 18
    wait "$sampler"
    perf script --input /run/samples --fields pid,ip >/run/samples.txt
    for side in "${paired[@]}"; do
        awk -v pids=" $(pgrep --delimiter ' ' --pgroup "${groups[$side]# -}") " -v pps="$(tail -1 "$work/$side")" '
            index(pids, " " $1 " ") { all++; own += $2 !~ /^ffff/ } END { print own / all * 1e9 / pps }' /run/samples.txt >>"$work/$side.own"
    done
}

# `send` and `recv` as two processes on one core, beside those of another build.
measure_shared() {
    local side binary
    mount -t sysfs sysfs /sys
    for side in $(shuf --echo shared-{hopbench,old,old-again}); do
        binary=$OLD
        [[ $side != *hopbench ]] || binary=$hopbench
        lay_veth "$side"
        start "$side" 0 "$binary" recv "in${veths[$side]}" </dev/null
        sleep 1
        start "$side" 0 "$binary" send "out${veths[$side]}" --duration 3min </dev/null
        pair "$side"
    done
    measure_rates
}
