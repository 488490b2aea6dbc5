"""Checks that the simulation measures what it is meant to."""

import math

from baseline import time_calls
from network import BANDWIDTH, PING_SECONDS, Cluster

ENVELOPE_BYTES = 16  # SMPI adds them to each message


def expect(what: str, found: float, expected: float, tolerance: float) -> None:
    print(f"{what}: {found:.6g}, against {expected:.6g}")
    if not math.isclose(found, expected, rel_tol=tolerance):
        raise SystemExit(f"these differ by more than {tolerance:.1%}")


def check_collectives(cluster: Cluster) -> None:
    """Each round of small messages must cost one ping, with both of its overheads.
    The rounds also show which algorithm has run."""
    nodes, unit = 8, 8192
    for collective, algorithm, rounds in [
        ("allgather", "rdb", 3),
        ("allgather", "NTSLR", 7),
        ("reduce_scatter", "ompi_basic_recursivehalving", 3),
        ("reduce_scatter", "mpich_pair", 7),
    ]:
        call = f"{'g' if collective == 'allgather' else 'r'}{unit}"
        sent = unit * (nodes - 1) / nodes + rounds * ENVELOPE_BYTES
        expect(
            f"Seconds of {collective} by {algorithm}",
            time_calls(cluster, nodes, [call], {collective: algorithm}),
            rounds * PING_SECONDS + sent / BANDWIDTH,
            0.002,
        )


def check_shortcuts(cluster: Cluster) -> None:
    """Real arrays and later steps must take as long as the folded first step."""
    for nodes, elements in [(64, 1 << 14), (8, 1 << 21)]:
        units, where = [elements] * 4, f"on {nodes} nodes"
        quick = cluster.run("sherd_step", nodes, ["folded", 0, 1, *units])
        real = cluster.run("sherd_step", nodes, ["real", 1, 2, *units])
        expect(f"Seconds of a step {where}", quick["seconds"], real["seconds"], 0.01)
        expect(f"Messages {where}", quick["messages"], real["messages"], 0)
        expect(
            f"The gradient's norm {where}", real["norm"], math.sqrt(sum(units)), 1e-6
        )


def check_pauses(cluster: Cluster) -> None:
    """The solver's pauses must cost little, and must not flatter Sherd."""
    nodes, arguments = 64, ["folded", 0, 1, 25_000_000]
    exact = cluster.run("sherd_step", nodes, arguments)["seconds"]
    quick = cluster.run("sherd_step", nodes, arguments, pauses=True)["seconds"]
    expect("Seconds of a step with the solver's pauses", quick, exact, 0.02)
    if quick < exact:
        raise SystemExit("the pauses made it faster")
