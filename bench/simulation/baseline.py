"""The step made from MPI's collectives, each under the fastest of SMPI's algorithms."""

from collections.abc import Sequence
from dataclasses import dataclass

from network import BANDWIDTH, LEAF, Cluster

COLLECTIVES = {"g": "allgather", "r": "reduce_scatter", "n": "allreduce"}

# SMPI's other choices select among these, or are meant for several ranks on a node.
ALGORITHMS = {
    "allgather": ["rdb", "rhv", "bruck", "2dmesh", "3dmesh"],
    "reduce_scatter": [
        "ompi_basic_recursivehalving",
        "ompi_butterfly",
        "mpich_noncomm",
        "mpich_rdb",
    ],
    "allreduce": ["rdb", "redbcast"],
}

# With these, a rank sends as many messages as there are nodes.
LINEAR_ALGORITHMS = {
    "allgather": [
        "NTSLR",
        "ring",
        "pair",
        "ompi_neighborexchange",
        "spreading_simple",
    ],
    "reduce_scatter": ["ompi_ring", "mpich_pair"],
    "allreduce": [],
}
MOST_NODES_FOR_LINEAR = 64
MOST_NODES_FOR_MESHES = 512  # beyond that, SimGrid needs many minutes for one call

# On several switches, the search ends once no algorithm could gain more than this.
NEGLIGIBLE = 0.001

# What an algorithm says if it cannot work on that number of nodes.
REFUSALS = ["std::invalid_argument", "pof2 == comm_size"]


@dataclass
class Baseline:
    seconds: float
    algorithms: dict[str, str]


def time_calls(
    cluster: Cluster, nodes: int, calls: Sequence[str], algorithms: dict[str, str]
) -> float:
    options = {f"smpi/{collective}": name for collective, name in algorithms.items()}
    return cluster.run("mpi_step", nodes, calls, options)["seconds"]


def fastest(cluster: Cluster, nodes: int, collective: str, call: str) -> str:
    linear = LINEAR_ALGORITHMS[collective] if nodes <= MOST_NODES_FOR_LINEAR else []
    on_the_link = int(call[1:] or 0) * (nodes - 1) / nodes / BANDWIDTH
    seconds = {}
    for name in ALGORITHMS[collective] + linear:
        if name.endswith("mesh") and nodes > MOST_NODES_FOR_MESHES:
            continue
        try:
            seconds[name] = time_calls(cluster, nodes, [call], {collective: name})
        except RuntimeError as error:
            if not any(refusal in str(error) for refusal in REFUSALS):
                raise
        else:
            if nodes > LEAF and seconds[name] < (1 + NEGLIGIBLE) * on_the_link:
                break
    return min(seconds, key=seconds.__getitem__)


def best_step(
    cluster: Cluster, nodes: int, gathered: Sequence[int], reduced: Sequence[int]
) -> Baseline:
    """Gathers and reduces units of these sizes in bytes, and then pools the norm."""
    algorithms = {
        "allgather": fastest(cluster, nodes, "allgather", f"g{max(gathered)}"),
        "reduce_scatter": fastest(cluster, nodes, "reduce_scatter", f"r{max(reduced)}"),
        "allreduce": fastest(cluster, nodes, "allreduce", "n"),
    }
    calls = [*(f"g{n}" for n in gathered), *(f"r{n}" for n in reduced), "n"]
    if algorithms["allgather"] == "spreading_simple" and nodes > LEAF:
        # Such gathers in a row take too long to simulate, so each call runs alone.
        seconds = 0.0
        for call in calls:
            name = COLLECTIVES[call[0]]
            seconds += time_calls(cluster, nodes, [call], {name: algorithms[name]})
        return Baseline(seconds, algorithms)
    return Baseline(time_calls(cluster, nodes, calls, algorithms), algorithms)
