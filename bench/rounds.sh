# shellcheck shell=bash
# Runs senders in interleaved rounds, each in fresh namespaces, and prints their rates and ratios.
#
# The script that includes this sets `senders` and `packages`, and defines `measure SENDER`, which
# prints one rate, and `conclude`. It then calls `main "$@"`.

repo=$(cd "$(dirname "$0")/.." && pwd)
script=$repo/bench/$(basename "$0")
declare -a senders packages

# The median, lowest and highest of the numbers on standard input, divided by $1, to $2 decimals.
summary() {
    sort -g | awk -v unit="$1" -v f="%.${2:-2}f" '{ x[NR] = $1 / unit }
        END { printf f " (" f "-" f ")", (x[int((NR + 1) / 2)] + x[int(NR / 2) + 1]) / 2, x[1], x[NR] }'
}

# Each round's rate of $1 over that of $2.
ratio() {
    paste "$work/$1" "$work/$2" | awk '{ print $1 / $2 }' | summary 1
}

# Each sender's rate, and its ratio to that of $1.
table() {
    printf '%-24s %-22s %s\n' sender 'Mpps (range)' "x $1 (range)"
    for sender in "${senders[@]}"; do
        printf '%-24s %-22s %s\n' "$sender" "$(summary 1e6 <"$work/$sender")" "$(ratio "$sender" "$1")"
    done
}

# Fails unless hopbench is at least $2 times $1.
must_reach() {
    echo "hopbench must be $2 x $1 or more"
    ratio hopbench "$1" | awk -v must="$2" '{ exit $1 < must }'
}

compare() {
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    export work hopbench=$1 LC_ALL=C

    local rounds=$2 round turn sender
    for ((round = 0; round < rounds; round++)); do
        echo "round $((round + 1)) of $rounds" >&2
        for turn in "${!senders[@]}"; do
            sender=${senders[(round + turn) % ${#senders[@]}]}
            unshare --net --mount "$script" --measure "$sender" >>"$work/$sender"
        done
    done
    conclude
}

main() {
    case ${1:-} in
    --measure)
        [[ $(readlink /proc/self/ns/net) != "$(readlink "/proc/$PPID/ns/net")" ]]
        mount -t tmpfs tmpfs /run
        measure "$2"
        ;;
    --compare)
        compare "$2" "$3"
        ;;
    *)
        local rounds=${1:-${default_rounds:-9}}
        if [[ ! $rounds =~ ^[1-9][0-9]?$ ]]; then
            echo "usage: $0 [ROUNDS], with 1 to 99 rounds" >&2
            exit 2
        fi
        "$repo/scripts/install-packages" "${packages[@]}"
        cargo build --release --locked --manifest-path "$repo/Cargo.toml" --target-dir "$repo/target"
        exec "$repo/scripts/as-root" "$script" --compare "$repo/target/release/hopbench" "$rounds"
        ;;
    esac
}
