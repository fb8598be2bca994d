"""How `finetune logs` and its short-lived pod talk: a choice of logs goes in, and JSON lines come out."""

from finetune_api.base import Count, Document

MODULE = "finetune_trainer.agent.read_logs"


class LogChoice(Document):
    attempt: Count | None = None
    rank: Count | None = None
    tail: Count | None = None


class LogLine(Document):
    source: str  # such as attempt-2/rank-0
    text: str


class LogsEnd(Document):
    """The last line. The count shows whether the kubelet has rotated any away."""

    lines: Count
    error: str | None = None
