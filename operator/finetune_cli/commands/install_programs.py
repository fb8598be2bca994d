"""`finetune install-programs`: fetches what output.exports and output.image need on this machine."""

import subprocess
import sys

from finetune_cli.display.output import InputError, print_note
from finetune_cli.trainer import require_the_trainer


def install_programs() -> None:
    """Install llama.cpp and ORAS for `finetune run`, and print their folder. It takes about 1 GB."""
    require_the_trainer()
    print_note("Installing llama.cpp and ORAS from conda-forge, unless they are there.")
    command = [sys.executable, "-P", "-m", "finetune_trainer.export.programs"]
    if (done := subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False)).returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise InputError(f"They could not be installed: {cause}. Check that this machine reaches conda-forge.")
    print_note("Jobs find them there. To run llama-server yourself, add that folder to PATH.")
