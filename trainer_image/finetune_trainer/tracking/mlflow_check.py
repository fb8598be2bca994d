"""Asks MLflow's server, before training, whether it will take this job's run and model."""

import logging
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from finetune_api.reasons import JobError, Reason, gist
from finetune_api.spec.output import Mlflow
from finetune_trainer.tracking.mlflow_run import experiment_name, mlflow_client

logger = logging.getLogger(__name__)

_HOST_IS_REFUSED = "Invalid Host header"  # the server's words
_DEFAULT_EXPERIMENT = "0"  # every server has it


def check_mlflow(settings: Mlflow, job_name: str) -> None:
    """Raises for a refusal, which would last. A server that is down may be back by the end, and stops no job."""
    if settings.uri.startswith("databricks"):
        return
    try:
        client = mlflow_client(settings)
        client.get_experiment_by_name(experiment_name(settings, job_name))
        if settings.register_as:
            _check_that_it_logs_models(client, settings)
    except JobError:
        raise
    except Exception as error:
        if refusal := _refusal(error, settings):
            raise refusal from None
        logger.warning(f"MLflow cannot be reached yet, and is tried again during training: {gist(error)}")


def _check_that_it_logs_models(client: Any, settings: Mlflow) -> None:
    """Our client stores a model as a "logged model", which servers know from version 3."""
    try:
        client.search_logged_models([_DEFAULT_EXPERIMENT], max_results=1)
    except Exception as error:
        if getattr(error, "error_code", None) == "ENDPOINT_NOT_FOUND":
            raise JobError(
                Reason.INVALID_SPEC,
                f"reporting.mlflow.registerAs: {settings.register_as} cannot be registered at {settings.uri}, whose "
                "server is older than MLflow 3. Upgrade it, or remove registerAs.",
            ) from None
        # Any other answer shows that it has the route, though this user may have no right to that experiment.


def _refusal(error: Exception, settings: Mlflow) -> JobError | None:
    from mlflow.exceptions import MlflowException

    if not isinstance(error, MlflowException):
        return None
    subject, status = f"reporting.mlflow.uri: {settings.uri}", error.get_http_status_code()
    if _HOST_IS_REFUSED in error.message:
        return JobError(
            Reason.ACCESS_DENIED,
            f"{subject} does not answer to that host name. Add {urlsplit(settings.uri).netloc} to the server's "
            "--allowed-hosts (MLFLOW_SERVER_ALLOWED_HOSTS), or use a name or an address that it allows.",
        )
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        cure = "Set secrets.mlflow, or give its user access to the experiment."
        return JobError(Reason.ACCESS_DENIED, f"{subject} refuses access ({status}). {cure}")
    return None
