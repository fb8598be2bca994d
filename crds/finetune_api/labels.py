"""The labels, annotations and names on a job's children."""

from finetune_api import GROUP

JOB = f"{GROUP}/job"
ATTEMPT = f"{GROUP}/attempt"  # 0 for prepare and publish
ROLE = f"{GROUP}/role"
WORKLOAD = f"{GROUP}/workload"
CONTAINER = "trainer"

# Annotations. A pod of an earlier spec must still say what it holds, and how many it trains with.
DEVICES = f"{GROUP}/devices"
GROUP_SIZE = f"{GROUP}/group-size"
NUDGED_AT = f"{GROUP}/nudged-at"
