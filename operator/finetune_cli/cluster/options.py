"""kubectl's options, for the commands that need a cluster."""

import re
from dataclasses import dataclass
from typing import Annotated

import typer

from finetune_api import GROUP, KIND, PLURAL

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_KINDS = ("ftj", KIND.lower(), PLURAL)


def names_a_job(text: str) -> bool:
    """As in ftj/tickets."""
    return text.partition("/")[0].lower().removesuffix(f".{GROUP}") in _KINDS and "/" in text


def _job_name(text: str) -> str:
    kind, _, name = text.rpartition("/")  # as kubectl get -o name prints it
    if kind.lower().removesuffix(f".{GROUP}") not in ("", *_KINDS) or not re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", name):
        raise typer.BadParameter(f"{text!r} is no job's name. kubectl get ftj lists them.")
    return name


def namespace_name(text: str | None) -> str | None:
    if text and not re.fullmatch(_LABEL, text):
        raise typer.BadParameter(f"{text!r} is no namespace's name. kubectl get namespaces lists them.")
    return text


NameArgument = Annotated[str, typer.Argument(callback=_job_name, help="The FineTuneJob.")]
NamespaceOption = Annotated[
    str | None, typer.Option("--namespace", "-n", callback=namespace_name, help="Unless set, the context's.")
]
ContextOption = Annotated[str | None, typer.Option(help="The kubeconfig's context. Unless set, the current one.")]
KubeconfigOption = Annotated[str | None, typer.Option(help="Unless set, $KUBECONFIG or ~/.kube/config.")]

ImageOption = Annotated[str | None, typer.Option(help="The trainer image that reads the run folder.")]
OperatorNamespaceOption = Annotated[
    str,
    typer.Option(
        envvar="FINETUNE_OPERATOR_NAMESPACE",
        callback=namespace_name,
        help="Where the chart's jobDefaults and caBundle are looked up.",
    ),
]


@dataclass(frozen=True)
class Target:
    name: str
    namespace: str | None
    context: str | None
    kubeconfig: str | None
