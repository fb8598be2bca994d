"""References to credentials."""

from finetune_api.base import SpecPart
from finetune_api.spec.fields import ObjectKey, ObjectName


class TokenSecret(SpecPart):
    name: ObjectName
    """A Secret in the job's namespace."""
    key: ObjectKey = "token"
    """The Secret's key that holds the token."""


class KeyFileSecret(SpecPart):
    name: ObjectName
    """A Secret in the job's namespace."""
    key: ObjectKey = "key.json"
    """The Secret's key that holds the file."""


class VariablesSecret(SpecPart):
    name: ObjectName
    """A Secret in the job's namespace. Each of its keys becomes an environment variable."""


class Secrets(SpecPart):
    """The Secrets that a job's pods get. The operator passes on their names, and never reads them."""

    hugging_face: TokenSecret | None = None
    """A Secret with a Hugging Face token, for gated and private models and data sets, and for output.hub."""
    s3: VariablesSecret | None = None
    """A Secret for s3:// URIs, with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_ENDPOINT_URL and the like. Unless
    set, the pod's own cloud identity is used."""
    gcs: KeyFileSecret | None = None
    """A Secret for gs:// URIs, with a service account's key file. Unless set, the pod's own cloud identity is used."""
    azure: VariablesSecret | None = None
    """A Secret for az:// URIs, with AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT_NAME and a key or a SAS
    token."""
    mlflow: VariablesSecret | None = None
    """A Secret for reporting.mlflow, with MLFLOW_TRACKING_TOKEN, or DATABRICKS_HOST and DATABRICKS_TOKEN, and the
    like."""
    wandb: TokenSecret | None = None
    """A Secret with a Weights & Biases API key, for reporting.wandb."""
    ytsaurus: TokenSecret | None = None
    """A Secret with a YTsaurus token, for yt:// URIs."""
