"""Programs built with one version of the header, run on another version of the library."""

import re
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

import interface
from built import HEADER, LIBRARY
from freeze import FROZEN, releases
from support import CARGO_TARGET, CHECKPOINT, STRICT_C, cargo, packaged_crate, run

HERE = Path(__file__).parent


class Version(NamedTuple):
    include: Path
    lib: Path


CURRENT = Version(HEADER.parent, LIBRARY.parent)
for_each_release = pytest.mark.parametrize("release", releases(FROZEN), ids=lambda folder: folder.name)


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    """A later release: this source, with a field added to the end of every public struct."""
    crate = packaged_crate(tmp_path_factory.mktemp("grown"))
    for source in (crate / "src/ffi").rglob("*.rs*"):
        text = re.sub(
            r"(pub struct_size: usize,.*?)\n\}", r"\1\n    pub grown: u64,\n}", source.read_text(), flags=re.S
        )
        # A literal that names struct_size may be one that lists every field.
        source.write_text(re.sub(r"\{(\s*struct_size[:,])", r"{ grown: 0,\1", text))
    cargo("build", "--locked", "--no-default-features", cwd=crate, MIXPREC_UPDATE_HEADER=1)
    shutil.copy(CARGO_TARGET / "debug/libmixprec.so", crate / "libmixprec.so.1")
    cargo("clean", "--package=mixprec", cwd=crate)
    return Version(crate / "include", crate)


def build(source, include, folder, *flags):
    """Gives a function that runs the program on a version of the library."""
    program = folder / Path(source).stem
    link = [f"-L{CURRENT.lib}", "-lmixprec", "-lm"]
    run("cc", *STRICT_C, *flags, f"-I{include}", HERE / source, "-o", program, *link)

    def run_on(version):
        assert f"=> {version.lib}/libmixprec.so.1 " in run("ldd", program, LD_LIBRARY_PATH=version.lib)
        return run(program, CHECKPOINT, LD_LIBRARY_PATH=version.lib)

    return run_on


def build_every_struct(include, folder, *flags):
    declared = interface.read(include / "mixprec.h")
    structs = [name for name in declared.structs if f"{name}_init" in declared.functions]
    operations = {
        name: takes[1]
        for name, function in declared.functions.items()
        if (takes := re.fullmatch(r"mxp_status\(const struct (\w+_args) \*, mxp_stream\)", function.signature))
    }
    assert set(operations.values()) == {name for name in declared.structs if name.endswith("_args")}
    lists = [
        "-DSTRUCTS=" + " ".join(f"STRUCT({name})" for name in structs),
        "-DOPERATIONS=" + " ".join(f"OPERATION({name}, {args})" for name, args in operations.items()),
    ]
    return build("every_struct.c", include, folder, *lists, *flags), operations


def test_every_struct_has_grown_and_that_breaks_no_promise(grown):
    current, later = (interface.read(version.include / "mixprec.h") for version in (CURRENT, grown))
    assert {name: [*fields, "grown"] for name, fields in current.structs.items()} == {
        name: list(fields) for name, fields in later.structs.items()
    }
    assert interface.breaks(current, later) == []


@for_each_release
def test_a_frozen_client_runs_on_this_library_and_a_grown_one(release, grown, tmp_path):
    run_on = build("frozen_client.c", release, tmp_path)
    assert run_on(CURRENT) == run_on(grown) == "done\n"


@for_each_release
def test_every_frozen_struct_gets_the_same_defaults_and_answers_from_both(release, grown, tmp_path):
    run_on, _ = build_every_struct(release, tmp_path)
    printed = run_on(CURRENT)
    assert "struct_size" not in printed and "MXP_INTERNAL" not in printed
    assert run_on(grown) == printed


def test_a_later_client_runs_on_this_library(grown, tmp_path):
    assert build("frozen_client.c", grown.include, tmp_path)(CURRENT) == "done\n"


def test_a_new_field_is_refused_only_by_a_library_that_lacks_it(grown, tmp_path):
    run_on, operations = build_every_struct(grown.include, tmp_path, "-DGROWN")
    refusal = re.compile(r"^(\w+): MXP_UNSUPPORTED .* which this version of the library lacks$", flags=re.MULTILINE)
    assert refusal.findall(run_on(CURRENT)) == list(operations)
    assert refusal.findall(run_on(grown)) == []
