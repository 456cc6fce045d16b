"""The source keeps the shape that docs/architecture.md describes."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SRC, CUDA = ROOT / "src", ROOT / "cuda"
LAYERS = ["base", "runtime", "format", "checkpoint", "call", "ops", "ffi", "mistralrs", "safe"]
CUDA_LAYERS = ["ptx", "tile", "format"]
FORMATS = re.findall(r"^ +\w+ = \d+: (\w+)", (SRC / "format/registry.rs").read_text(), re.M)


def code(path):
    """Without its comments and its unit tests."""
    return re.sub(r"//.*", "", re.split(r"#\[cfg\(test\)\]\nmod |^#\[test\]", path.read_text(), flags=re.M)[0])


def module_of(path):
    parts = path.relative_to(SRC).with_suffix("").parts
    return parts[:-1] if parts[-1] == "mod" else parts


MODULES = {module_of(path): path for path in SRC.rglob("*.rs") if path.parent != SRC}


def flatten(tree):
    """`a::{b, c::{d, e}}` as `a::b`, `a::c::d` and `a::c::e`."""
    paths = re.sub(r"\s+as\s+\w+|\s", "", tree)
    while innermost := re.search(r"([\w:]*)\{([^{}]*)\}", paths):
        listed = ",".join(innermost[1] + item for item in innermost[2].split(",") if item)
        paths = paths[: innermost.start()] + listed + paths[innermost.end() :]
    return paths.split(",")


def resolve(module, path):
    """The module that declares what `path` names, following re-exports."""
    first, *rest = path.split("::")
    if first == "super":
        return resolve(module[:-1], "::".join(rest) if rest[0] == "super" else "::".join(["self", *rest]))
    if first not in ("crate", "self") and (*module, first) not in MODULES:
        return None
    at, rest = {"crate": ((), rest), "self": (module, rest)}.get(first, ((*module, first), rest))
    while rest and (*at, rest[0]) in MODULES:
        at, rest = (*at, rest[0]), rest[1:]
    exports = re.findall(r"^pub use ([^;]+);", code(MODULES[at]), re.M) if at and rest else []
    origins = (export for tree in exports for export in flatten(tree) if export.endswith(f"::{rest[0]}"))
    return next((resolve(at, origin) for origin in origins), at)


def imports(module):
    text = code(MODULES[module])
    used = [path for tree in re.findall(r"\buse ([^;]+);", text) for path in flatten(tree)]
    inline = re.findall(r"\b(?:crate|super)(?:::\w+)+", re.sub(r"\buse [^;]+;", "", text))
    return {resolve(module, path) for path in used + inline} - {None, (), module}


IMPORTS = {module: imports(module) for module in MODULES}


def test_the_imports_are_seen():
    assert {("call", "operation"), ("format", "weight"), ("ops", "dequantize", "problem")} <= IMPORTS[
        "ops", "dequantize"
    ]
    assert {module[0] for module in MODULES} == set(LAYERS)
    assert {"dense", "nf4", "q8_0"} <= set(FORMATS)


def test_imports_go_down_only():
    pairs = [(module, other) for module, others in IMPORTS.items() for other in others]
    assert [pair for pair in pairs if LAYERS.index(pair[1][0]) > LAYERS.index(pair[0][0])] == []


def test_no_files_import_each_other():
    """A cycle raises an error that names it."""
    assert set(TopologicalSorter(IMPORTS).static_order()) == set(MODULES)


def test_cuda_includes_go_down_only():
    def height(folder):
        return CUDA_LAYERS.index(folder) if folder in CUDA_LAYERS else len(CUDA_LAYERS)

    for path in CUDA.rglob("*.cu*"):
        own = path.relative_to(CUDA).parts[0]
        # A backward pass builds on its forward one.
        allowed = {own, own.removesuffix("_backward"), "params"}
        for folder in set(re.findall(r'#include "(\w+)/', path.read_text())) - allowed:
            assert height(folder) < height(own), f"{path} includes from {folder}/"


def test_only_the_ptx_folder_has_inline_assembly():
    assert {path.parent.name for path in CUDA.rglob("*.cu*") if re.search(r"\basm\b", code(path))} == {"ptx"}


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "dense"])
def test_no_operation_names_a_quantized_format(name):
    families = [path for path in CUDA.rglob("*.cu*") if path.relative_to(CUDA).parts[0] not in CUDA_LAYERS]
    rust = [path for module, path in MODULES.items() if module[0] in ("base", "runtime", "call", "ops")]
    # As in `fp8_block`, `FP8_BLOCK` and `Fp8Block`, but not as in `uint8_t`, `int8_t` or a tile's `FP8_BLOCK_N`.
    pattern = re.compile(rf"(?<![a-z]){name.replace('_', '_?')}(?![a-z0-9]|_[tn]\b)", re.I)
    # Repacking is what makes that format.
    makers = {"repack"} if name == "repacked" else set()
    assert [path for path in families + rust if path.stem not in makers and pattern.search(code(path))] == []


def test_every_unsafe_function_states_its_contract():
    """Exports share the header's contract, and a trait's implementations that of its declaration."""
    silent = []
    for path in MODULES.values():
        text = re.sub(r"^(unsafe )?impl\b[^\n]* for [^\n]*\{\n.*?^\}", "", path.read_text(), flags=re.M | re.S)
        for above, name in re.findall(r"((?:^ *(?:///|#\[).*\n)*)^ *(?:pub\S* )?unsafe fn (\w+)", text, re.M):
            if "# Safety" not in above:
                silent.append(f"{path.relative_to(ROOT)}: {name}")
    assert silent == []
