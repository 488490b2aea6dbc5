#!/usr/bin/env python3
"""Breaks the CUDA kernels in one place at a time, and reports the mistakes that the tests let through.

It changes the sources and then restores them, so use a checkout that nobody is editing. Run it in a build
folder, which is quickest if configured --without-cuda:

    ../test/emulator/mutate.py                  every barrier, and a sample of 40 indices
    ../test/emulator/mutate.py --indices 999 models/ops/cuda/norm.cu

A survivor is a gap in the tests, or a line that the kernel does not need.
"""

import argparse
import random
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]

# The programs that test the kernels of each folder.
TESTS = {
    "kernels": ["test/device/kernels"],
    "models/ops/cuda": ["test/ops/cuda", "test/vendor/paths"],
}


@dataclass(frozen=True)
class Mutant:
    path: Path
    start: int
    end: int
    replacement: str

    def describe(self, text: str) -> str:
        line = text.count("\n", 0, self.start) + 1
        return f"{self.path.relative_to(SOURCE)}:{line}: {text[self.start : self.end]} -> {self.replacement}"


def code_of(path: Path) -> str:
    """The file with blanks for its comments."""
    return re.sub(
        r"/\*.*?\*/|//[^\n]*",
        lambda m: " " * len(m[0]),
        path.read_text(),
        flags=re.DOTALL,
    )


def removed_barriers(path: Path) -> Iterator[Mutant]:
    for match in re.finditer(r"__sync(threads|warp)\(\)", code_of(path)):
        yield Mutant(path, match.start(), match.end(), "(void)0")


def shifted_indices(path: Path) -> Iterator[Mutant]:
    """Subscripts that are not constant, and the coordinates of threads and blocks, each plus one."""
    code = code_of(path)
    for match in re.finditer(r"(?<=[\w\])])\[([^\[\]\n]*\b[a-z][^\[\]\n]*)\]", code):
        if "__shared__" not in code[code.rfind("\n", 0, match.start()) : match.start()]:
            yield Mutant(path, match.start(), match.end(), f"[({match[1]}) + 1]")
    for match in re.finditer(r"\b(threadIdx|blockIdx)\.[xyz]", code):
        yield Mutant(path, match.start(), match.end(), f"({match[0]} + 1)")


def make(*arguments: str) -> bool:
    return (
        subprocess.run(
            ["make", "-s", *arguments], capture_output=True, check=False
        ).returncode
        == 0
    )


def passes(tests: list[str]) -> bool:
    for test in tests:
        Path(f"{test}.log").unlink(missing_ok=True)
        make(f"{test}.log", "TEST_DEADLINE=60")
        if ":test-result: PASS" not in Path(f"{test}.trs").read_text():
            return False
    return True


def verdict_on(mutant: Mutant, tests: list[str]) -> str:
    text = mutant.path.read_text()
    try:
        mutant.path.write_text(
            text[: mutant.start] + mutant.replacement + text[mutant.end :]
        )
        verdict = (
            "no build"
            if not make(*tests)
            else "SURVIVED"
            if passes(tests)
            else "caught"
        )
    finally:
        mutant.path.write_text(text)
    print(f"{verdict:9}{mutant.describe(text)}", flush=True)
    return verdict


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--indices", type=int, default=40, help="how many indices to break"
    )
    parser.add_argument("--seed", type=int, default=0, help="of that sample")
    parser.add_argument(
        "files",
        nargs="*",
        help="relative to the top of the source; by default all kernels",
    )
    options = parser.parse_args()

    paths = [SOURCE / name for name in options.files] or [
        path for folder in TESTS for path in sorted((SOURCE / folder).glob("*.cu*"))
    ]
    tests = {path: TESTS[str(path.parent.relative_to(SOURCE))] for path in paths}
    every_test = sorted({test for path in paths for test in tests[path]})
    if not make(*every_test) or not passes(every_test):
        sys.exit("The tests fail without a mutation, or this is no build folder.")

    indices = [mutant for path in paths for mutant in shifted_indices(path)]
    mutants = [mutant for path in paths for mutant in removed_barriers(path)]
    mutants += random.Random(options.seed).sample(
        indices, min(options.indices, len(indices))
    )
    mutants.sort(key=lambda mutant: (mutant.path, mutant.start))
    verdicts = [verdict_on(mutant, tests[mutant.path]) for mutant in mutants]
    print(
        ", ".join(
            f"{verdicts.count(word)} {word.lower()}"
            for word in ("caught", "SURVIVED", "no build")
        )
    )
    return "SURVIVED" in verdicts


if __name__ == "__main__":
    sys.exit(main())
