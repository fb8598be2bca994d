"""finetune suspend and finetune resume"""

from functools import partial
from typing import Annotated

import typer

from finetune_cli.cluster.options import ClusterOptions, NameArgument


def suspend(
    name: NameArgument,
    wait: Annotated[bool, typer.Option("--wait", help="Return only once its devices are free.")] = False,
    *,
    cluster: ClusterOptions,
) -> None:
    """Make a job save a checkpoint and give its devices back."""
    from finetune_cli.cluster.session import with_job
    from finetune_cli.cluster.suspending import suspend_job

    print(with_job(cluster, name, partial(suspend_job, wait=wait)))


def resume(name: NameArgument, *, cluster: ClusterOptions) -> None:
    """Let a suspended job go on from its checkpoint."""
    from finetune_cli.cluster.session import with_job
    from finetune_cli.cluster.suspending import resume_job

    print(with_job(cluster, name, resume_job))
