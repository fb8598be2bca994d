"""The memory that the publish pod needs beyond that of any CPU pod."""

from finetune_api.spec import JobSpec
from finetune_api.spec.exports import GGUF, QUANTIZATIONS, SERVER_CONTEXT_TOKENS
from finetune_api.status.facts import Facts


def publishing_bytes(spec: JobSpec, facts: Facts | None) -> int:
    """Merging has ended before an export is served."""
    if facts is None:
        return 0
    merging = (facts.merge_bytes or 0) if spec.merged_for or facts.needs_merging else 0
    return max(merging, _serving_bytes(spec, facts))


def _serving_bytes(spec: JobSpec, facts: Facts) -> int:
    """The largest file that may be tried, and a 16-bit cache of keys and values, as if no head shared them."""
    if not (asked := [each.quantization for each in spec.output.exports if each.format == GGUF]):
        return 0
    per_weight = max(QUANTIZATIONS.get(each, max(QUANTIZATIONS.values())) for each in asked)
    cache = 2 * 2 * facts.layers * facts.hidden_size * max(SERVER_CONTEXT_TOKENS, facts.longest_row)
    return int(per_weight * facts.parameters) + cache
