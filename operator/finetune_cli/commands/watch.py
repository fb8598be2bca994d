"""finetune watch"""

import sys
from functools import partial

import typer

from finetune_api.status.job import Phase
from finetune_cli.cluster.options import ClusterOptions, NameArgument
from finetune_cli.display.output import Format, FormatOption, print_json


def watch(name: NameArgument, *, cluster: ClusterOptions, output: FormatOption = Format.TEXT) -> None:
    """Follow a job on a cluster until it ends. Exits 0 if it succeeded, and 1 if not."""
    from finetune_cli.cluster.session import with_job
    from finetune_cli.cluster.watching import watch_job

    screen = sys.stderr if output == Format.JSON else sys.stdout
    status = with_job(cluster, name, partial(watch_job, screen=screen))
    if output == Format.JSON:
        print_json({key: value for key, value in status.to_json().items() if key != "ledger"})
    if status.phase != Phase.SUCCEEDED:
        raise typer.Exit(1)
