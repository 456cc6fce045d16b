"""A model's tokenizer and chat template, from its folder or from its GGUF file."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers

import mixprec

# Two of llama.cpp's token types. Neither kind is ever split, and a control token is not printed.
CONTROL, USER_DEFINED = 3, 4
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@dataclass
class Vocabulary:
    tokenizer: Any
    template: str | None
    # The text of `bos_token` and `eos_token`, for the template.
    marks: dict[str, str]
    end_tokens: list[int]


def read(model: Path) -> Vocabulary:
    return of_folder(model) if (model / "tokenizer_config.json").exists() else of_gguf(model)


def of_folder(folder: Path) -> Vocabulary:
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    apart = folder / "chat_template.jinja"
    template = apart.read_text() if apart.exists() else settings.get("chat_template")
    # A special token is its text, or an object with that as its content.
    marks = {name: settings.get(name) or "" for name in ("bos_token", "eos_token")}
    marks = {name: mark["content"] if isinstance(mark, dict) else mark for name, mark in marks.items()}
    return Vocabulary(Tokenizer.from_file(str(folder / "tokenizer.json")), template, marks, end_tokens(folder))


def end_tokens(folder: Path) -> list[int]:
    for path in (folder / "generation_config.json", folder / "config.json"):
        if path.exists() and (ids := json.loads(path.read_text()).get("eos_token_id")) is not None:
            return ids if isinstance(ids, list) else [ids]
    return []


def of_gguf(path: Path) -> Vocabulary:
    metadata = mixprec.Checkpoint(path).metadata
    settings = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    kind = (settings.get("model"), settings.get("pre"))
    if kind not in (("gpt2", "smollm"), ("gpt2", "llama-bpe")):
        sys.exit(f"{path} has no tokenizer of SmolLM's or Llama 3's kind; give the original model as --tokenizer")
    ids = {name: settings[key] for name in ("bos", "eos", "eot", "eom") if (key := f"{name}_token_id") in settings}
    marks = {f"{name}_token": settings["tokens"][ids[name]] if name in ids else "" for name in ("bos", "eos")}
    ends = [token for name, token in ids.items() if name != "bos"]
    return Vocabulary(byte_level_bpe(settings), metadata.get("tokenizer.chat_template"), marks, ends)


def byte_level_bpe(settings: dict[str, Any]) -> Any:
    """GGUF stores the tokens and the merges, but only a name for the way that text is cut into words."""
    is_llama3 = settings["pre"] == "llama-bpe"
    ids = {token: index for index, token in enumerate(settings["tokens"])}
    merges = [tuple(merge.split(" ")) for merge in settings["merges"]]
    tokenizer = Tokenizer(models.BPE(ids, merges, ignore_merges=is_llama3))
    words = pre_tokenizers.Split(Regex(LLAMA3_WORDS), "isolated") if is_llama3 else pre_tokenizers.Digits(True)
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not is_llama3)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    typed = zip(settings["tokens"], settings["token_type"], strict=True)
    whole = [(token, kind == CONTROL) for token, kind in typed if kind in (CONTROL, USER_DEFINED)]
    tokenizer.add_tokens([AddedToken(token, special=is_control, normalized=False) for token, is_control in whole])
    return tokenizer
