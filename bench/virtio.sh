#!/usr/bin/env bash
# Runs `hopbench send` beside testpmd, and prints what each delivers into one net_vhost sink.
#
# Usage: bench/virtio [ROUNDS]. docs/performance.md has the method and the latest figures.
set -euo pipefail

# shellcheck source=bench/rounds.sh
source "$(dirname "$0")/rounds.sh"
peers=(testpmd-packed testpmd-split-in-order testpmd-split)
senders=(hopbench hopbench-split-in-order "${peers[@]}" testpmd-packed-again)
packages=()
socket=/run/sink

# testpmd on CPU $1 with the device $2. Its main thread only waits. It ends by itself.
testpmd() {
    exec timeout --signal=INT --kill-after=5 20 stdbuf --output=L dpdk-testpmd --lcores "0@$1,1@$1" \
        --no-huge -m 128 --no-pci --no-shconf --no-telemetry --vdev "$2" -- \
        --total-num-mbufs=8192 --no-mlockall "${@:3}"
}

# Each of these sends 64-byte frames from CPU 0.
send() {
    local layout
    case $1 in
    hopbench) layout=auto ;;
    hopbench-split-in-order) layout=split+in-order ;;
    testpmd-packed*) layout=packed_vq=1,in_order=1 ;;
    testpmd-split-in-order) layout=in_order=1 ;;
    testpmd-split) layout=in_order=0 ;;
    esac
    if [[ $1 == hopbench* ]]; then
        exec taskset --cpu-list 0 "$hopbench" send "virtio:$socket" --ring "$layout" --flows l3:10k --duration 20s
    fi
    # Its sizes leave out the FCS.
    testpmd 0 "net_virtio_user0,path=$socket,queue_size=1024,mrg_rxbuf=0,$layout" \
        --forward-mode=txonly --txpkts=60 --burst=64 --tx-ip=198.18.0.1,198.19.0.1 --stats-period 100
}

# The rate at the sink since it was last asked.
rate() {
    echo 'show port stats 0' >&3
    sleep 0.1
    awk '/Rx-pps:/ { rate = $2 } END { print rate + 0 }' "$work/sink.log"
}

# Starts the sink on CPU 1 and a sender, and prints the frames a second that the sink counts.
measure() {
    local sink sender pps
    mkfifo /run/console
    testpmd 1 "net_vhost0,iface=$socket" --forward-mode=rxonly --interactive --auto-start \
        </run/console >"$work/sink.log" 2>&1 &
    sink=$!
    exec 3>/run/console
    for _ in {1..100}; do
        [[ ! -S $socket ]] || break
        sleep 0.1
    done
    send "$1" >"$work/$1.log" 2>&1 </dev/null &
    sender=$!
    for _ in {1..100}; do
        [[ $(rate) == 0 ]] || break
    done
    sleep 0.3
    rate >/dev/null
    sleep 2
    pps=$(rate)
    if [[ $pps == 0 ]] || ! kill -TERM "$sender"; then
        echo "error: $1 did not keep sending:" >&2
        tail "$work/$1.log" "$work/sink.log" >&2
        exit 1
    fi
    wait "$sender" || true
    echo quit >&3
    wait "$sink" || true
    echo "$pps"
}

conclude() {
    local best
    best=$(for peer in "${peers[@]}"; do echo "$(summary 1 <"$work/$peer") $peer"; done | sort -g | awk 'END { print $NF }')
    table "$best"
    must_reach "$best" 0.8
}

main "$@"
