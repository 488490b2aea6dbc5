"""Reads the public headers, which are the source of the man pages and of the Fortran interfaces."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

HEADERS = [
    "sherd_base.h",
    "sherd_config.h",
    "sherd.h",
    "sherd_checkpoint.h",
    "sherd_models.h",
]
COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
PIECE = re.compile(
    r"^/\* ---- (?P<title>[^*]*?)\s*----\s*\*/"
    r"|^(?P<comment>/\*.*?\*/)"
    r"|^(?P<code>SHERD_API .*?;|typedef .*?;|enum \{.*?\};|#define SHERD_(?:VERSION|MODEL)_[^\n]*)"
    r"|(?P<gap>\n\n)",
    re.DOTALL | re.MULTILINE,
)


@dataclass
class Parameter:
    type: str  # without spaces around a star, as in "const char*"
    name: str


@dataclass
class Call:
    result: str
    name: str
    parameters: list[Parameter]


@dataclass
class Entry:
    """Declarations with no blank line between them, and the comment before them."""

    comment: str = ""
    code: list[str] = field(default_factory=list)


@dataclass
class Section:
    header: str
    title: str
    entries: list[Entry] = field(default_factory=list)

    def declarations(self) -> list[str]:
        return [code for entry in self.entries for code in entry.code]

    def calls(self) -> list[Call]:
        return [
            parse_call(code)
            for code in self.declarations()
            if code.startswith("SHERD_API")
        ]

    def constants(self) -> Iterator[tuple[str, str]]:
        for code in self.declarations():
            bare = COMMENT.sub("", code)
            yield from re.findall(r"(SHERD_\w+) = (-?\d+)", bare)
            yield from re.findall(r"#define (SHERD_\w+) +(.*)", bare)


def split_declarator(text: str) -> Parameter:
    name = re.split(r"[ *]", text.strip())[-1]
    return Parameter(
        re.sub(r" *\* *", "*", text.strip().removesuffix(name).strip()), name
    )


def parse_call(code: str) -> Call:
    head, arguments = " ".join(code.split()[1:]).removesuffix(");").split("(")
    function = split_declarator(head)
    parameters = [
        split_declarator(text) for text in arguments.split(",") if text != "void"
    ]
    return Call(function.type, function.name, parameters)


def read_sections(include: Path) -> list[Section]:
    sections = []
    for header in HEADERS:
        sections.append(Section(header, ""))
        entry = None
        for piece in PIECE.finditer((include / header).read_text()):
            if piece["title"]:
                sections.append(Section(header, " ".join(piece["title"].split())))
            if piece["title"] or piece["gap"]:
                entry = None
                continue
            if entry is None or piece["comment"]:
                entry = Entry(piece["comment"] or "")
                sections[-1].entries.append(entry)
            if piece["code"]:
                entry.code.append(piece["code"])
    return sections
