"""Private names of TRL, each behind a public one of ours."""

from typing import Any

from finetune_trainer.patches.transformers import Mixin


def use_triton_head(wanted: bool) -> None:
    """Switches the Triton kernels of TRL's fused head for the process. Without them it computes in plain torch."""
    from trl.kernels import chunked_logprob

    chunked_logprob._TRITON_AVAILABLE = wanted


class DpoHooks(Mixin):
    """Keeps TRL's DPOTrainer from tokenizing rows and scoring the reference, since the run has both already."""

    def _prepare_dataset(self, dataset: Any, *_: Any) -> Any:
        return dataset

    def _precompute_ref_logps(self, dataset: Any, *_: Any) -> Any:
        return dataset


class GrpoHooks(Mixin):
    """Public names for the private methods of TRL's GRPOTrainer, which gets our tokens and our generator."""

    tokens_before_sampling = 0

    def sample_and_score(self, rows: list[Any]) -> Any:
        """One completion for each row. Returns every rank's rewards, with a column for each function."""
        inputs = self._remember_rows(rows)
        prompts = [row["prompt"] for row in inputs]
        _, completion_ids, _, completions, *_ = self._generate(prompts)
        scores = self._calculate_rewards(inputs, prompts, completions, completion_ids)
        for unused in (self._metrics["eval"], self._pending_metrics, self._pending_extra_logs):
            unused.clear()
        return scores

    def sample_completions(self, prompts: list[list[int]]) -> list[list[int]]:
        """Takes the place of TRL's generating."""
        raise NotImplementedError

    def completion_for_rewards(self, row: Any, completion: Any, ids: list[int]) -> Any:
        """What the rewards get. `completion` is TRL's reading of `ids`: a text, or a list of one message."""
        return completion

    def after_scoring(self, scores: Any) -> None:
        """Gets every rank's rewards, with a column for each function and NaN for None. It may change them in place."""

    def take_trl_metrics(self) -> Any:
        """Lists of the values since the last call, by TRL's names."""
        theirs = self._metrics.pop("train")
        self._metrics["train"] = type(theirs)(list)
        return theirs

    def _remember_rows(self, rows: list[Any]) -> list[Any]:
        self._sampled_rows = rows
        return [{"prompt": row["prompt"], "columns": row["columns"]} for row in rows]

    def _tokenize_prompts(self, prompts: list[Any]) -> tuple[list[list[int]], None, dict[str, Any]]:
        return [row["input_ids"] for row in self._sampled_rows], None, {}

    def _calculate_rewards(self, inputs: list[Any], prompts: list[Any], completions: list[Any], ids: list[Any]) -> Any:
        completions = list(map(self.completion_for_rewards, self._sampled_rows, completions, ids))
        scores = super()._calculate_rewards(inputs, prompts, completions, ids)
        self.after_scoring(scores)
        return scores

    def _generate_single_turn(self, prompt_ids: list[list[int]], *_: Any, **__: Any) -> Any:
        return self.sample_completions(prompt_ids), None, None

    def _generate_and_score_completions(self, inputs: list[Any]) -> Any:
        self.tokens_before_sampling = self.state.num_input_tokens_seen
        return super()._generate_and_score_completions(self._remember_rows(inputs))
