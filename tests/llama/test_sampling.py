"""The engine's draws against what NumPy makes of its own logits."""

import numpy as np
import runner
from case import Case

PROMPT = [5, 9, 2, 5]
SAMPLED = ["--temperature", 1.5, "--top-k", 20, "--top-p", 0.95, "--repetition-penalty", 1.2, "--dtype", "f32"]


def distribution(logits: np.ndarray, temperature: float, top_k: int, top_p: float, min_p: float) -> np.ndarray:
    odds = np.exp((logits.astype(np.float64) - logits.max()) / temperature)
    if top_k:
        odds[odds < np.sort(odds)[-top_k]] = 0
    likelier = np.array([odds[odds > own].sum() for own in odds]) / odds.sum()
    odds[(likelier >= top_p) | (odds < min_p)] = 0
    return odds / odds.sum()


class Sampling(Case):
    device = "cpu"

    def setUp(self) -> None:
        # Its logits are capped.
        self.model = runner.models() / "gemma3_text"

    def generate(self, prompts: list[list[int]], *options: object) -> list[list[int]]:
        return runner.generate(self.model, prompts, *options, device=self.device)

    def test_draws_follow_the_distribution(self) -> None:
        draws, logits = 1500, runner.logits(self.model, [[7]], "--dtype", "f32")[0]
        for settings in [(1, 0, 1, 0), (0.6, 7, 1, 0), (2, 30, 0.6, 0), (1, 0, 1, 0.3)]:
            with self.subTest(settings):
                named = zip(("--temperature", "--top-k", "--top-p", "--min-p"), settings, strict=True)
                tokens = self.generate([[7]] * draws, "--steps", 1, "--dtype", "f32", *sum(named, ()))
                expected = distribution(logits, *settings) * draws
                counts = np.bincount(np.ravel(tokens), minlength=len(logits))
                self.assertFalse(counts[expected == 0].any())
                self.assertTrue(np.all(np.abs(counts - expected) <= 4 * np.sqrt(expected) + 1), (counts, expected))

    def test_penalties_count_the_prompt_and_the_output(self) -> None:
        for repetition, frequency, presence in [(3, 0, 0), (1, 0.4, 0), (1, 0, 0.7), (1.3, 0.2, -0.1)]:
            with self.subTest(repetition=repetition, frequency=frequency, presence=presence):
                options = ["--repetition-penalty", repetition, "--frequency-penalty", frequency]
                options += ["--presence-penalty", presence, "--steps", 30, "--force", 2, "--dtype", "f32"]
                [new], [logits] = runner.generate_with_logits(self.model, [PROMPT], *options, device=self.device)
                for step, row in enumerate(logits[len(PROMPT) - 1 :]):
                    counts = np.bincount(np.array(new[:step], int), minlength=len(row))
                    seen = np.isin(np.arange(len(row)), PROMPT + new[:step])
                    penalized = np.where(seen, np.where(row > 0, row / repetition, row * repetition), row)
                    self.assertEqual(new[step], np.argmax(penalized - frequency * counts - presence * (counts > 0)))
                self.assertNotEqual([new], self.generate([PROMPT], "--steps", 30, "--dtype", "f32"))

    def test_a_sequence_follows_its_seed_alone(self) -> None:
        options = [*SAMPLED, "--steps", 20]
        first, second = self.generate([PROMPT, PROMPT], *options, "--seed", 41)
        self.assertNotEqual(first, second)
        self.assertGreater(len(set(first)), 5)
        self.assertEqual(self.generate([PROMPT], *options, "--seed", 42, "--force", 3), [second])

    def test_writing_the_logits_changes_no_token(self) -> None:
        """Without `--logits`, a GPU is a step ahead of the host."""
        prompts, options = [PROMPT, [1]], [*SAMPLED, "--steps", 40]
        observed = runner.generate_with_logits(self.model, prompts, *options, device=self.device)[0]
        self.assertEqual(self.generate(prompts, *options), observed)


class SamplingOnTheGpu(Sampling):
    device = "gpu"

    def setUp(self) -> None:
        self.require_gpu()
        super().setUp()
