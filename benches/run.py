"""Runs one section of the benchmark: `run.py SECTION [FILTER]`. Prints tab-separated rows.

The GPU sections need torch. bitsandbytes is timed too where it is installed.
"""

import importlib
import subprocess
import sys

import products

# Each GPU section, and the module that has it.
GPU_SECTIONS = {
    **dict.fromkeys(["convert", "matmul", "others", "f16", "pdl"], "quantized"),
    **dict.fromkeys(["formats", "layouts"], "formats"),
    **dict.fromkeys(["sweep", "small_sweep"], "sweeps"),
    **dict.fromkeys(["w4a16", "rows"], "w4a16"),
    **dict.fromkeys(["gemm", "grouped", "gemm_others", "w8a8"], "gemm"),
    **dict.fromkeys(["causal", "causal_others"], "causal"),
    **dict.fromkeys(["attention", "attention_fp8", "decode", "attention_others"], "attention"),
    **dict.fromkeys(["delta", "conv1d", "normalized"], "delta"),
    **dict.fromkeys(["attention_backward", "attention_backward_others"], "attention_backward"),
    "decoder": "decoder",
    "serving": "serving",
    "cache": "cache",
    **dict.fromkeys(["layer", "experts", "transposed"], "fusion"),
    **dict.fromkeys(["sampling", "routing", "elementwise", "cross_entropy", "softmax"], "logits"),
}
ERROR_SECTIONS = ["attention_errors", "delta_errors"]
OTHER_SECTIONS = ["adam_8bit", "eager", "training", "host"]


def main(section: str = "", wanted: str = "") -> None:
    if section in ERROR_SECTIONS:
        importlib.import_module(section.removesuffix("_errors")).errors()
    elif section == "adam_8bit":
        importlib.import_module("decoder").adam_8bit()
    elif section in ("eager", "training"):
        importlib.import_module(section).main(wanted)
    elif section == "host":
        subprocess.run([products.built("benches/host_time", "target/c")], check=True)
    elif section in GPU_SECTIONS:
        import torch

        import timing

        print(f"# {torch.cuda.get_device_name()}, torch {torch.__version__}")
        for case, contenders in getattr(importlib.import_module(GPU_SECTIONS[section]), section)():
            if wanted in case:
                timing.report(case, contenders)
    else:
        sys.exit(f"{__doc__}\nsections: {', '.join([*GPU_SECTIONS, *ERROR_SECTIONS, *OTHER_SECTIONS])}")


if __name__ == "__main__":
    main(*sys.argv[1:])
