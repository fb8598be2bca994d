"""Private names of TRL, each behind a public one of ours."""

from typing import Any

from finetune_trainer.patches.transformers import Mixin


def use_triton_head(wanted: bool) -> None:
    """Switches the Triton kernels of TRL's fused head for the process. Without them it computes in plain torch."""
    from trl.kernels import chunked_logprob

    chunked_logprob._TRITON_AVAILABLE = wanted


class PreparedRowsHooks(Mixin):
    """Keeps TRL's DPO and KTO trainers from tokenizing rows and scoring the reference, which the run has done."""

    def _prepare_dataset(self, dataset: Any, *_: Any) -> Any:
        return dataset

    def _precompute_ref_logps(self, dataset: Any, *_: Any) -> Any:
        return dataset


class KtoHooks(PreparedRowsHooks):
    """Lets TRL's KTOTrainer be built for micro batches of one row, which it refuses for a loss with a KL term."""

    def __init__(self, *, args: Any, **arguments: Any) -> None:
        loss_type, args.loss_type = args.loss_type, "apo_zero_unpaired"
        super().__init__(args=args, **arguments)
        self.loss_type = args.loss_type = loss_type


class DistillationHooks(Mixin):
    """Keeps TRL's DistillationTrainer from generating as it takes a batch."""

    def _prepare_inputs(self, generation_batch: Any) -> Any:
        return self._prepare_input(generation_batch)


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

    def with_tool_turns(self, completions: list[Any]) -> tuple[list[Any], list[list[int]] | None]:
        """The completions that were sampled last, and for each token whether it is learned, unless all are."""
        return completions, None

    def completion_for_rewards(self, row: Any, completion: Any, ids: list[int]) -> Any:
        """What the rewards get. `completion` is TRL's reading of `ids`: a text, or a list of one message."""
        return completion

    def after_scoring(self, scores: Any) -> None:
        """Gets every rank's rewards, with a column for each function and NaN for None. It may change them in place."""

    def model_inputs(self, model: Any, padded: dict[str, Any], completion_columns: int) -> dict[str, Any]:
        """What the model is given for a batch of padded rows, of which TRL reads only the completions' scores."""
        return padded

    def keeps_groups_together(self) -> bool:
        """Whether a prompt's completions stay neighbours. TRL would shuffle them, and sort them by length."""
        return False

    def take_trl_metrics(self) -> Any:
        """Lists of the values since the last call, by TRL's names."""
        theirs = self._metrics.pop("train")
        self._metrics["train"] = type(theirs)(list)
        return theirs

    def _remember_rows(self, rows: list[Any]) -> list[Any]:
        self.sampled_rows = rows
        return [{"prompt": row["prompt"], "columns": row["columns"]} for row in rows]

    def _generate(self, prompts: list[Any]) -> Any:
        prompt_ids, completion_ids, _, completions, *rest = super()._generate(prompts)
        completions, learned = self.with_tool_turns(completions)
        return prompt_ids, completion_ids, learned, completions, *rest

    def _tokenize_prompts(self, prompts: list[Any]) -> tuple[list[list[int]], None, dict[str, Any]]:
        return [row["input_ids"] for row in self.sampled_rows], None, {}

    def _calculate_rewards(self, inputs: list[Any], prompts: list[Any], completions: list[Any], ids: list[Any]) -> Any:
        completions = list(map(self.completion_for_rewards, self.sampled_rows, completions, ids))
        scores = super()._calculate_rewards(inputs, prompts, completions, ids)
        self.after_scoring(scores)
        return scores

    def _prepare_inputs(self, generation_batch: Any) -> Any:
        from trl.trainer.utils import split_tensor_dict

        if not (self.model.training and self.keeps_groups_together()):
            return super()._prepare_inputs(generation_batch)
        parts = self.args.gradient_accumulation_steps
        if self._step % parts == 0:
            self._buffered_inputs = split_tensor_dict(self._generate_and_score_completions(generation_batch), parts)
        return self._buffered_inputs[self._step % parts]

    def _get_per_token_logps_and_entropies(
        self, model: Any, input_ids: Any, attention_mask: Any, logits_to_keep: int, *arguments: Any, **options: Any
    ) -> Any:
        def forward(**inputs: Any) -> Any:
            return model(**self.model_inputs(model, inputs, logits_to_keep))

        return super()._get_per_token_logps_and_entropies(
            forward, input_ids, attention_mask, logits_to_keep, *arguments, **options
        )

    def _generate_single_turn(self, prompt_ids: list[list[int]], *_: Any, **__: Any) -> Any:
        return self.sample_completions(prompt_ids), None, None

    def _generate_and_score_completions(self, inputs: list[Any]) -> Any:
        self.tokens_before_sampling = self.state.num_input_tokens_seen
        return super()._generate_and_score_completions(self._remember_rows(inputs))
