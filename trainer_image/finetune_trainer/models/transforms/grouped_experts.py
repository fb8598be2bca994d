"""One grouped product for all of a layer's experts. transformers does that unasked, so this only proves it."""

from finetune_trainer.models.parts import fused_experts_of
from finetune_trainer.models.transforms import Change, Target
from finetune_trainer.private_api import experts_kernel_of, set_experts_kernel


class GroupedExperts(Change):
    def why_not(self, target: Target) -> str | None:
        if not fused_experts_of(target.model):
            return "The model has no experts."
        if experts_kernel_of(target.model.config.get_text_config()) in (None, "eager"):
            return "transformers has no grouped product for these experts."
        return None

    def needs_proof(self, target: Target) -> bool:
        return not target.device.traits.needs_fixed_shapes

    def apply(self, target: Target) -> None:
        """The model was loaded with it."""

    def leave_out(self, target: Target) -> None:
        set_experts_kernel(target.model.config, "eager")


CHANGE = GroupedExperts()
