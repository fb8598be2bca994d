"""spec.grpo, whose settings TRL and axolotl name alike."""

from finetune_cli.importing.draft import Draft, Kind
from finetune_cli.importing.locations import input_uri
from finetune_cli.importing.sections.training import put_extra_args
from finetune_cli.importing.settings import Settings, quoted

_NUMBERS = """
    beta delta epsilon epsilon_high generation_batch_size min_p num_iterations repetition_penalty steps_per_generation
    temperature top_entropy_quantile top_k top_p
"""


def convert_grpo(draft: Draft, settings: Settings, completion_length: int) -> None:
    functions, weights = settings.texts("reward_funcs"), settings.numbers("reward_weights")
    setting = settings.path("reward_funcs")
    if settings.text("reward_model_name_or_path"):
        draft.note(Kind.REFUSED, "reward_model_name_or_path", "a reward here is a Python function, not a model")
    elif not functions:
        draft.note(Kind.REFUSED, setting, "it is not set. Name each reward as module.function")
    elif weights and len(weights) != len(functions):
        settings.reject(("reward_weights",), f"it needs one weight for each of the {len(functions)} reward_funcs")
    rewards = []
    for function, weight in zip(functions, weights or [1] * len(functions), strict=False):
        module, _, name = function.rpartition(".")
        if module and "/" not in module:
            uri = input_uri(draft, setting, module.replace(".", "/") + ".py")
            rewards.append({"uri": uri, "function": name, "weight": weight})
        else:
            text = (
                f"{quoted(function)} is in no file of yours. Define or import it in one, and write module.function. In "
                "the manifest, a scorer such as {type: number} can then take its place"
            )
            draft.note(Kind.REFUSED, setting, text)
    draft.put("grpo.rewards", rewards, setting)
    draft.put("grpo.numGenerations", settings.count("num_generations", default=8))
    draft.put("grpo.maxCompletionLength", settings.count("max_completion_length", default=completion_length))
    if turns := settings.count(name := "max_tool_calling_iterations", default=0):
        draft.put("grpo.maxToolTurns", turns, settings.path(name))
        text = "TRL is given its tools in Python, so the job has none yet. Name each function in grpo.tools"
        draft.note(Kind.MISSING, settings.path(name), text)

    words = "importance_sampling_level loss_type multi_objective_aggregation"
    put_extra_args(draft, settings, numbers=_NUMBERS, flags="mask_truncated_completions", words=words)
    if (scale := settings.take("scale_rewards")) is not None:
        scale = {"true": "group", "false": "none"}.get(str(scale).lower(), scale)  # it used to be a flag
        draft.put("training.extraArgs.scale_rewards", scale, settings.path("scale_rewards"))
