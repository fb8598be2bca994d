"""The labels and names on a job's children."""

from finetune_api import GROUP

JOB = f"{GROUP}/job"
ATTEMPT = f"{GROUP}/attempt"  # 0 for prepare
ROLE = f"{GROUP}/role"
WORKLOAD = f"{GROUP}/workload"
CONTAINER = "trainer"
