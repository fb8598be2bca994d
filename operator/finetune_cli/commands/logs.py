"""finetune logs"""

from functools import partial
from typing import Annotated

import typer

from finetune_api.protocol.requests import ReadLogs
from finetune_cli.cluster.options import ClusterOptions, HelperPodOptions, NameArgument
from finetune_cli.display.output import Format, FormatOption

_MOST = 2**31


def logs(
    name: NameArgument,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on, across attempts, until the job ends.")] = False,
    attempt: Annotated[int | None, typer.Option(min=1, max=_MOST, help="Only this attempt's.")] = None,
    rank: Annotated[int | None, typer.Option(min=0, max=_MOST, help="Only this rank's.")] = None,
    tail: Annotated[int | None, typer.Option(min=0, max=_MOST, help="Only the last lines of each pod or file.")] = None,
    *,
    helper_pod: HelperPodOptions,
    cluster: ClusterOptions,
    output: FormatOption = Format.TEXT,
) -> None:
    """Print a job's logs: from its pods, or once they are gone from its run folder, through a short-lived pod."""
    from finetune_cli.cluster.job_logs import show_logs
    from finetune_cli.cluster.session import with_job
    from finetune_cli.display.log_output import log_output

    request = ReadLogs(attempt=attempt, rank=rank, tail=tail)
    with log_output(output) as show:
        work = partial(show_logs, request=request, follow=follow, helper_pod=helper_pod, show=show)
        with_job(cluster, name, work)
