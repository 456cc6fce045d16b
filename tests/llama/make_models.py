"""Writes data/models.tar.xz: a tiny random model of each architecture, with transformers' logits for it.

`make_models.py LLAMA_CPP`, where that is llama.cpp's source, whose converter writes the GGUF files.
"""

import json
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import runner
import torch
import transformers
from recipes import RECIPES, Recipe, random_codes
from safetensors.torch import load_file, save_file

LENGTHS = (45, 24, 13)
# A token is kept only if every router chooses the same experts under this much noise, several times bf16's.
ROUTING_NOISE, TRIALS, CANDIDATES = 0.06, 48, 24


def model_class(recipe: Recipe) -> Any:
    is_wrapper = "text_config" in recipe.settings
    return transformers.AutoModelForImageTextToText if is_wrapper else transformers.AutoModelForCausalLM


def random_matrix(shape: torch.Size, deviation: float) -> torch.Tensor:
    """Whole multiples of a power of two, which bf16 and Q8_0 both hold exactly."""
    return random_codes(shape) * 2.0 ** round(np.log2(deviation / 44))


def random_values(name: str, old: torch.Tensor) -> torch.Tensor:
    """transformers starts norms, biases, sinks and routers from values that would hide a mistake."""
    if "norm" in name:
        return old + torch.rand_like(old) - 0.5
    if name.endswith("A_log"):
        return torch.rand_like(old) * 3 - 3
    if name.endswith(("bias", "sinks")):
        return torch.randn_like(old) * (0.15 if "correction" in name else 1.5 if "sinks" in name else 0.5)
    return random_matrix(old.shape, old.shape[-1] ** -0.5)


def save(recipe: Recipe, folder: Path) -> None:
    config = transformers.AutoConfig.for_model(**json.loads(json.dumps(recipe.settings)))
    model = model_class(recipe).from_config(config)
    for name, values in model.state_dict().items():
        gain = next((gain for part, gain in recipe.gains.items() if part in name), 1)
        values.copy_(random_values(name, values) * gain)
    model.bfloat16().save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    if recipe.as_on_hub:
        kept = {"architectures": [type(model).__name__], "torch_dtype": "bfloat16"}
        (folder / "config.json").write_text(json.dumps(kept | recipe.settings | recipe.as_on_hub, indent=2) + "\n")
    if recipe.rewrite:
        path = folder / "model.safetensors"
        tensors = {name: values.clone() for name, values in load_file(path).items()}
        save_file(recipe.rewrite(tensors), path, metadata={"format": "pt"})


def load(recipe: Recipe, folder: Path, dtype: torch.dtype) -> Any:
    """With no GPU, transformers decodes MXFP4 and FP8 as it loads them."""
    options = {"dtype": dtype, "attn_implementation": "eager", "experts_implementation": "eager"}
    model, report = model_class(recipe).from_pretrained(folder, output_loading_info=True, **options)
    assert not report["missing_keys"], report
    return model.float() if dtype == torch.float32 else model


def steady_choices(model: Any, sequences: torch.Tensor) -> Iterator[torch.Tensor]:
    """For each router, whether noise leaves its choice for each sequence's last token as it is."""
    calls: list[tuple[Any, torch.Tensor]] = []
    routers = [module for module in model.modules() if type(module).__name__.endswith("Router")]
    hooks = [router.register_forward_pre_hook(lambda module, x: calls.append((module, x[0]))) for router in routers]
    model(sequences)
    for hook in hooks:
        hook.remove()
    for router, x in calls:
        last = x.view(*sequences.shape, -1)[:, -1]
        noisy = last * (1 + ROUTING_NOISE * torch.randn(TRIALS, *last.shape))
        chosen = router(noisy.flatten(0, 1))[2].sort().values.view(TRIALS, len(last), -1)
        yield (chosen == chosen[0]).all(2).all(0)


def draw_tokens(model: Any, length: int) -> list[int]:
    """A near tie between experts would fall either way in bf16, and its error would drown all the others."""
    vocabulary, tokens = model.config.get_text_config().vocab_size, []
    while len(tokens) < length:
        candidates = torch.randperm(vocabulary)[:CANDIDATES].tolist()
        checks = list(steady_choices(model, torch.tensor([[*tokens, token] for token in candidates])))
        if not checks:
            return torch.randint(vocabulary, (length,)).tolist()
        tokens += [token for token, steady in zip(candidates, torch.stack(checks).all(0), strict=True) if steady][:1]
    return tokens


def convert(folder: Path, path: Path) -> None:
    """The tiny models have no tokenizer, so the file gets none."""
    import conversion
    import gguf

    config = runner.read_config(folder)
    vocabulary = {"model": {"vocab": list(range(config.get("text_config", config)["vocab_size"]))}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(vocabulary))
    converter = conversion.get_model_class(config["architectures"][0])
    with mock.patch.object(converter, "set_vocab"):
        converter(folder, gguf.LlamaFileType.MOSTLY_Q8_0, path, model_name=path.stem).write()


@torch.no_grad()
def write(name: str, recipe: Recipe, scratch: Path, out: Path) -> None:
    torch.manual_seed(0)
    folder = (scratch if name.endswith(".gguf") else out) / name
    save(recipe, folder)
    models = [load(recipe, folder, dtype) for dtype in (torch.float32, torch.bfloat16)]
    prompts = [draw_tokens(models[0], length) for length in LENGTHS]
    exact, rounded = (
        np.concatenate([model(torch.tensor([prompt])).logits[0].float() for prompt in prompts]) for model in models
    )
    noise = runner.errors(rounded, exact)
    np.savez(out / f"{name}.npz", tokens=np.concatenate(prompts), lengths=LENGTHS, logits=exact, noise=noise)
    if name.endswith(".gguf"):
        convert(folder, out / name)
    print(f"{name}: logits of {exact.std():.2f}, with errors in bf16 of {noise.round(3)}", flush=True)


def main(llama_cpp: str) -> None:
    sys.path[:0] = [llama_cpp, f"{llama_cpp}/gguf-py"]
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as out:
        for name, recipe in RECIPES.items():
            write(name, recipe, Path(scratch), Path(out))
        with tarfile.open(runner.ARCHIVE, "w:xz", preset=9) as archive:
            for path in sorted(Path(out).iterdir(), key=lambda path: (path.suffix, path.name)):
                archive.add(
                    path, path.name, filter=lambda entry: entry.replace(mtime=0, uname="", gname="", deep=False)
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
