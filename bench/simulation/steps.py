"""One step of Sherd, and the same step made from MPI's collectives."""

from collections.abc import Sequence
from dataclasses import dataclass

from baseline import Baseline, best_step
from network import LEAF, Cluster, Figures

UNITS = 4
LARGEST_UNIT_WITHOUT_PAUSES = 4 << 20
BF16 = "bf16.enabled=true"

# Llama 2 7B: 32 layers, and 32,000 tokens in the embedding and in the head.
WIDTH, HIDDEN, LAYERS, VOCABULARY = 4096, 11008, 32, 32000
LAYER = 4 * WIDTH * WIDTH + 3 * WIDTH * HIDDEN + 2 * WIDTH
PARAMETERS = LAYERS * LAYER + 2 * VOCABULARY * WIDTH + WIDTH


@dataclass
class Point:
    nodes: int
    sherd: Figures
    mpi: Baseline

    @property
    def ratio(self) -> float:
        return self.sherd["seconds"] / self.mpi.seconds


def compare(
    cluster: Cluster,
    nodes: int,
    unit_bytes: int,
    units: int = UNITS,
    settings: Sequence[str] = (),
) -> Point:
    element_bytes = 2 if BF16 in settings else 4
    elements = [unit_bytes // element_bytes] * units
    sherd = cluster.run(
        "sherd_step",
        nodes,
        ["folded", 0, 1, *elements, *settings],
        pauses=nodes > LEAF and unit_bytes > LARGEST_UNIT_WITHOUT_PAUSES,
    )
    gathered = [unit_bytes] * round(sherd["gathers"])
    return Point(
        nodes, sherd, best_step(cluster, nodes, gathered, [unit_bytes] * units)
    )


def compare_7b(cluster: Cluster, nodes: int) -> Point:
    """Simulates one layer, which is gathered once and reduced once, and scales that by
    bytes to a whole step, which gathers every parameter twice and reduces it once."""
    point = compare(cluster, nodes, 2 * LAYER, 1, [BF16])
    factor = 3 * PARAMETERS / ((point.sherd["gathers"] + 1) * LAYER)
    point.sherd["seconds"] *= factor
    point.mpi.seconds *= factor
    return point
