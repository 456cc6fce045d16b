"""Prints the self-test's report, or lists a checkpoint's weights and formats."""

import argparse
import signal
import sys

from . import Checkpoint, Error, self_test


def list_weights(path: str) -> None:
    checkpoint = Checkpoint(path)
    width = max(map(len, checkpoint), default=0)
    for name in checkpoint:
        try:
            weight = checkpoint[name]
            kind = weight.dtype if weight.format == "dense" else weight.format
            print(f"{name:{width}}  {kind:10}  {list(checkpoint.shape(name))}")
        except Error as error:
            print(f"{name:{width}}  {'refused':10}  {error}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m mixprec", description=__doc__)
    parser.add_argument("checkpoint", nargs="?", help="a safetensors or GGUF file, or a model's folder")
    parser.add_argument("--device", help="cpu or cuda:N, to test; by default the first GPU, or else the CPU")
    options = parser.parse_args()
    # So that `| head` ends it quietly.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        if options.checkpoint is None:
            print(self_test(options.device), end="")
        else:
            list_weights(options.checkpoint)
    except Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
