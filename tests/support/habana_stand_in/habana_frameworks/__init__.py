"""Stands in for Habana's bridge: the names and parameters of gaudi-pytorch-bridge 1.19.0, computed on the CPU.

Each call is noted as a JSON line in the file that HABANA_STAND_IN_CALLS names.
"""

import json
import os
from pathlib import Path


def note(call, **details):
    with Path(os.environ["HABANA_STAND_IN_CALLS"]).open("a") as calls:
        calls.write(json.dumps({"call": call, **details}) + "\n")
