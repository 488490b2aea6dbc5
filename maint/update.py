"""Rewrites the files that follow from the public headers: man/man3 and fortran/generated.

Run it after changing a header. With --check it only fails if they are out of date.
"""

import argparse
import sys
from pathlib import Path

import bindings
import manual
from headers import read_sections

ROOT = Path(__file__).resolve().parent.parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    options = parser.parse_args()
    sections = read_sections(ROOT / "include")
    handwritten = "".join(
        path.read_text()
        for path in (ROOT / "fortran").iterdir()
        if path.suffix in (".f90", ".inc")
    )
    wanted = manual.pages(sections) | bindings.files(sections, handwritten)
    present = {
        str(path.relative_to(ROOT)): path.read_text()
        for pattern in ("man/man3/*", "fortran/generated/*")
        for path in ROOT.glob(pattern)
    }
    stale = sorted(
        name for name in wanted | present if wanted.get(name) != present.get(name)
    )
    if options.check and stale:
        sys.exit(f"out of date, so run maint/update.py: {', '.join(stale)}")
    for name in stale:
        (ROOT / name).unlink(missing_ok=True)
        if name in wanted:
            (ROOT / name).parent.mkdir(exist_ok=True)
            (ROOT / name).write_text(wanted[name])


if __name__ == "__main__":
    main()
