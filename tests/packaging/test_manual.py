"""The manual's C and C++ blocks. Each is a translation unit, which must compile and link as a reader pastes it."""

import re

import pytest

from built import LIBRARY, ROOT
from support import STRICT_C, STRICT_CPP, blocks, need, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# The calls that each page's blocks must show, in their general or a typed form. The first block shows the first.
CALLS = {
    "README.md": ["matmul"],
    "docs/attention.md": ["attention"],
    "docs/attention_backward.md": ["attention_backward"],
    "docs/calls.md": ["gemm"],
    "docs/causal.md": ["causal_dot_product"],
    "docs/checkpoints.md": ["checkpoint_open", "checkpoint_get"],
    "docs/cpu.md": ["matmul"],
    "docs/decoder.md": ["add_rms_norm"],
    "docs/delta.md": ["gated_delta_rule", "causal_conv1d"],
    "docs/gemm.md": ["gemm", "grouped_gemm"],
    "docs/matmul.md": ["matmul"],
    "docs/optimizers.md": ["grad_norm", "adam"],
    "docs/weights.md": ["quantize", "dequantize"],
}
COMPILERS = {
    "c": ["cc", *STRICT_C],
    "c++": ["c++", *STRICT_CPP],
}


def every_block(language="c"):
    for page in PAGES:
        for line, code in blocks(page, language):
            name = page.relative_to(ROOT)
            # The compiler's messages then point into the page.
            yield pytest.param(f'#line {line} "{name}"\n{code}', id=f"{name}:{line}")


def calls(code, operation):
    """An operation's initializer and its queries do not count."""
    return re.search(rf"\bmxp_{operation}(_(f32|f16|bf16)\w*)?\(", code)


@pytest.mark.parametrize("language", COMPILERS)
@pytest.mark.parametrize("code", list(every_block()))
def test_a_block_compiles_and_links(code, language, tmp_path):
    check_block(code, language, tmp_path)


@pytest.mark.parametrize("code", list(every_block("cpp")))
def test_a_cpp_block_compiles_and_links(code, tmp_path):
    check_block(code, "c++", tmp_path)


def check_block(code, language, tmp_path):
    compiler = COMPILERS[language]
    need(compiler[0])
    source, output = tmp_path / "block", tmp_path / "linked"
    source.write_text(code)
    is_program = "int main(" in code
    kind = [] if is_program else ["-shared", "-fPIC", "-Wl,--no-undefined"]
    flags = ["-O2", "-Wconversion", "-Wshadow", "-Iinclude", *kind]
    run(*compiler, *flags, "-x", language, source, "-x", "none", LIBRARY, "-o", output)
    if is_program:
        run(output, LD_LIBRARY_PATH=LIBRARY.parent)


@pytest.mark.parametrize("page", CALLS)
def test_a_page_shows_its_calls(page):
    codes = [code for _, code in blocks(ROOT / page, "c")]
    assert codes and calls(codes[0], CALLS[page][0]), f"{page} must open with a call to mxp_{CALLS[page][0]}"
    missing = [operation for operation in CALLS[page] if not calls("".join(codes), operation)]
    assert not missing, f"{page} shows no call to: {missing}"


def test_every_page_with_solvers_is_listed():
    """So that a new operation's page cannot go without a call."""
    with_solvers = {
        str(page.relative_to(ROOT)) for page in PAGES if re.search(r"^\| Solver \|", page.read_text(), re.M)
    }
    assert with_solvers <= CALLS.keys()
