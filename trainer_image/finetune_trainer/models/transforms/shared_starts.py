"""The transform that computes a start once, however many of a micro batch's rows have it."""

from finetune_trainer.models.joined_rows import has_dropout
from finetune_trainer.models.transforms import ModelTransform, Target


class SharedStarts(ModelTransform):
    """Its rows attend to the start and to themselves. The gradients are the same sums in another order."""

    brings_kernels = False

    def why_not(self, target: Target) -> str | None:
        plan, lora = target.plan, target.device.spec.lora
        if plan.shared_tokens is not None:
            return None
        if has_dropout(target.model) or (lora and lora.dropout):
            return "Dropout gives each row's start values of its own."
        if not plan.padding_free:
            return "The rows are padded."
        if plan.layout.sequence_parallel > 1:
            return "Each row is split over devices."
        return "A micro batch's rows have too little in common, or a loss balances the experts over all their tokens."

    def apply(self, target: Target) -> None:
        """Whoever makes a batch for this model then joins its rows with their starts shared."""
        target.model.shares_starts = True
