"""Chats with a Llama-style model, streaming its answers. Options that are not listed here go to the engine."""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from huggingface_hub import snapshot_download
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer, decoders

ENGINE = Path(__file__).resolve().parents[2] / "target/c/examples/llama/llama"
FILES = ["config.json", "generation_config.json", "model*.safetensors*", "tokenizer*.json", "chat_template.jinja"]


class Chat:
    """A conversation. Each answer is one run of the engine on all of it."""

    def __init__(self, folder: Path, options: list[str]) -> None:
        settings = json.loads((folder / "tokenizer_config.json").read_text())
        apart = folder / "chat_template.jinja"
        template = apart.read_text() if apart.exists() else settings.get("chat_template")
        if not isinstance(template, str):
            sys.exit(f"{folder} has no chat template")
        # A special token is its text, or an object with that as its content.
        marks = {name: settings.get(name) or "" for name in ("bos_token", "eos_token")}
        marks = {name: mark["content"] if isinstance(mark, dict) else mark for name, mark in marks.items()}
        self.template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(template, marks)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.command = [str(ENGINE), str(folder), "--steps", "512", *options]
        for token in end_tokens(folder):
            self.command += ["--stop", str(token)]
        self.messages: list[dict[str, str]] = []

    def answer(self, question: str) -> Iterator[str]:
        self.messages.append({"role": "user", "content": question})
        prompt = self.template.render(messages=self.messages, add_generation_prompt=True)
        ids = self.tokenizer.encode(prompt, add_special_tokens=False).ids
        decoder, text = decoders.DecodeStream(skip_special_tokens=True), ""
        with subprocess.Popen(self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as engine:
            assert engine.stdin and engine.stdout
            with suppress(BrokenPipeError), engine.stdin:  # an engine that refuses to start has said why
                print(*ids, file=engine.stdin)
            for line in engine.stdout:
                piece = decoder.step(self.tokenizer, int(line)) or ""
                text += piece
                yield piece
        if engine.returncode != 0:
            sys.exit(1)
        self.messages.append({"role": "assistant", "content": text})


def end_tokens(folder: Path) -> list[int]:
    for path in (folder / "generation_config.json", folder / "config.json"):
        if path.exists() and (ids := json.loads(path.read_text()).get("eos_token_id")) is not None:
            return ids if isinstance(ids, list) else [ids]
    return []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder, or a name on the hub")
    known, options = parser.parse_known_args()
    folder = known.model if Path(known.model).is_dir() else snapshot_download(known.model, allow_patterns=FILES)
    chat = Chat(Path(folder), options)
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            if question := input("> " if sys.stdin.isatty() else "").strip():
                for piece in chat.answer(question):
                    print(piece, end="", flush=True)
                print()


if __name__ == "__main__":
    main()
