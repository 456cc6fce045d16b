"""The engine on the CPU against transformers' logits, which data/ holds, and on the GPU against the CPU."""

import os
import subprocess
import sys
from pathlib import Path

import case
import convert
import cut
import gpu
import numpy as np
import runner
from safetensors.numpy import load_file

TINY, TINY_NF4 = runner.DATA / "tiny", runner.DATA / "tiny_nf4"


def reference(name):
    return load_file(runner.DATA / f"{name}.safetensors")


class Case(case.Case):
    def variant(self, settings, tensors=None):
        """The tiny model with other settings, and other tensors. A tensor that is None is left out."""
        tensors = cut.read_tensors(TINY) | (tensors or {})
        kept = {name: tensor for name, tensor in tensors.items() if tensor is not None}
        return cut.write_model(self.scratch(), runner.read_config(TINY) | settings, kept)

    def gguf_variant(self, changes: dict[str, object]) -> Path:
        return convert.write(TINY, self.scratch() / "tiny.gguf", changes)

    def assert_exact(self, actual, expected):
        self.assertLessEqual(runner.errors(actual, expected)[1], runner.F32_ERROR * np.abs(expected).max())

    def assert_within_noise(self, actual, expected):
        error, noise = runner.errors(actual, expected["logits"]), expected["bf16_errors"]
        self.assertTrue(runner.is_within_noise(error, noise), f"the errors are {error}, and transformers' {noise}")


class SmolLM2(Case):
    @classmethod
    def setUpClass(cls):
        cls.folder = runner.smollm2()

    def check(self, name, *options):
        expected = reference(name)
        actual = runner.logits(self.folder, [expected["tokens"]], *options)
        self.assertEqual(len(actual), 200)
        sampled = np.take_along_axis(actual, expected["columns"], 1)
        self.assert_within_noise(sampled, expected)
        for top in ("top_f32", "top_bf16"):
            positions, tokens = expected[top].T
            agreeing = np.sum(actual.argmax(-1)[positions] == tokens)
            self.assertGreaterEqual(agreeing / len(actual), runner.TOP_AGREEMENT, top)
        return sampled, expected["logits"]

    def test_dense_prefill(self):
        self.check("smollm2", "--chunk", 90)

    def test_dense_decode(self):
        self.check("smollm2", "--force", 199)

    def test_dense_in_f32_is_exact(self):
        self.assert_exact(*self.check("smollm2", "--dtype", "f32"))

    def test_nf4_prefill(self):
        self.check("smollm2_nf4", "--quantize", "nf4", "--chunk", 90)

    def test_nf4_decode(self):
        self.check("smollm2_nf4", "--quantize", "nf4", "--force", 199)

    def check_chat(self, *options: object) -> None:
        command = [sys.executable, runner.ROOT / "examples/llama/chat.py", "--device", "cpu", "--steps", "30", *options]
        questions = "What is the capital of France?\nRepeat the name of that city.\n"
        output = subprocess.run(command, input=questions, stdout=subprocess.PIPE, text=True, check=True).stdout
        answers = output.splitlines()
        self.assertIn("Paris", answers[0])
        self.assertIn("Paris", answers[-1])
        self.assertGreater(len(answers), 1)
        self.assertNotIn("<|im_end|>", output)

    def test_chat_remembers_the_conversation(self):
        self.check_chat()

    def test_chat_needs_only_a_gguf_file(self) -> None:
        path = convert.write(self.folder, self.scratch() / "m.gguf", convert.tokenizer_metadata(self.folder), "Q8_0")
        self.check_chat("--model", path)


