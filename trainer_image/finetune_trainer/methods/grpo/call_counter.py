"""Counts the model's calls of grpo.tools, and warns if many fail, since otherwise only the model is told."""

from finetune_api.base import Json
from finetune_api.reasons import gist
from finetune_api.status.warnings import WarningReason, warning
from finetune_trainer.devices.group import Group
from finetune_trainer.generation.tools import has_failed
from finetune_trainer.methods.grpo.rollouts import Rollout
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.runtime.redaction import blanked

_FEWEST_FAILED, _SHARE_OF_FAILED = 4, 0.25  # of an attempt's calls, for a warning


class CallCounter:
    def __init__(self, group: Group, channel: AgentChannel) -> None:
        self._group, self._channel = group, channel
        self._made = self._failed = 0
        self._has_warned = False

    def count(self, rollouts: list[Rollout]) -> dict[str, float]:
        """Returns the step's metrics. Every rank calls it, with its own completions."""
        replies = [each for rollout in rollouts for each in rollout.messages if each["role"] == "tool"]
        errors = list(filter(has_failed, replies))
        made, failed, completions = map(sum, self._group.gather_numbers(len(replies), len(errors), len(rollouts)))
        self._made, self._failed = self._made + int(made), self._failed + int(failed)
        if failed and not self._has_warned and self._failed >= max(_FEWEST_FAILED, _SHARE_OF_FAILED * self._made):
            self._warn(next(first for of_a_rank in self._group.gather(errors[:1]) for first in of_a_rank))
        return {"toolCalls": made / completions, "failedToolCalls": failed / max(1, made)}

    def _warn(self, error: Json) -> None:
        self._has_warned = True
        message = (
            f"{self._failed:,} of the first {self._made:,} calls of grpo.tools failed. One of "
            f"{gist(blanked(error['name']), 60)} gave {gist(blanked(error['content']), 300)}. Mend the tool, or if the "
            "model calls it wrongly, teach it with SFT first."
        )
        if self._group.leads:
            self._channel.warn(warning(WarningReason.TOOL_CALLS_FAILED, message))
