#!/bin/sh
# Usage: bench/overlap.sh BUILD [RATE]
# Runs bench/overlap on two ranks in two network namespaces of its own, joined by a link of RATE (1gbit).
# Needs root, iproute2 and Open MPI 4.
set -eu

# Open MPI starts its second daemon through this script, in place of ssh.
if [ "${1-}" = --start-on ]; then
    shift 2
    exec ip netns exec "$OVERLAP_FAR" unshare --uts sh -c "hostname far; exec taskset -c 1 sh -c \"\$*\"" sh "$@"
fi

program=$(realpath "$1")/bench/overlap
rate=${2-1gbit}
near=sherd-near-$$
export OVERLAP_FAR=sherd-far-$$
trap 'ip netns delete "$near"; ip netns delete "$OVERLAP_FAR"' EXIT
ip netns add "$near"
ip netns add "$OVERLAP_FAR"
ip -n "$near" link add name link0 type veth peer name link0 netns "$OVERLAP_FAR"

host=1
for namespace in "$near" "$OVERLAP_FAR"; do
    ip -n "$namespace" address add "192.0.2.$host/24" dev link0
    ip -n "$namespace" link set lo up
    ip -n "$namespace" link set link0 up
    tc -n "$namespace" qdisc add dev link0 root tbf rate "$rate" burst 128kb latency 50ms
    host=$((host + 1))
done

for mode in calls thread neither; do
    ip netns exec "$near" taskset -c 0 mpirun --allow-run-as-root --host 192.0.2.1,192.0.2.2 --bind-to none \
        --mca plm_rsh_agent "$(realpath "$0") --start-on" --mca pml ob1 --mca btl tcp,self "$program" "$mode"
done
