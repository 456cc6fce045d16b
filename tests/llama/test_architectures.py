"""Each architecture against transformers, on the tiny models of data/models.tar.xz."""

import json
import shutil
from pathlib import Path
from typing import Any

import architectures
import cut
import gpu
import numpy as np
import runner
from case import Case

# Another value for each setting that no weight's shape betrays.
FEATURES: dict[str, dict[str, Any]] = {
    "llama": {"rms_norm_eps": 0.005, "rope_parameters.factor": 1.0, "rope_parameters.rope_theta": 400},
    "mistral": {"sliding_window": 10, "hidden_act": "gelu"},
    "qwen2": {"max_window_layers": 0, "rope_scaling.beta_fast": 1.0, "rope_scaling.beta_slow": 2.0},
    "qwen3": {"layer_types": ["full_attention"] * 2, "rope_parameters.attention_factor": 1.0},
    "qwen3_moe": {"norm_topk_prob": True, "num_experts_per_tok": 2, "use_sliding_window": False},
    "gemma3_text": {
        "final_logit_softcapping": None,
        "query_pre_attn_scalar": 32,
        "hidden_activation": "silu",
        "rope_parameters.sliding_attention.rope_theta": 300.0,
        "rope_parameters.full_attention.factor": 1.0,
    },
    "gpt_oss": {"swiglu_limit": 100.0, "rope_parameters.truncate": True, "sliding_window": 8},
    "deepseek_v3": {
        "topk_group": 3,
        "routed_scaling_factor": 1.0,
        "norm_topk_prob": False,
        "rope_interleave": False,
        "rope_parameters.mscale": 1.5,
        "rope_parameters.mscale_all_dim": 0.5,
    },
    "qwen3_5_text": {"rope_parameters.partial_rotary_factor": 0.25},
}


class Architectures(Case):
    def changed(self, name: str, key: str, value: Any) -> Path:
        """A copy of a model with another value for one setting, whose path is `key`."""
        folder = Path(shutil.copytree(runner.models() / name, self.scratch() / name))
        holder = config = runner.read_config(folder)
        *sections, last = key.split(".")
        for section in sections:
            holder = holder[section]
        holder[last] = value
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    def test_each_gives_transformers_logits_on_the_cpu(self) -> None:
        for name in architectures.names():
            for dtype in architectures.DTYPES:
                with self.subTest(name=name, dtype=dtype):
                    self.assertTrue(*architectures.check(name, dtype, "cpu"))

    def test_each_gives_transformers_logits_on_the_gpu(self) -> None:
        self.require_gpu()
        self.assertEqual(architectures.main("gpu"), 0)

    def test_a_step_on_the_gpu_is_one_graph(self) -> None:
        self.require_gpu()
        for name in FEATURES:
            with self.subTest(name):
                self.assertTrue(gpu.replays_one_graph(runner.models() / name))

    def test_every_feature_matters(self) -> None:
        for name, changes in FEATURES.items():
            prompts, exact, _ = architectures.reference(name)
            for key, value in changes.items():
                with self.subTest(name=name, key=key):
                    other = runner.logits(self.changed(name, key, value), prompts, "--dtype", "f32")
                    self.assertGreater(runner.errors(other, exact)[1], 10 * runner.F32_ERROR * np.abs(exact).max())

    def test_every_vector_matters(self) -> None:
        """Norms, biases and sinks, which transformers would start as ones or zeros."""
        for name in ("gemma3_text", "gpt_oss", "deepseek_v3", "qwen3_5_text"):
            folder = runner.models() / name
            prompts, exact, _ = architectures.reference(name)
            tensors = cut.read_tensors(folder)
            for key in (key for key, values in tensors.items() if values.ndim == 1 or key.endswith("bias")):
                with self.subTest(name=name, key=key):
                    flipped = tensors | {key: np.flip(tensors[key]).copy()}
                    model = cut.write_model(self.scratch(), runner.read_config(folder), flipped)
                    other = runner.logits(model, prompts, "--dtype", "f32")
                    self.assertGreater(runner.errors(other, exact)[1], 10 * runner.F32_ERROR * np.abs(exact).max())

    def test_each_can_be_quantized_or_made_up(self) -> None:
        for name in FEATURES:
            with self.subTest(name):
                prompts, exact, _ = architectures.reference(name)
                folder = runner.models() / name
                error = runner.errors(runner.logits(folder, prompts, "--quantize", "int8", "--dtype", "f32"), exact)
                self.assertTrue(1e-3 < error[0] / exact.std() < 0.15, error)
                self.assertTrue(
                    np.isfinite(runner.logits(folder, prompts, "--random-weights", "--quantize", "nf4")).all()
                )

    def test_experts_alone_can_be_quantized(self) -> None:
        for name, has_experts in (("gpt_oss", True), ("qwen3", False)):
            prompts = architectures.reference(name)[0]
            dense, experts, everything = (
                runner.logits(runner.models() / name, prompts, *options)
                for options in ([], ["--quantize-experts", "mxfp4"], ["--quantize", "mxfp4"])
            )
            self.assertEqual(np.array_equal(experts, dense), not has_experts)
            self.assertFalse(np.array_equal(experts, everything))
