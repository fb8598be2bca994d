"""finetune doctor"""

from dataclasses import asdict, replace
from functools import partial
from typing import Annotated

import typer

from finetune_api.harmless_text import one_line
from finetune_cli.cluster.options import ClusterOptions
from finetune_cli.display.output import Format, FormatOption, counted, print_json
from finetune_cli.doctor.findings import Finding, Level
from finetune_cli.manifest.files import read_manifest_file


def doctor(
    file: Annotated[
        str | None, typer.Argument(help="A manifest to check for; - is standard input. Unless set, a job on one GPU.")
    ] = None,
    output: FormatOption = Format.TEXT,
    *,
    cluster: ClusterOptions,
) -> None:
    """Tell whether this cluster and namespace can run a job, and what to change if not. It creates nothing."""
    from finetune_cli.cluster.session import with_cluster
    from finetune_cli.doctor.checks import run_checks

    jobs = read_manifest_file(file).valid_jobs() if file else []
    namespace = cluster.namespace or next((job.namespace for job in jobs if job.namespace != "default"), None)
    findings = with_cluster(replace(cluster, namespace=namespace), partial(run_checks, jobs=jobs))
    can_run = all(each.level != Level.PROBLEM for each in findings)
    if output == Format.JSON:
        print_json({"ok": can_run, "findings": [asdict(each) for each in findings]})
    else:
        _print_findings(findings)
    raise typer.Exit(0 if can_run else 1)


def _print_findings(findings: list[Finding]) -> None:
    for each in findings:
        print(f"{each.level:<8} {each.check:<12} {one_line(each.message)}")
        if each.cure:
            print(f"{'':<21} -> {one_line(each.cure)}")
    problems, warnings, unknown = (
        sum(each.level == level for each in findings) for level in (Level.PROBLEM, Level.WARNING, Level.UNKNOWN)
    )
    summary = f"{counted(problems, 'problem')} would stop the job" if problems else "Nothing was found to stop the job"
    notes = [counted(warnings, "warning")] * bool(warnings) + [f"{counted(unknown, 'check')} not made"] * bool(unknown)
    print(f"\n{summary}{'; ' * bool(notes)}{', '.join(notes)}.")
