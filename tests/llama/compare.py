"""Compares every logit of SmolLM2 with transformers': dense, and as transformers saves it with nested NF4.

Prints a table, and leaves the NF4 folder in target/llama/smollm2_nf4. Given GGUF files of the same model, it compares
those instead.
"""

import sys
from pathlib import Path

import peer
import runner

NF4 = runner.ROOT / "target/llama/smollm2_nf4"


def compare(model, folder, tokens, runs):
    """`runs` has a name, a folder and options for each run of the engine. Gives whether all are close enough."""
    exact, rounded = (peer.logits(folder, tokens, exact=exact) for exact in (True, False))
    noise, verdicts = runner.errors(rounded, exact), []

    def row(name, values):
        error = runner.errors(values, exact)
        tops = [runner.agreement(values, other.argmax(-1)) for other in (exact, rounded)]
        print(f"| {model} | {name} | {error[0]:.2g} | {error[1]:.2g} | {tops[0]:.1%} | {tops[1]:.1%} |", flush=True)
        return runner.is_within_noise(error, noise) and min(tops) >= runner.TOP_AGREEMENT

    row("transformers, bf16", rounded)
    for name, source, *options in runs:
        verdicts.append(row(name, runner.logits(source, [tokens], *options)))
    return all(verdicts)


def main(files: list[str]) -> None:
    dense = runner.smollm2()
    tokens = peer.conversation_tokens(dense)

    def usual(folder):
        return [("prefill", folder), ("decode", folder, "--force", len(tokens) - 1), ("f32", folder, "--dtype", "f32")]

    print("| Model | Run | RMS error | Largest error | Top token as in f32 | As in bf16 |\n|---|---|---|---|---|---|")
    verdicts = [compare(Path(file).name, file, tokens, usual(file)) for file in files]
    if not files:
        peer.save_as_nf4(dense, NF4)
        verdicts = [
            compare("Dense", dense, tokens, usual(dense)),
            compare("Nested NF4", NF4, tokens, [*usual(NF4), ("quantized as it loads", dense, "--quantize", "nf4")]),
        ]
    if not all(verdicts):
        sys.exit("a run of the engine is outside bf16's noise, or agrees on too few top tokens")


if __name__ == "__main__":
    main(sys.argv[1:])