class Tiny(Case):
    """Models of one or two layers, which data/README.md lists."""

    expected = reference("tiny")
    tokens = expected["tokens"].tolist()

    def exact_logits(self, folder, *options):
        return runner.logits(folder, [self.tokens], "--dtype", "f32", *options)

    def test_prefill_and_decode_in_each_type(self):
        for name, model in runner.TINY_MODELS.items():
            expected = reference(name)
            for forced in (0, 69):
                with self.subTest(model=name, forced=forced):
                    options = [[expected["tokens"]], "--force", forced, "--dtype"]
                    self.assert_exact(runner.logits(model, *options, "f32"), expected["logits"])
                    for dtype in ("bf16", "f16"):
                        self.assert_within_noise(runner.logits(model, *options, dtype), expected)

    def test_gguf_has_its_own_names_row_order_and_rope_scaling(self) -> None:
        path = self.gguf_variant({})
        for model in (path, path.parent):
            self.assert_exact(runner.logits(model, [self.tokens]), self.expected["logits"])

    def test_a_split_gguf_is_one_model(self) -> None:
        folder = runner.ROOT / "tests/data/writers/gguf-split"
        values = runner.logits(folder, [[1, 2, 3]])
        self.assertEqual(values.shape, (3, 32))
        np.testing.assert_array_equal(runner.logits(folder / "model-00002-of-00003.gguf", [[1, 2, 3]]), values)

    def test_zero_biases_and_the_scales_of_activations_change_nothing(self) -> None:
        layer = "model.layers.1.self_attn.q_proj."
        extras = {layer + "bias": np.zeros(128, np.float16), layer + "input_scale": np.ones(1, np.float32)}
        np.testing.assert_array_equal(self.exact_logits(self.variant({}, extras)), self.exact_logits(TINY))

    def test_chunks_pages_and_company_change_nothing(self):
        prompts = [self.tokens, self.tokens[::-1][:31], self.tokens[:4], self.tokens[20:37]]
        alone = np.concatenate([runner.logits(TINY, [prompt], "--dtype", "f32") for prompt in prompts])
        for chunk, page_size, forced in [(512, 16, 0), (1, 1, 3), (67, 16, 3), (7, 5, 1), (35, 256, 0)]:
            with self.subTest(chunk=chunk, page_size=page_size, forced=forced):
                options = ["--chunk", chunk, "--page-size", page_size, "--force", forced, "--dtype", "f32"]
                self.assert_exact(runner.logits(TINY, prompts, *options), alone)

    def test_each_step_is_fed_the_last_ones_choice(self):
        prompts = [self.tokens[:9], self.tokens[9:40], self.tokens[40:41]]
        generated = runner.generate(TINY, prompts, "--dtype", "f32", "--steps", 25, "--chunk", 16)
        for prompt, new in zip(prompts, generated, strict=True):
            best = runner.logits(TINY, [prompt + new[:-1]], "--dtype", "f32").argmax(-1)
            self.assertEqual(best[len(prompt) - 1 :].tolist(), new)
            self.assertEqual(len(new), 25)

    def test_a_stop_token_ends_only_its_own_sequence(self):
        prompts = [self.tokens[:9], self.tokens[9:40]]
        first, second = runner.generate(TINY, prompts, "--steps", 12)
        stop = next(token for token in first[:-1] if token not in second)
        stopped = runner.generate(TINY, prompts, "--steps", 12, "--stop", stop)
        self.assertEqual(stopped, [first[: first.index(stop) + 1], second])
        self.assertEqual(runner.attempt(TINY, prompts[:1], "--stop", first[0]).stdout, f"{first[0]}\n")

    def test_quantizing_as_it_loads_equals_what_bitsandbytes_saved(self):
        self.assert_exact(self.exact_logits(TINY, "--quantize", "nf4"), reference("tiny_nf4")["logits"])

    def test_a_step_of_one_row_multiplies_four_times_a_layer(self):
        log = runner.attempt(TINY, [[1]], "--steps", 1, log=True).stderr
        products = log.count("mxp_matmul") - log.count('mxp_matmul: solver "cpu_rows"')
        # The two that have a norm log their solver once more, before their passes.
        self.assertEqual(products, (4 + 2) * runner.read_config(TINY)["num_hidden_layers"] + 1)

    def test_quantized_activations_stay_near(self):
        model = runner.TINY_MODELS["tiny_q4_k_m"]
        prompts = [reference("tiny_q4_k_m")["tokens"]]
        exact, rounded = (runner.logits(model, prompts, "--dtype", "f32", *more) for more in ([], ["--quantize-x"]))
        self.assertLess(np.linalg.norm(rounded - exact), 0.05 * np.linalg.norm(exact))

    def test_every_format_follows_the_dense_model_as_its_bits_allow(self):
        def error(*options):
            return runner.errors(self.exact_logits(*options), self.expected["logits"])[0]

        nf4 = error(TINY_NF4)
        for name, most in {"int8": nf4 / 2, "fp8": nf4 / 2, "fp4": 2 * nf4, "mxfp4": 2 * nf4, "nvfp4": 2 * nf4}.items():
            with self.subTest(name):
                self.assertTrue(nf4 / 100 < error(TINY, "--quantize", name) < most)

    def test_the_rope_settings_of_transformers_4(self):
        scaling = runner.read_config(TINY)["rope_parameters"]
        old = {"rope_parameters": None, "rope_theta": scaling.pop("rope_theta")}
        self.assert_exact(self.exact_logits(self.variant(old | {"rope_scaling": scaling})), self.expected["logits"])
        unscaled = self.exact_logits(self.variant(old))
        self.assertGreater(runner.errors(unscaled, self.expected["logits"])[0], 0.1)

    def test_tied_embeddings_are_the_head(self):
        embeddings = cut.read_tensors(TINY)["model.embed_tokens.weight"]
        tied = self.variant({"tie_word_embeddings": True}, {"lm_head.weight": None})
        copied = self.variant({}, {"lm_head.weight": embeddings})
        np.testing.assert_array_equal(self.exact_logits(tied), self.exact_logits(copied))
        under_the_heads_name = {"lm_head.weight": embeddings, "model.embed_tokens.weight": None}
        tied = self.variant({"tie_word_embeddings": True}, under_the_heads_name)
        np.testing.assert_array_equal(self.exact_logits(tied), self.exact_logits(copied))

    def test_a_configuration_may_leave_out_the_last_layers(self):
        later = {name: None for name in cut.read_tensors(TINY) if ".layers.1." in name}
        one = {"num_hidden_layers": 1}
        np.testing.assert_array_equal(self.exact_logits(self.variant(one)), self.exact_logits(self.variant(one, later)))

    def test_random_weights_need_only_the_configuration(self):
        folder = self.scratch()
        (folder / "config.json").write_text((TINY / "config.json").read_text())
        for options in ([], ["--quantize", "nf4"]):
            values = runner.logits(folder, [self.tokens], "--random-weights", *options)
            self.assertTrue(np.isfinite(values).all())
            self.assertGreater(len(set(values.argmax(-1))), 10)


