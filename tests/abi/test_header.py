"""The header can be read from the top: it has sections, and each symbol has a description of its own."""

import re
from collections import Counter
from typing import NamedTuple

import interface
from built import HEADER, solvers

TEXT = HEADER.read_text()
HEADING = re.compile(r"^/\* =+\n \* (\d+\. [^\n]+)\n \*\n(.+?) \* =+ \*/$", flags=re.MULTILINE | re.DOTALL)
# At the margin: a comment, and then a macro, a struct, or any other declaration.
DESCRIBED = re.compile(
    r"^/\*\*((?:(?!\*/).)*)\*/\n(?:#define (\w+)|typedef struct (\w+) \{|[^;(\n]*?(\w+)[;(])",
    flags=re.MULTILINE | re.DOTALL,
)


class Symbol(NamedTuple):
    description: str
    position: int


SYMBOLS = {
    found[2] or found[3] or found[4]: Symbol(" ".join(found[1].replace("\n *", " ").split()), found.start())
    for found in DESCRIBED.finditer(TEXT)
}
DECLARED = interface.read(HEADER)
OPERATIONS = [name.removesuffix("_args") for name in DECLARED.structs if name.endswith("_args")]


def section_of(name):
    return [heading[1] for heading in HEADING.finditer(TEXT, 0, SYMBOLS[name].position)][-1]


def is_cross_reference(description):
    """Whether it leans on another symbol's before it has said anything itself."""
    return bool(re.match(r"(See|The same|Same|Likewise|As for|As above|Its|`\w+` explains)\b", description))


def test_every_declaration_has_a_description():
    macros = re.findall(r"^#define (MXP_\w+)", TEXT, flags=re.MULTILINE)
    assert set(SYMBOLS) == {*macros, *DECLARED.types, *DECLARED.structs, *DECLARED.functions}
    assert [name for name, symbol in SYMBOLS.items() if len(symbol.description.split()) < 2] == []


def test_no_description_is_a_cross_reference_or_has_an_unfilled_key():
    assert [name for name, symbol in SYMBOLS.items() if is_cross_reference(symbol.description)] == []
    assert re.findall(r"\{[A-Z](?:\.\w+)?\}", TEXT) == []


def test_no_two_symbols_share_a_description():
    uses = Counter(symbol.description for symbol in SYMBOLS.values())
    assert [name for name, symbol in SYMBOLS.items() if uses[symbol.description] > 1] == []


def test_a_typed_form_names_its_dtypes_and_format():
    tags = [re.fullmatch(r"MXP_(?:DTYPE|FORMAT)_(\w+)", name) for name in DECLARED.constants]
    words = [tag[1].lower().replace("_fnuz", "fnuz") for tag in tags if tag]
    for name in DECLARED.functions:
        named = [word for word in words if f"_{word}_" in f"{name}_"]
        # The nvfp4 in ct_nvfp4 is not a word of its own.
        for word in (word for word in named if not any(word in other.split("_") for other in set(named) - {word})):
            assert re.search(rf"\b{word}\b", SYMBOLS[name].description), f"{name} does not say {word}"


def test_every_symbol_that_a_comment_names_exists():
    assert set(re.findall(r"`(mxp_[a-z0-9_]+|MXP_\w+[A-Z0-9])`", TEXT)) <= set(SYMBOLS)


def test_the_contents_list_the_sections_and_statuses_come_first():
    contents = TEXT[TEXT.index(" * Contents:") : TEXT.index("*/")]
    headings = [title for title, _ in HEADING.findall(TEXT)]
    assert re.findall(r"\d+\. .+", contents) == headings
    assert [int(title.split(".")[0]) for title in headings] == list(range(1, len(headings) + 1))
    assert list(SYMBOLS)[:2] == ["mxp_status", "MXP_OK"]
    assert list(dict.fromkeys(map(section_of, SYMBOLS))) == headings


def test_an_operation_stands_together_with_its_typed_forms_after_it():
    names = list(SYMBOLS)
    for operation in OPERATIONS:
        general = [operation + suffix for suffix in ("_args", "_args_init", "", "_solver", "_workspace")]
        start = names.index(general[0])
        assert names[start : start + len(general)] == general
        longer = tuple(other for other in OPERATIONS if other.startswith(f"{operation}_"))
        for name in DECLARED.functions:
            is_own = name.startswith(f"{operation}_") and not name.startswith(longer)
            if is_own and name not in general and not name.endswith("_init"):
                assert names.index(name) > start and section_of(name) == section_of(operation), name


def test_an_operation_that_takes_a_workspace_says_what_for():
    for operation in OPERATIONS:
        if "workspace" in DECLARED.structs[f"{operation}_args"]:
            description = SYMBOLS[f"{operation}_workspace"].description
            assert not description.endswith("which is none."), f"{operation}'s Arguments impl needs `# Workspace`"


def test_every_struct_that_a_caller_fills_has_an_initializer():
    assert [name for name in DECLARED.structs if f"{name}_init" not in DECLARED.functions] == ["mxp_device_info"]


def test_every_operation_lists_its_solvers():
    listed = {line.split()[0] for line in solvers()}
    assert [name for name in OPERATIONS if name.removeprefix("mxp_") not in listed] == []
