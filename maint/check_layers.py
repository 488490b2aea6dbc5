"""Checks that the libraries and the command use each other in one direction only.

Usage: check_layers.py BUILD_DIR, after a build. Includes are read from the sources, and
calls from the symbols of the object files. A source and its header count as one file.
"""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

# A folder may use those in the rows below its own. Subfolders count as their folder.
LAYERS = [
    ["tools"],
    ["models"],
    ["lib/api"],
    ["lib/config", "lib/checkpoint"],
    ["lib/optim"],
    ["lib/runtime"],
    ["lib/plan"],
    ["mpi", "offload", "kernels"],
    ["base"],
    ["include"],
]
# These reach the rest of the engine only through the calls that include/ declares.
CLIENTS = {"tools", "models"}
OPEN_TO_CLIENTS = {"models", "kernels", "base", "include"}
# The first may include the types of the second, but calls nothing there.
TYPES_ONLY = {("lib/plan", "mpi"), ("lib/plan", "offload")}

ROW = {folder: row for row, folders in enumerate(LAYERS) for folder in folders}
COMPILED = (".c", ".cc", ".cu")
SUFFIXES = (*COMPILED, ".h", ".cuh", ".def")


class Use(NamedTuple):
    user: Path
    used: Path
    symbol: str = ""  # empty for an include

    def __str__(self) -> str:
        verb = f"uses {self.symbol} of" if self.symbol else "includes"
        return f"{self.user} {verb} {self.used}"


def folder_of(file: Path) -> str | None:
    return next((folder for folder in ROW if file.is_relative_to(folder)), None)


def find_sources(root: Path) -> list[Path]:
    return sorted(
        path.relative_to(root)
        for top in {Path(folder).parts[0] for folder in ROW}
        for path in (root / top).rglob("*")
        if path.suffix in SUFFIXES
    )


def read_code(path: Path) -> str:
    """The file without its comments."""
    return re.sub(
        r'("(?:\\.|[^"\\\n])*")|/\*.*?\*/|//[^\n]*',
        lambda match: match[1] or " ",
        path.read_text(),
        flags=re.DOTALL,
    )


def find_includes(root: Path, sources: list[Path]) -> Iterator[Use]:
    directive = re.compile(r'^\s*#\s*include\s*["<](.+?)[">]', re.MULTILINE)
    for source in sources:
        for name in directive.findall(read_code(root / source)):
            for place in (source.parent, Path(), Path("include")):
                header = Path(os.path.normpath(place / name))
                if (root / header).is_file():
                    yield Use(source, header)
                    break


def find_objects(build: Path, sources: list[Path]) -> dict[str, Path]:
    """Each object's source. Libtool uses .libs/, and automake may put a target's name first."""
    return {
        str(path): source
        for source in sources
        if source.suffix in COMPILED
        for place in (build / source.parent, build / source.parent / ".libs")
        for pattern in (f"{source.stem}.o", f"*-{source.stem}.o")
        for path in place.glob(pattern)
    }


def find_calls(objects: dict[str, Path]) -> Iterator[Use]:
    listing = subprocess.check_output(["nm", "-A", "-P", "-g", *objects], text=True)
    definers: dict[str, set[Path]] = {}
    needs = set()
    for line in listing.splitlines():
        path, _, entry = line.rpartition(": ")
        symbol, kind = entry.split()[:2]
        if kind in "Uw":
            needs.add((objects[path], symbol))
        elif kind in "BDGRST":
            definers.setdefault(symbol, set()).add(objects[path])
    for user, symbol in sorted(needs):
        for definer in sorted(definers.get(symbol, ())):
            yield Use(user, definer, symbol)


def misplaced_files(sources: list[Path]) -> Iterator[str]:
    for source in sources:
        if source.parent == Path("lib"):
            yield f"{source} lies directly in lib/"
        elif not folder_of(source):
            yield f"{source} lies in a folder that is not among the layers"


def wrong_directions(uses: list[Use], public: set[str]) -> Iterator[str]:
    for use in uses:
        user, used = folder_of(use.user), folder_of(use.used)
        if not user or user == used:
            continue
        if not used or ROW[used] <= ROW[user]:
            yield f"{use}, but {user}/ may not use {used or use.used.parent}/"
        elif user in CLIENTS and not (used in OPEN_TO_CLIENTS or use.symbol in public):
            yield f"{use}, but {user}/ may reach {used}/ only through public calls"
        elif use.symbol and (user, used) in TYPES_ONLY:
            yield f"{use}, but {user}/ may take only types from {used}/"


def circles(uses: list[Use]) -> Iterator[str]:
    graph: dict[Path, dict[Path, Use]] = {}
    for use in uses:
        user, used = use.user.with_suffix(""), use.used.with_suffix("")
        if user != used:
            graph.setdefault(user, {}).setdefault(used, use)
    while True:
        try:
            TopologicalSorter(graph).prepare()
            return
        except CycleError as error:
            # Taking its steps out of the graph lets the next circle show.
            steps = [graph[a].pop(b) for a, b in pairwise(reversed(error.args[1]))]
            yield "a circle:" + "".join(f"\n    {step}" for step in steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--root", type=Path, default=Path(__file__).parent.parent)
    options = parser.parse_args()
    sources = find_sources(options.root)
    objects = find_objects(options.build, sources)
    if not objects:
        sys.exit(f"{options.build} holds no object files, so build first")
    uses = [*find_includes(options.root, sources), *find_calls(objects)]
    public = {
        name
        for header in (options.root / "include").glob("*.h")
        for name in re.findall(r"(\w+)\(", read_code(header))
    }
    faults = [
        *misplaced_files(sources),
        *wrong_directions(uses, public),
        *circles(uses),
    ]
    if faults:
        sys.exit("\n".join(faults))
    compiled = {source for source in sources if source.suffix in COMPILED}
    unbuilt = sorted(map(str, compiled - set(objects.values())))
    print(f"The layers hold in {len(sources)} files.")
    if unbuilt:
        print("Not built, so only their includes were checked:", ", ".join(unbuilt))


if __name__ == "__main__":
    main()
