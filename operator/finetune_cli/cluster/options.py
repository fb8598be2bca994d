"""kubectl's options, for the commands that need a cluster."""

import re
from dataclasses import dataclass
from typing import Annotated

import typer

from finetune_api import GROUP, KIND, PLURAL
from finetune_cli.manifest.validation import NAMESPACE_NAME, OBJECT_NAME

_KINDS = ("ftj", KIND.lower(), PLURAL)


def names_a_job(text: str) -> bool:
    """Whether the text names a job with its kind, as in ftj/tickets."""
    return text.partition("/")[0].lower().removesuffix(f".{GROUP}") in _KINDS and "/" in text


def _job_name(text: str) -> str:
    kind, _, name = text.rpartition("/")  # as kubectl get -o name prints it
    if kind.lower().removesuffix(f".{GROUP}") not in ("", *_KINDS) or not re.fullmatch(OBJECT_NAME, name):
        raise typer.BadParameter(f"{text!r} is no job's name. kubectl get ftj lists them.")
    return name


def _namespace_name(text: str | None) -> str | None:
    if text and not re.fullmatch(NAMESPACE_NAME, text):
        raise typer.BadParameter(f"{text!r} is no namespace's name. kubectl get namespaces lists them.")
    return text


NameArgument = Annotated[str, typer.Argument(callback=_job_name, help="The FineTuneJob.")]
NamespaceOption = Annotated[
    str | None, typer.Option("--namespace", "-n", callback=_namespace_name, help="Unless set, the context's.")
]
ContextOption = Annotated[str | None, typer.Option(help="The kubeconfig's context. Unless set, the current one.")]
KubeconfigOption = Annotated[str | None, typer.Option(help="Unless set, $KUBECONFIG or ~/.kube/config.")]

OperatorNamespaceOption = Annotated[
    str,
    typer.Option(
        envvar="FINETUNE_OPERATOR_NAMESPACE",
        callback=_namespace_name,
        help="Where the chart's jobDefaults and caBundle are looked up.",
    ),
]


@dataclass(frozen=True)
class ClusterOptions:
    """Which cluster and namespace a command talks to, as kubectl is told."""

    namespace: NamespaceOption = None
    context: ContextOption = None
    kubeconfig: KubeconfigOption = None


@dataclass(frozen=True)
class HelperPodOptions:
    """How to make the short-lived pod through which a command reaches a job's output."""

    image: Annotated[str | None, typer.Option(help="The trainer image that reads the run folder.")] = None
    operator_namespace: OperatorNamespaceOption = "finetune"
