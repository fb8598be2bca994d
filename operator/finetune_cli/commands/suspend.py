"""finetune suspend and finetune resume"""

from functools import partial
from typing import Annotated

import typer

from finetune_cli.cluster.options import ContextOption, KubeconfigOption, NameArgument, NamespaceOption, Target


def suspend(
    name: NameArgument,
    wait: Annotated[bool, typer.Option("--wait", help="Return only once its devices are free.")] = False,
    namespace: NamespaceOption = None,
    context: ContextOption = None,
    kubeconfig: KubeconfigOption = None,
) -> None:
    """Make a job save a checkpoint and give its devices back."""
    from finetune_cli.cluster.session import on_cluster  # the Kubernetes client takes a second to load
    from finetune_cli.cluster.suspending import suspend_job

    print(on_cluster(Target(name, namespace, context, kubeconfig), partial(suspend_job, wait=wait)))


def resume(
    name: NameArgument,
    namespace: NamespaceOption = None,
    context: ContextOption = None,
    kubeconfig: KubeconfigOption = None,
) -> None:
    """Let a suspended job go on from its checkpoint."""
    from finetune_cli.cluster.session import on_cluster
    from finetune_cli.cluster.suspending import resume_job

    print(on_cluster(Target(name, namespace, context, kubeconfig), resume_job))
