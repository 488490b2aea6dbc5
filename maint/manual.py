"""The section 3 pages: one for each part of a header, named after its first call."""

import re
from collections.abc import Iterator

from headers import Section

TITLES = {"sherd_base.h": "Errors, types and logging", "sherd_config.h": "Configs"}


def escape(line: str) -> str:
    line = line.replace("\\", "\\e").replace("-", "\\-")
    return "\\&" + line if line.startswith((".", "'")) else line


def render_comment(comment: str) -> Iterator[str]:
    """Lines that are indented further keep their layout."""
    text = "  " + comment.removeprefix("/*").removesuffix("*/")
    mode = ""
    for line in (line[3:].rstrip() for line in text.splitlines()):
        wanted = "" if not line else "verbatim" if re.search("^ |  ", line) else "prose"
        if wanted != mode and mode == "verbatim":
            yield ".EE"
        if wanted != mode and wanted:
            yield ".PP\n.EX" if wanted == "verbatim" else ".PP"
        mode = wanted
        if line:
            yield escape(line)
    if mode == "verbatim":
        yield ".EE"


def render_code(code: str) -> Iterator[str]:
    shift = len("SHERD_API ") if code.startswith("SHERD_API") else 0
    for line in code.splitlines():
        yield escape(line[shift:])


def render(section: Section, preamble: Section) -> Iterator[str]:
    names = [call.name for call in section.calls()]
    is_model = section.header == "sherd_models.h"
    yield f'.\\" Made from include/{section.header} by maint/update.py.'
    yield f'.TH {names[0].upper()} 3 "" Sherd "Sherd Manual"'
    yield ".nh\n.ad l\n.SH NAME"
    yield f"{', '.join(names)} \\- {escape(section.title or TITLES[section.header])}"
    yield f".SH SYNOPSIS\n.B #include <{section.header if is_model else 'sherd.h'}>"
    yield ".SH DESCRIPTION"
    for entry in section.entries:
        if entry.code:
            yield ".PP\n.nf\n.ft B"
            for code in entry.code:
                yield from render_code(code)
            yield ".ft\n.fi"
        if entry.comment:
            yield ".RS 4" if entry.code else ".RS 0"
            yield from render_comment(entry.comment)
            yield ".RE"
    if preamble is not section:
        yield ".SH NOTES"
        yield from render_comment(preamble.entries[0].comment)
    yield ".SH SEE ALSO\n.BR sherd (7)"


def pages(sections: list[Section]) -> dict[str, str]:
    preambles = {section.header: section for section in reversed(sections)}
    return {
        f"man/man3/{section.calls()[0].name}.3": "\n".join(
            render(section, preambles[section.header])
        )
        + "\n"
        for section in sections
        if section.calls()
    }
