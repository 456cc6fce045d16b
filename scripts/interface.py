"""Reads what a copy of mixprec.h promises, and says which promises another copy breaks."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

# These may change: the first with each release, and the second is compiled into its caller.
UNPROMISED_MACROS = ("MXP_VERSION_", "MXP_CHECK")
STRUCT = re.compile(r"typedef struct (\w+) \{(.*?)\} \1;", flags=re.DOTALL)


@dataclass(frozen=True)
class Field:
    type: str
    offset: int

    def __str__(self) -> str:
        return f"{self.type} at byte {self.offset}"


@dataclass(frozen=True)
class Function:
    signature: str
    parameters: list[str]


@dataclass(frozen=True)
class Interface:
    constants: dict[str, str]
    types: dict[str, str]
    structs: dict[str, dict[str, Field]]
    functions: dict[str, Function]


def split_name(declaration: str) -> tuple[str, str]:
    """The name that is declared, and the rest, which is its type."""
    text = " ".join(declaration.split())
    name = re.search(r"(?<=\(\*)\w+(?=\))", text) or re.search(r"\w+(?=(\[\w+\])*$)", text)
    if name is None:
        raise ValueError(f"cannot read the declaration '{text}'")
    return name[0], (text[: name.start()] + text[name.end() :]).strip()


def read_function(declaration: str) -> tuple[str, Function]:
    head, _, rest = declaration.removesuffix(")").partition("(")
    name, result = split_name(head)
    # A comma inside a callback's own parentheses separates nothing.
    parameters = [] if rest == "void" else [split_name(part) for part in re.split(r",(?![^(]*\))", rest)]
    signature = f"{result}({', '.join(kind for _, kind in parameters)})"
    return name, Function(signature, [parameter for parameter, _ in parameters])


def read_structs(header: Path, text: str) -> dict[str, dict[str, Field]]:
    """The offsets are the C compiler's."""
    structs = {name: dict(map(split_name, body.split(";")[:-1])) for name, body in STRUCT.findall(text)}
    prints = "".join(f'printf("%zu ", offsetof({name}, {field}));' for name in structs for field in structs[name])
    with tempfile.TemporaryDirectory() as scratch:
        probe = Path(scratch, "probe")
        command = ["cc", "-include", str(header), "-x", "c", "-", "-o", str(probe)]
        subprocess.run(command, input=f"int main(void) {{ {prints} return 0; }}", text=True, check=True)
        offsets = map(int, subprocess.check_output(probe).split())
    return {name: {field: Field(kind, next(offsets)) for field, kind in structs[name].items()} for name in structs}


def read(header: Path) -> Interface:
    text = re.sub(r"/\*.*?\*/|//[^\n]*|\\\n", "", header.read_text(encoding="utf-8"), flags=re.DOTALL)
    macros = re.findall(r"^#define (MXP_\w+) *(.*)", text, flags=re.MULTILINE)
    constants = {name: value.strip() for name, value in macros if not name.startswith(UNPROMISED_MACROS)}
    text = re.sub(r"(?s:#ifdef __cplusplus.*?#endif)|#.*", "", text)
    declarations = [" ".join(part.split()) for part in STRUCT.sub("", text).split(";")[:-1]]
    types = dict(split_name(part.removeprefix("typedef ")) for part in declarations if part.startswith("typedef "))
    functions = dict(read_function(part) for part in declarations if not part.startswith("typedef "))
    return Interface(constants, types, read_structs(header, text), functions)


def breaks(old: Interface, new: Interface) -> list[str]:
    """Additions break nothing. Nor does giving a `reserved` field a use, or a parameter a new name."""
    found = []

    def compare(name: str, before: object, now: object) -> None:
        if now != before:
            found.append(f"{name} is gone" if now is None else f"{name} was {before}, and is {now}")

    for before, now in ((old.constants, new.constants), (old.types, new.types)):
        for name, value in before.items():
            compare(name, value, now.get(name))
    for struct, fields in old.structs.items():
        successors = new.structs.get(struct, {})
        for name, field in fields.items():
            if not (name.startswith("reserved") and field in successors.values()):
                compare(f"{struct}.{name}", field, successors.get(name))
    for name, function in old.functions.items():
        successor = new.functions.get(name)
        compare(name, function.signature, successor and successor.signature)
        # Two sizes that change places leave the signature as it was.
        for index, parameter in enumerate(function.parameters):
            if successor and parameter in successor.parameters:
                compare(
                    f"{name}'s {parameter}", f"argument {index}", f"argument {successor.parameters.index(parameter)}"
                )
    return found