class Refusals(Case):
    def assert_refused(self, words, folder, *options, prompts=((1, 2, 3),)):
        result = runner.attempt(folder, prompts, *options)
        self.assertEqual((result.returncode, result.stdout), (1, ""), result.stderr)
        self.assertIn(words, result.stderr)

    def test_a_setting_is_refused_by_name(self):
        llama3 = runner.read_config(TINY)["rope_parameters"]
        for name, value in [
            ("model_type", "gemma2"),
            ("architectures", ["LlamaForSequenceClassification"]),
            ("hidden_act", "xielu"),
            ("attention_bias", 1),
            ("sliding_window", 32),
            ("attn_logit_softcapping", 50.0),
            ("partial_rotary_factor", 0.5),
            ("rope_interleaved", True),
            ("auto_map.AutoModel", {"AutoModel": "own.Model"}),
            ("a_norm_not_yet_invented", 0),
            ("dtype", "float64"),
            ("hidden_size", None),
            ("hidden_size", "64"),
            ("vocab_size", -1),
            ("intermediate_size", 2**63),
            ("num_key_value_heads", 3),
            ("head_dim", 31),
            ("rms_norm_eps", -1),
            ("rope_scaling", "llama3"),
            ("rope_scaling.type", {"type": "dynamic", "factor": 2.0}),
            ("rope_parameters.rope_type", {"rope_type": "longrope"}),
            ("rope_parameters.factor", llama3 | {"factor": None}),
            ("rope_parameters.high_freq_factor", llama3 | {"high_freq_factor": 1.0}),
            ("rope_parameters.attention_factor", llama3 | {"attention_factor": 2.0}),
            ("quantization_config", "gptq"),
        ]:
            with self.subTest(name=name, value=value):
                self.assert_refused(f"config.json: {name} is ", self.variant({name.split(".")[0]: value}))

    def test_a_scheme_that_the_library_lacks_is_refused_by_name(self) -> None:
        self.assert_refused("'quant_method' is 'aqlm'", self.variant({"quantization_config": {"quant_method": "aqlm"}}))

    def test_a_gguf_setting_or_weight_is_refused_by_name(self) -> None:
        for name, value in [
            ("general.architecture", "phi3"),
            ("llama.block_count", None),
            ("llama.attention.head_count", [4, 4]),
            ("llama.attention.head_count_kv", 3),
            ("llama.attention.value_length", 16),
            ("llama.attention.sliding_window", 32),
            ("llama.rope.dimension_count", 16),
            ("llama.rope.scaling.type", "longrope"),
            ("llama.expert_count", 8),
            ("blk.1.attn_q.bias", np.ones(128, np.float32)),
            ("rope_freqs.weight", np.ones(15, np.float32)),
        ]:
            with self.subTest(name):
                self.assert_refused(f"{name} ", self.gguf_variant({name: value}))
        self.assert_refused("absent.gguf: No such file", self.scratch() / "absent.gguf")

    def test_a_setting_that_changes_nothing_is_accepted(self):
        harmless = {
            "sliding_window": None,
            "partial_rotary_factor": 1.0,
            "_name_or_path": "x",
            "attention_dropout": 0.1,
            "max_length": 4096,
            "unsloth_fixed": True,
            "task_specific_params": {"text-generation": {"do_sample": True}},
        }
        self.assertEqual(runner.attempt(self.variant(harmless), [[1, 2]]).stderr, "")
        unknown = runner.attempt(self.variant({"trained_by": "x"}), [[1, 2]])
        self.assertEqual((unknown.returncode, unknown.stdout), (0, runner.attempt(TINY, [[1, 2]]).stdout))
        self.assertIn("trained_by is unknown", unknown.stderr)
        self.assertEqual(runner.generate(self.variant(harmless), [[1, 2]]), runner.generate(TINY, [[1, 2]]))

    def test_a_weight_is_refused_by_name(self):
        bias, down = "model.layers.1.self_attn.q_proj.bias", "model.layers.1.mlp.down_proj.weight"
        self.assert_refused(bias, self.variant({}, {bias: np.ones(128, np.float32)}))
        self.assert_refused("layers.0.self_attn.q_proj.bias", self.variant({"attention_bias": True}))
        self.assert_refused(down, self.variant({}, {down: None}))
        self.assert_refused(down, self.variant({}, {down: np.ones((128, 64), np.float32)}))
        self.assert_refused("lm_head.weight", self.variant({}, {"lm_head.weight": None}))
        table = "model.embed_tokens.weight"
        self.assert_refused(table, self.variant({}, {table: None}))
        self.assert_refused(table, self.variant({"tie_word_embeddings": True}, {table: None, "lm_head.weight": None}))
        self.assert_refused("q_proj is quantized already", TINY_NF4, "--quantize", "fp4")

    def test_a_folder_with_no_model(self):
        folder = self.scratch()
        self.assert_refused("config.json cannot be read", folder)
        (folder / "config.json").write_text('{\n"hidden_size": 64,\n}')
        self.assert_refused("line 3, column 1", folder)
        (folder / "config.json").write_text("[]")
        self.assert_refused("config.json is not a JSON object", folder)

    def test_what_would_overflow_the_stack(self):
        folder, many = self.scratch(), 200_000
        for nested in ("[" * many + "]" * many, '{"a":' * many + "1" + "}" * many):
            (folder / "config.json").write_text('{"_notes": ' + nested + "}")
            self.assert_refused("config.json nests more than 64", folder)
        self.assert_refused("config.json has a key of more than", self.variant({"_" * many: 1}))
        self.assert_refused("has a name of more than", self.variant({}, {"x" * many: np.ones(1, np.float32)}))

    def test_one_weight_that_is_not_finite(self):
        down = "model.layers.1.mlp.down_proj.weight"
        formats = [["--quantize", name] for name in ("nf4", "fp4", "int8", "fp8", "mxfp4", "nvfp4")]
        cases = [(name, []) for name in (down, "model.norm.weight", "lm_head.weight")]
        for name, options in cases + [(down, options) for options in formats]:
            for value in (np.nan, np.inf):
                with self.subTest(name=name, options=options, value=value):
                    damaged = cut.read_tensors(TINY)[name].copy()
                    damaged.flat[5] = value
                    self.assert_refused("the logits are not finite", self.variant({}, {name: damaged}), *options)

    def test_logits_that_stop_being_finite_end_the_run(self):
        first = runner.generate(TINY, [[1, 2, 3]], "--steps", 1)[0][0]
        table = cut.read_tensors(TINY)["model.embed_tokens.weight"].copy()
        table[first] = np.nan
        result = runner.attempt(self.variant({}, {"model.embed_tokens.weight": table}), [[1, 2, 3]])
        self.assertEqual((result.returncode, result.stdout), (1, f"{first}\n"))
        self.assertIn("the logits are not finite", result.stderr)

    def test_a_stream_that_fails(self):
        reader, no_reader = os.pipe()
        os.close(reader)
        self.addCleanup(os.close, no_reader)
        for script, words in [
            ('"$@" > /dev/full', "standard output cannot be written: No space left"),
            ('"$@" --help > /dev/full', "standard output cannot be written: No space left"),
            ('"$@" --logits logits >&-', "standard output cannot be written"),
            ('"$@"', "standard output cannot be written: Broken pipe"),
            ('ulimit -f 0; "$@" > tokens', "standard output cannot be written: File too large"),
            ('"$@" --logits /dev/full', "/dev/full cannot be written: No space left"),
            ('"$@" < .', "standard input cannot be read"),
            ('"$@" --report > tokens 2> /dev/full', ""),
        ]:
            with self.subTest(script):
                command = ["sh", "-c", script, "sh", os.path.abspath(runner.ENGINE), TINY, "--device", "cpu"]
                streams = {"input": "1 2 3", "stdout": no_reader, "stderr": subprocess.PIPE, "text": True}
                result = subprocess.run(command, cwd=self.scratch(), timeout=600, **streams)
                self.assertEqual(result.returncode, 1, result.stderr)
                self.assertIn(words, result.stderr)

    def test_bad_prompts_and_options(self):
        for prompts, words in [
            ([[100]], "id is 100"),
            ([[-1]], "id is -1"),
            ([["1x"]], "id is 1x"),
            ([[]], "no token"),
        ]:
            self.assert_refused(words, TINY, prompts=prompts)
        self.assert_refused("max_position_embeddings is 256", TINY, "--steps", 255)
        for option, value in [
            ("--steps", 0),
            ("--force", 3),
            ("--dtype", "f64"),
            ("--quantize", "q4"),
            ("--device", "x"),
            ("--temperature", -1),
            ("--temperature", "nan"),
            ("--top-p", 1.5),
            ("--min-p", "0.1x"),
            ("--top-k", 0.5),
            ("--repetition-penalty", 0),
            ("--seed", -1),
        ]:
            self.assert_refused(f"{option} is {value}", TINY, option, value)
        self.assert_refused("--chunk needs a value", TINY, "--chunk")
        self.assert_refused("--beams is not an option", TINY, "--beams")
        self.assert_refused("cannot be written", TINY, "--logits", self.scratch())


class Devices(Case):
    def test_the_gpu_agrees_with_the_cpu(self):
        self.require_gpu()
        quantized = [model for model in runner.TINY_MODELS.values() if model != TINY]
        self.assertEqual(gpu.main([*quantized, cut.cut(runner.smollm2(), self.scratch())]), 0)

    def test_the_default_is_the_gpu_if_there_is_one(self):
        has_gpu = runner.attempt(TINY, [[1]], device="gpu").returncode == 0
        result = runner.attempt(TINY, [[1]], "--report", device="auto")
        self.assertRegex(result.stderr, r"prefill \S+ tokens/s, decode \S+ tokens/s")
        self.assertEqual(result.stderr.startswith("CPU"), not has_gpu)
