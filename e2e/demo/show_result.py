"""Prints how the FineTuneJob on standard input ended. Exits 1 unless it succeeded."""

import json
import sys

from finetune_api.status import JobStatus, Phase
from finetune_cli.result_text import describe_result

status = JobStatus.model_validate(json.load(sys.stdin)["status"])
print(f"\nPhase: {status.phase}")
print(describe_result(status.result) if status.result else f"{status.reason}: {status.message}")
sys.exit(status.phase != Phase.SUCCEEDED)
