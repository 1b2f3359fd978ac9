# shellcheck shell=bash
# Measures the sides of a comparison in interleaved rounds, each time in fresh namespaces.
#
# The script that includes this sets `sides` and `packages`, and defines `measure SIDE`, which
# prints one figure, and `conclude`. It then calls `main "$@"`.

repo=$(cd "$(dirname "$0")/.." && pwd)
script=$repo/bench/$(basename "$0")
sides=() packages=()

# The median, lowest and highest of the numbers on standard input, divided by $1, to $2 decimals.
summary() {
    sort -g | awk -v unit="$1" -v f="%.${2:-2}f" '{ x[NR] = $1 / unit }
        END { printf f " (" f "-" f ")", (x[int((NR + 1) / 2)] + x[int(NR / 2) + 1]) / 2, x[1], x[NR] }'
}

# Each round's figure for $1 over that for $2.
ratio() {
    paste "$work/$1" "$work/$2" | awk '{ print $1 / $2 }' | summary 1 3
}

# An XDP object with that many steps of work, under a name of its own.
object() {
    clang -O2 -g -target bpf -idirafter "/usr/include/$(uname -m)-linux-gnu" -DWORK="$1" -c "$repo/bench/work.bpf.c" \
        -o "$work/$2.o"
    echo "$work/$2.o"
}

compare() {
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    export work hopbench=$1 LC_ALL=C

    local rounds=$2 round turn side
    for ((round = 0; round < rounds; round++)); do
        echo "round $((round + 1)) of $rounds" >&2
        for turn in "${!sides[@]}"; do
            side=${sides[(round + turn) % ${#sides[@]}]}
            unshare --net --mount "$script" --measure "$side" >>"$work/$side"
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
        cargo build --release --locked --workspace --bins --examples \
            --manifest-path "$repo/Cargo.toml" --target-dir "$repo/target"
        exec "$repo/scripts/as-root" env PARTS="${PARTS:-}" KERNEL="${KERNEL:-}" OLD="${OLD:-}" "$script" --compare "$repo/target/release/hopbench" "$rounds"
        ;;
    esac
}
