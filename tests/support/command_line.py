"""The `finetune` command, as a process."""

import subprocess
import sys


def command(*arguments, code=0, **options):
    line = [sys.executable, "-m", "finetune_cli.app", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, **{"cwd": "/"} | options)
    assert done.returncode == code, done.stderr
    return done
