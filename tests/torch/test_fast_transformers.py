"""A fast-transformers encoder with one import changed. The folder MIXPREC_TEST_SOURCES has its source archive."""

import importlib
import os
import re
import sys
import tarfile
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import torch
from torch import nn


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    archive = next(Path(os.environ.get("MIXPREC_TEST_SOURCES", ".")).glob("pytorch?fast?transformers-*.tar.gz"), None)
    if archive is None:
        (pytest.fail if os.environ.get("MIXPREC_REQUIRE_TOOLS") else pytest.skip)("it needs fast-transformers' source")
    folder = tmp_path_factory.mktemp("source")
    with tarfile.open(archive) as packed:
        packed.extractall(folder, filter="data")
    (package,) = folder.glob("*/fast_transformers")
    layer = package / "attention/causal_linear_attention.py"
    changed, count = re.subn(r"from \.\.causal_product import", "from mixprec.torch import", layer.read_text())
    assert count == 1
    layer.write_text(changed)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(package.parent)
        # Its other kinds of attention import extensions that take minutes to compile.
        for name in ("aggregate", "hashing", "clustering.hamming", "local_product", "sparse_product"):
            patch.setitem(sys.modules, f"fast_transformers.{name}", MagicMock())
        yield [importlib.import_module(f"fast_transformers.{name}") for name in ("builders", "masking")]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_an_encoder_learns_the_first_token(library, device, dtype):
    """Only attention can carry that to the later positions."""
    builders, masking = library
    sizes = {"n_layers": 1, "n_heads": 2, "query_dimensions": 16, "value_dimensions": 16, "feed_forward_dimensions": 32}
    encoder = builders.TransformerEncoderBuilder.from_kwargs(attention_type="causal-linear", dropout=0, **sizes).get()
    embed, places, classify = nn.Embedding(8, 32), nn.Embedding(8, 32), nn.Linear(32, 8)
    optimizer = torch.optim.AdamW(nn.ModuleList([encoder, embed, places, classify]).to(device).parameters(), lr=1e-2)
    scaler, mask = torch.amp.GradScaler(device, 256), masking.TriangularCausalMask(8, device)
    for _ in range(150):
        tokens = torch.randint(8, (16, 8), device=device)
        with torch.autocast(device, dtype):
            logits = classify(encoder(embed(tokens) + places.weight, attn_mask=mask))
            loss = nn.functional.cross_entropy(logits.mT, tokens[:, :1].expand(-1, 8))
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    assert loss.item() < 0.3
