# shellcheck shell=bash disable=SC2154 # rounds.sh sets the variables
# The parts of bench/speed that use virtio. What is measured runs on CPU 0, and the device on CPU 1.

socket=/run/device
bounded=(timeout --signal=INT --kill-after=5 30 stdbuf --output=L)
eal=(--no-huge -m 256 --no-pci --no-shconf --no-telemetry)

# testpmd on CPU $1 with the devices in $2. Its main thread only waits for the console.
testpmd() {
    local devices=() device
    for device in $2; do devices+=(--vdev "$device"); done
    exec "${bounded[@]}" dpdk-testpmd --lcores "0@$1,1@$1" "${eal[@]}" "${devices[@]}" -- \
        --total-num-mbufs=16384 --no-mlockall "${@:3}"
}

# The same in the background, as the one that counts. `ask` speaks to it.
start_counter() {
    mkfifo /run/console
    testpmd "$@" --interactive --auto-start </run/console >"$work/counter.log" 2>&1 &
    counter=$!
    exec 3>/run/console
}

ask() {
    echo "$1" >&3
    sleep 0.1
}

stop_counter() {
    ask quit
    wait "$counter" || true
}

await_socket() {
    for _ in {1..100}; do
        [[ ! -S $1 ]] || return 0
        sleep 0.1
    done
    fail "nothing made $1"
}

# The rate at the counter since it was last asked.
rate() {
    ask 'show port stats 0'
    awk '/Rx-pps:/ { rate = $2 } END { print rate + 0 }' "$work/counter.log"
}

# The rate over 2 s, once frames have been coming for a while.
steady_rate() {
    local pps
    for _ in {1..100}; do
        [[ $(rate) == 0 ]] || break
    done
    sleep 0.3
    rate >/dev/null
    sleep 2
    pps=$(rate)
    [[ $pps != 0 ]] || fail "no frames came"
    echo "$pps"
}

# testpmd's own virtio port, with the ring that the side's name has, of the size $2 that hopbench's has.
peer_port() {
    local ring=packed_vq=1
    [[ $1 != *split* ]] || ring=packed_vq=0
    echo "net_virtio_user0,path=$socket,queue_size=$2,mrg_rxbuf=0,in_order=1,vectorized=1,$ring"
}

send_on_virtio() {
    # testpmd's sizes leave out the FCS.
    local peer=(--txpkts=60 --burst=64 --txd=1024 --tx-ip '198.18.0.1,198.19.0.1' --stats-period 100)
    case $1 in
    hopbench) exec taskset --cpu-list 0 "$hopbench" send "virtio:$socket" --flows l3:10k --duration 30s "${@:2}" >/run/json ;;
    txonly*) testpmd 0 "$(peer_port "$1" 1024)" --forward-mode=txonly "${peer[@]}" ;;
    flowgen*) testpmd 0 "$(peer_port "$1" 1024)" --forward-mode=flowgen --flowgen-flows=10000 "${peer[@]}" ;;
    esac
}

# The frames a second that a sink counts from a sender.
measure_send() {
    local sender
    start_counter 1 "net_vhost0,iface=$socket" --forward-mode=rxonly
    await_socket "$socket"
    send_on_virtio "$@" >"$work/log" 2>&1 </dev/null &
    sender=$!
    steady_rate
    kill -TERM "$sender" || fail "$1 did not keep sending"
    wait "$sender" || true
    stop_counter
}

# The rate that the sink counts by its own clock, over the one that was asked for. The sender's ledger
# gives the rate that was offered, which takes in the frames that a full ring refused.
measure_pace() {
    local asked=$1
    if [[ $asked == half ]]; then
        asked=$(($(measure_send hopbench) / 2))
        rm /run/console
    fi
    measure_send hopbench --rate "$asked" --json >/run/rate
    jq --exit-status '.offered_pps / .asked_pps' /run/json >>"$work/$side.offered"
    awk -v asked="$asked" '{ print $1 / asked }' /run/rate
}

# The frames a second that a receiver takes from source.c.
measure_receive() {
    local source
    # shellcheck disable=SC2046 # one word for each flag
    [[ -x $work/source ]] || cc -O3 "$repo/bench/source.c" -o "$work/source" $(pkg-config --cflags --libs libdpdk)
    "${bounded[@]}" "$work/source" --lcores 0@1 "${eal[@]}" --vdev "net_vhost0,iface=$socket" >"$work/log" 2>&1 &
    source=$!
    await_socket "$socket"
    if [[ $1 == hopbench ]]; then
        taskset --cpu-list 0 "$hopbench" recv "virtio:$socket" --duration 2500ms --json >/run/json 2>>"$work/log"
        jq --exit-status '.ledger | .received > 0 and .lost + .foreign + .duplicated == 0' /run/json >/dev/null ||
            fail "the frames were not all analysed: $(</run/json)"
        jq .pps /run/json
    else
        start_counter 0 "$(peer_port "$1" 2048)" --forward-mode=rxonly --burst=64 --rxd=2048
        steady_rate
        stop_counter
    fi
    kill -TERM "$source"
    wait "$source" || true
}

# The 1518-byte frames a second that hopbench sends through testpmd and takes back.
measure_verify() {
    local flags=(--size 1518 --flows l3:10k --duration 2s --json)
    [[ $1 != on ]] || flags+=(--verify)
    start_counter 1 "net_vhost0,iface=$socket net_vhost1,iface=$socket.1" --forward-mode=io
    await_socket "$socket.1"
    taskset --cpu-list 0 "$hopbench" send "virtio:$socket" --recv "virtio:$socket.1" "${flags[@]}" \
        >/run/json 2>"$work/log" || fail "hopbench failed"
    jq .recv.pps /run/json
    stop_counter
}
