"""Compares Sherd's exchange with MPI's collectives on a simulated fat tree.

    python3 bench/simulation/simulate.py build-simulation --plot docs/simulation.svg

This needs SimGrid (Debian's libsimgrid-dev), and matplotlib for the plot. It builds in
the given folder and keeps each result there, so an interrupted sweep goes on where it
stopped. docs/simulation.md explains the method.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

from checks import check_collectives, check_pauses, check_shortcuts
from network import Cluster
from report import plot, print_series, print_weak_scaling
from steps import BF16, Point, compare, compare_7b

NODES = [8, 16, 32, 48, 64, 128, 256, 512, 1024]
MOST_NODES_FOR_7B = 512


@dataclass
class Series:
    name: str
    unit_bytes: int
    most_nodes: int  # a direct exchange on more would take SimGrid very long


SERIES = [
    Series("64 KiB", 64 << 10, 1024),
    Series("4 MiB", 4 << 20, 1024),
    Series("256 MiB", 256 << 20, 256),
]

# These go through levels.
BF16_POINTS = [("64 KiB, bf16", 64 << 10, 64), ("4 MiB, bf16", 4 << 20, 128)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--plot", type=Path, help="an SVG or PNG file to write")
    parser.add_argument(
        "--most-nodes", type=int, help="run every series up to this many nodes"
    )
    parser.add_argument(
        "--only",
        nargs="+",
        metavar="ARGUMENT",
        help="run one comparison: NODES UNIT_BYTES [KEY=VALUE]...",
    )
    options = parser.parse_args()
    cluster = Cluster(options.folder)
    if options.only:
        nodes, size, *settings = options.only
        point = compare(cluster, int(nodes), int(size), settings=settings)
        print_series({f"{size} bytes": [point]})
        return

    check_collectives(cluster)
    check_shortcuts(cluster)
    check_pauses(cluster)
    results: dict[str, list[Point]] = {}
    for series in SERIES:
        results[series.name] = [
            compare(cluster, nodes, series.unit_bytes)
            for nodes in NODES
            if nodes <= (options.most_nodes or series.most_nodes)
        ]
    print_series(results)
    print_series(
        {
            name: [compare(cluster, nodes, unit_bytes, settings=[BF16])]
            for name, unit_bytes, nodes in BF16_POINTS
            if nodes <= (options.most_nodes or nodes)
        }
    )
    most_nodes = options.most_nodes or MOST_NODES_FOR_7B
    scaling = [
        compare_7b(cluster, nodes)
        for nodes in NODES
        if nodes <= most_nodes and nodes.bit_count() == 1
    ]
    print_weak_scaling(scaling)
    if options.plot:
        plot(results, scaling, options.plot)


if __name__ == "__main__":
    main()
