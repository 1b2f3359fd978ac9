# shellcheck shell=bash disable=SC2154 # rounds.sh sets the variables
# Paired measurement of programs that send or receive without end. All the sides of a part are up at once. They take turns
# of 40 ms in a shuffled order, and are stopped in between. So a drift in the machine's speed falls on them all alike.
#
# The script that includes this defines `count SIDE`, which prints the frames that have arrived so far.

declare -A groups=() counted=() microseconds=()
paired=()

fail() {
    tail /run/*.log >&2
    echo "error: $1" >&2
    exit 1
}

# Starts a program of side $1 in the background, on CPU $2, in a process group of its own. It ends within three minutes.
start() {
    timeout --signal=INT --kill-after=5 180 taskset --cpu-list "$2" stdbuf --output=L "${@:3}" >>"/run/$1.$2.log" 2>&1 <&0 &
    groups[$1]+=" -$!"
    disown
}

signal() {
    local group
    for group in ${groups[$2]}; do kill "-$1" -- "$group" || fail "a program of $2 has ended"; done
}

# Waits until the side's frames arrive, and stops it.
pair() {
    for _ in {1..100}; do
        [[ $(count "$1") == 0 ]] || break
        sleep 0.1
    done
    sleep 0.2
    signal STOP "$1"
    paired+=("$1")
}

give_turns() {
    local side began never
    exec {never}<> <(:)
    for side in $(for _ in $(seq "$1"); do shuf --echo "${paired[@]}"; done); do
        began=${EPOCHREALTIME/./}
        signal CONT "$side"
        # This waits without starting a process.
        read -r -t 0.04 -u "$never" || true
        signal STOP "$side"
        microseconds[$side]=$((${microseconds[$side]:-0} + ${EPOCHREALTIME/./} - began))
    done
}

# Adds a line to each side's file, with its frames a second.
measure_rates() {
    local side frames
    for side in "${paired[@]}"; do counted[$side]=$(count "$side"); done
    give_turns 25
    for side in "${paired[@]}"; do
        frames=$(($(count "$side") - counted[$side]))
        ((frames > 0)) || fail "no frames came from $side"
        echo $((frames * 1000000 / microseconds[$side])) >>"$work/$side"
    done
}

end_all() {
    local side
    for side in "${!groups[@]}"; do
        # shellcheck disable=SC2086 # one word for each group
        kill -KILL -- ${groups[$side]} 2>/dev/null || true
    done
    sleep 0.2
    groups=() paired=() microseconds=()
}
