"""The contract between whoever starts the trainer and the trainer: a folder of files, and a few names."""

from pydantic import field_validator

from finetune_api import VERSION
from finetune_api.base import Count, Document, Json
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_api.status.plan import Plan

JOB_FILE = "job.json"
DEEPSPEED_FILE = "deepspeed.json"
STALL_FILE = "stall-seconds"  # apart from job.json, because it is edited while the pods run
STARTED_FILE = "all-started"  # added once every pod of the attempt runs
CA_FILE = "ca.crt"

CONFIG_DIR = "/etc/finetune"
CLAIMS_DIR = "/mnt/finetune/claims"
CONFIG_MAPS_DIR = "/mnt/finetune/configmaps"
GCS_KEY_DIR = "/var/run/secrets/finetune/gcs"
SCRATCH_DIR = "/scratch"
STATE_DIR = "/var/run/finetune"

AGENT_PORT = 8790
RENDEZVOUS_PORT = 29500
EVALUATION_PORT = 29501  # a pod that is ahead must not meet the ranks that its peer still trains with
NODE_RANK_VARIABLE = "FINETUNE_NODE_RANK"
# The agent blanks out the value of every variable with this prefix, wherever it passes text on.
SECRET_PREFIX = "FINETUNE_SECRET_"
JUDGE_KEY_VARIABLE = f"{SECRET_PREFIX}JUDGE"
TEACHER_KEY_VARIABLE = f"{SECRET_PREFIX}TEACHER"
REGISTRY_CONFIG_VARIABLE = f"{SECRET_PREFIX}REGISTRY"  # the content of Docker's config.json
SERVED_KEY_VARIABLE = f"{SECRET_PREFIX}MODEL"  # for a model that `finetune evaluate` or `predict` asks

# The pods are made from these, so the trainer has no use for them, and they may hold literal credentials.
_POD_FIELDS = ("env", "envFrom", "podTemplate", "cpuPodTemplate", "secrets", "image")


class Holder(Document):
    """Who may write to a run folder."""

    owner: str
    attempt: Count

    def __str__(self) -> str:
        return f"{self.owner}-{self.attempt}"


class Workspace(Document):
    """Where a process finds what URIs name, and keeps what it downloads. It is all that opening a store needs."""

    scratch_dir: str = SCRATCH_DIR
    claims_dir: str = CLAIMS_DIR
    config_maps_dir: str = CONFIG_MAPS_DIR
    results: dict[str, str] = {}  # what each job:// URI stands for

    @property
    def cache_uri(self) -> str | None:
        return None

    @property
    def is_training(self) -> bool:
        return False


class JobFile(Workspace):
    """job.json: all that a trainer is told of its job. Only a trainer of the writer's release may read it."""

    format_version: int = 2  # the trainers of 0.1.0 know no `release`, and refuse any but 1
    release: str | None = None  # the operator's. Before `spec`, so that it is checked first
    namespace: str = "default"
    name: str
    is_local: bool = False  # it is run by `finetune run`, and not on a cluster
    run_name: str
    holder: Holder
    spec: JobSpec
    plan: Plan | None = None
    peers: list[str] = []  # every pod's host name by rank, if there are several
    follows_an_edit: bool = False  # the job had another run before this one
    takes_newest_run: bool = False  # a check of the inputs may name a run of earlier ones, if none has these
    needed_runs: list[str] | None = None  # that followers or other jobs use. While that is unknown, no run is deleted
    row_limit: Count | None = None  # the tokens of the longest row that the devices hold, if some rows have more

    @field_validator("release")
    @classmethod
    def _is_this_release(cls, release: str | None) -> str | None:
        if release not in (None, VERSION):
            raise JobError(
                Reason.TRAINER_MISMATCH, f"The trainer is of release {VERSION}, and the operator of {release}."
            )
        return release

    @property
    def cache_uri(self) -> str | None:
        return self.spec.cache.uri if self.spec.cache else None

    @property
    def is_training(self) -> bool:
        return self.plan is not None

    def to_json(self) -> Json:
        return super().to_json() | {"spec": spec_for_the_trainer(self.spec)}


def spec_for_the_trainer(spec: JobSpec) -> Json:
    return {key: value for key, value in spec.as_written().items() if key not in _POD_FIELDS}
