# shellcheck shell=bash disable=SC2154 # rounds.sh and turns.sh set the variables
# The parts of bench/speed that use shared memory. What is measured runs on CPU 0, and the other side on CPU 1.

eal=(--no-huge -m 256 --no-pci --no-shconf --no-telemetry)
sending=(--burst=64 --txd=1024 --tx-ip '198.18.0.1,198.19.0.1' --stats-period 100)
declare -A consoles=()

# testpmd of side $1, on CPU $2, with the devices in $3. Its main thread only waits. Its sizes leave out the FCS.
testpmd() {
    local devices=() device
    for device in $3; do devices+=(--vdev "$device"); done
    start "$1" "$2" dpdk-testpmd --lcores "0@$2,1@$2" "${eal[@]}" "${devices[@]}" -- \
        --total-num-mbufs=16384 --no-mlockall --disable-link-check "${@:4}"
}

await() {
    for _ in {1..200}; do
        ! grep --quiet --no-messages "$2" "$1" || return 0
        sleep 0.05
    done
    fail "$1 does not say $2"
}

# The testpmd that counts the frames of side $1, on CPU 1.
start_sink() {
    local console
    mkfifo "/run/$1.console"
    exec {console}<>"/run/$1.console"
    consoles[$1]=$console
    testpmd "$1" 1 "${@:2}" --interactive --auto-start <&"$console"
    await "/run/$1.1.log" 'Start automatic'
}

# Starts bench/$1.c for side $2 on CPU 1, and waits until it says $3.
start_own() {
    # shellcheck disable=SC2046 # one word for each flag
    [[ -x $work/$1 ]] || cc -O3 "$repo/bench/$1.c" -o "$work/$1" $(pkg-config --cflags --libs libdpdk)
    head --bytes 8 /dev/zero >"/run/$2.count"
    start "$2" 1 "$work/$1" --lcores 0@1 "${eal[@]}" "${@:4}" "/run/$2.count" </dev/null
    await "/run/$2.1.log" "$3"
}

# Prints that figure of the sink's. A sink that is stopped goes on for just that long.
ask_sink() {
    local group answers log=/run/$1.1.log
    read -r group _ <<<"${groups[$1]}"
    answers=$(grep --count Rx-pps "$log" || true)
    echo 'show port stats 0' >&"${consoles[$1]}"
    kill -CONT -- "$group"
    for _ in {1..200}; do
        [[ $(grep --count Rx-pps "$log") == "$answers" ]] || break
        sleep 0.01
    done
    [[ " ${paired[*]} " != *" $1 "* ]] || kill -STOP -- "$group"
    awk -v name="$2:" '$1 == name { figure = $2 } END { print figure }' "$log"
}

# testpmd's own port for side $1. On virtio it has the ring that the side's name has, of the size $2 that hopbench's has.
peer_port() {
    local is_packed=1
    [[ $1 != *split* ]] || is_packed=0
    case $1 in
    memif-*) echo "net_memif0,role=client,socket=/run/$1,socket-abstract=no" ;;
    *) echo "net_virtio_user0,path=/run/$1,queue_size=$2,mrg_rxbuf=0,in_order=1,vectorized=1,packed_vq=$is_packed" ;;
    esac
}

# Starts the sink and the sender of side $1. Further flags are hopbench's.
start_sending() {
    local port=virtio device=net_vhost0,iface=/run/$1 flags=(--flows l3:10k) size=60 flows=10000
    [[ $1 != memif-* ]] || port=memif device=net_memif0,role=server,socket=/run/$1,socket-abstract=no
    [[ $1 != *random* ]] || flags+=(--order random)
    [[ $1 != *imix-* ]] || flags=(--flows l3:1M --order random --size imix) size=350 flows=1000000
    case $1 in
    light-*) start_own light "$1" ready -- sink "/run/$1" ;;
    *) start_sink "$1" "$device" --forward-mode=rxonly ;;
    esac
    case $1 in
    *hopbench*) start "$1" 0 "$hopbench" send "$port:/run/$1" --duration 3min "${flags[@]}" "${@:2}" ;;
    *txonly*) testpmd "$1" 0 "$(peer_port "$1" 1024)" --forward-mode=txonly --txpkts=$size "${sending[@]}" ;;
    *flowgen*) testpmd "$1" 0 "$(peer_port "$1" 1024)" --forward-mode=flowgen --flowgen-flows=$flows --txpkts=$size "${sending[@]}" ;;
    esac </dev/null
}

measure_senders() {
    local side
    for side in $(shuf --echo "$@"); do
        start_sending "$side"
        pair "$side"
    done
    measure_rates
}

measure_send() {
    measure_senders send-{hopbench,hopbench-random,txonly,txonly-split,txonly-again}
}

measure_imix() {
    measure_senders imix-{hopbench,flowgen,flowgen-split}
}

# testpmd's sink copies each frame, and is slower than our sender. This one is not the limit.
measure_light() {
    measure_senders light-{hopbench,txonly,imix-hopbench,imix-flowgen}
}

measure_memif() {
    measure_senders memif-{hopbench,txonly}
}

# The rate that the sink counts by its own clock, over the one that was asked for. A rate cannot be kept in turns.
measure_pace() {
    local asked side rate
    for asked in top 10000 1000000 half; do
        side=pace-hopbench-$asked
        [[ $asked != half ]] || asked=$((rate / 2))
        if [[ $asked == top ]]; then start_sending "$side"; else start_sending "$side" --rate "$asked"; fi
        sleep 1
        ask_sink "$side" Rx-pps >/dev/null
        sleep 2
        if [[ $asked == top ]]; then
            rate=$(ask_sink "$side" Rx-pps)
        else
            ask_sink "$side" Rx-pps | awk -v asked="$asked" '{ print $1 / asked }' >>"$work/$side"
        fi
        end_all
    done
}

# A source loses no frame, so it counts what its receiver has taken.
measure_receive() {
    local side
    for side in $(shuf --echo receive-{hopbench,rxonly,rxonly-split,rxonly-again,light-hopbench,light-rxonly}); do
        case $side in
        *light*) start_own light "$side" ready -- source "/run/$side" ;;
        *) start_own source "$side" sending --vdev "net_vhost0,iface=/run/$side" -- ;;
        esac
        case $side in
        *hopbench) start "$side" 0 "$hopbench" recv "virtio:/run/$side" ;;
        *) testpmd "$side" 0 "$(peer_port "$side" 2048)" --forward-mode=rxonly --burst=64 --rxd=2048 --stats-period 100 ;;
        esac </dev/null
        pair "$side"
    done
    measure_rates
    for side in receive-{,light-}hopbench; do
        grep ' s  received' "/run/$side.0.log" | tail -1 | grep --quiet 'received [1-9].*missing 0  reordered 0  duplicated 0  corrupted 0' ||
            fail "the frames were not all analysed"
    done
}

# 1518-byte frames that hopbench sends through testpmd and takes back.
measure_verify() {
    local side flags
    for side in $(shuf --echo verify-{on,off}); do
        flags=()
        [[ $side != *on ]] || flags=(--verify)
        start_sink "$side" "net_vhost0,iface=/run/$side net_vhost1,iface=/run/$side.back" --forward-mode=io
        start "$side" 0 "$hopbench" send "virtio:/run/$side" --recv "virtio:/run/$side.back" --size 1518 --flows l3:10k \
            --duration 3min "${flags[@]}" </dev/null
        pair "$side"
    done
    measure_rates
}
