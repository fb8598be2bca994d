"""One grouped product for all of a layer's experts, which transformers chooses as it loads the model."""

from finetune_trainer.models.structure import fused_experts_of
from finetune_trainer.models.transforms import ModelTransform, Target
from finetune_trainer.patches.transformers import experts_kernel_of, set_experts_kernel


class GroupedExperts(ModelTransform):
    is_on_by_default = True

    def why_not(self, target: Target) -> str | None:
        if not fused_experts_of(target.model):
            return "The model has no experts."
        if _loaded_kernel(target) in (None, "eager"):
            return "transformers has no grouped product for these experts."
        return None

    def is_checked_on(self, target: Target) -> bool:
        return not target.device.traits.needs_fixed_shapes

    def apply(self, target: Target) -> None:
        set_experts_kernel(target.model.config, str(_loaded_kernel(target)))

    def disable(self, target: Target) -> None:
        target.model.loaded_experts_kernel = _loaded_kernel(target)
        set_experts_kernel(target.model.config, "eager")


def _loaded_kernel(target: Target) -> str | None:
    return getattr(target.model, "loaded_experts_kernel", experts_kernel_of(target.model.config.get_text_config()))
