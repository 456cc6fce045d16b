"""Chats with a language model, streaming its answers. Options that are not listed here go to the engine."""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import vocabulary
from huggingface_hub import snapshot_download
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import decoders

ENGINE = Path(__file__).resolve().parents[2] / "target/c/examples/llama/llama"
TOKENIZER_FILES = ["config.json", "generation_config.json", "tokenizer*.json", "chat_template.jinja"]
MODEL_FILES = [*TOKENIZER_FILES, "model*.safetensors*", "gptq_model*.safetensors", "*quant*_config.json"]


class Chat:
    """A conversation. Each answer is one run of the engine on all of it."""

    def __init__(self, model: Path, words: vocabulary.Vocabulary, options: list[str]) -> None:
        if not isinstance(words.template, str):
            sys.exit(f"{model} has no chat template")
        environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        self.template = environment.from_string(words.template, words.marks)
        self.tokenizer = words.tokenizer
        self.command = [str(ENGINE), str(model), "--steps", "512", *options]
        for token in words.end_tokens:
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


def fetch(name: str, files: list[str]) -> Path:
    """A path as it is, or these files of a model on the hub."""
    is_path = Path(name).exists() or name.endswith(".gguf")
    return Path(name if is_path else snapshot_download(name, allow_patterns=files))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder, a GGUF file, or a name on the hub"
    )
    parser.add_argument("--tokenizer", help="a folder or a name on the hub, in place of the model's own tokenizer")
    known, options = parser.parse_known_args()
    model = fetch(known.model, MODEL_FILES)
    try:
        words = vocabulary.read(fetch(known.tokenizer, TOKENIZER_FILES) if known.tokenizer else model)
    except OSError as error:
        sys.exit(str(error))
    chat = Chat(model, words, options)
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            if question := input("> " if sys.stdin.isatty() else "").strip():
                for piece in chat.answer(question):
                    print(piece, end="", flush=True)
                print()


if __name__ == "__main__":
    main()
