"""The labels, annotations and names on a job's children."""

from finetune_api import GROUP

JOB = f"{GROUP}/job"
ATTEMPT = f"{GROUP}/attempt"  # 0 for a pod that does not train
ROLE = f"{GROUP}/role"
WORKLOAD = f"{GROUP}/workload"
SWEEP = f"{GROUP}/sweep"  # on the jobs that `finetune sweep` makes
CONTAINER = "trainer"

# A follower's label, which names a job, and the annotations that the operator gives its pods.
FOLLOWS = f"{GROUP}/follows"
RUN = f"{GROUP}/run"
MODEL_URI = f"{GROUP}/model-uri"
MODEL_PATH = f"{GROUP}/model-path"
EXPORT_PATH = f"{GROUP}/export-path"

# Annotations. A pod of an earlier spec must still say what it holds, and how many it trains with.
DEVICES = f"{GROUP}/devices"
GROUP_SIZE = f"{GROUP}/group-size"
NUDGED_AT = f"{GROUP}/nudged-at"

# Kueue's
QUEUE = "kueue.x-k8s.io/queue-name"
QUEUED_OBJECT = "kueue.x-k8s.io/job-uid"  # on a Workload
POD_GROUP = "kueue.x-k8s.io/pod-group-name"  # its Workload's name
QUEUE_GATE = "kueue.x-k8s.io/admission"


def number_in(text: str | None, default: int) -> int:
    """Of a label or an annotation, which anyone may have edited."""
    return int(text) if text and text.isdecimal() and len(text) < 6 else default
