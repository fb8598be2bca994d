"""What the admin sets through the chart."""

import os
import re
from pathlib import Path

from pydantic import field_validator

from finetune_api import VERSION
from finetune_api.base import Document, Json
from finetune_api.catalog.cuda_builds import CUDA_BUILDS, CudaVersion
from finetune_api.catalog.traits import DEVICES, HOST, ROLES, DeviceName, Role
from finetune_api.spec import JobSpec
from finetune_operator.job_defaults import check_defaults


class NetworkPolicy(Document):
    enabled: bool = True
    agent_from: list[Json] = []  # NetworkPolicyPeers; none means anyone


class Settings(Document):
    """The chart's values that reach the operator, as settings.json."""

    image_registry: str = "localhost"
    trainer_images: dict[DeviceName, str] = {}
    cuda_version: CudaVersion = 13
    hub_endpoint: str | None = None
    fs_group: int | None = 65532
    job_defaults: Json = {}
    ca_bundle: str = ""
    propagate_labels: list[str] = []
    watch_namespaces: list[str] = []
    network_policy: NetworkPolicy = NetworkPolicy()

    @field_validator("job_defaults")
    @classmethod
    def _only_how_a_job_runs(cls, defaults: Json) -> Json:
        check_defaults(defaults)
        return defaults

    @field_validator("ca_bundle")
    @classmethod
    def _only_certificates(cls, text: str) -> str:
        """It is copied into every job's namespace."""
        if text and (set(re.findall("-----BEGIN (.*?)-----", text)) != {"CERTIFICATE"}):
            raise ValueError("it must hold certificates as PEM text, and no key; try helm's --set-file")
        return text

    @field_validator("propagate_labels")
    @classmethod
    def _distinct_in_prometheus(cls, keys: list[str]) -> list[str]:
        by_name: dict[str, str] = {}
        for key in keys:
            if (other := by_name.setdefault(metric_label(key), key)) != key:
                raise ValueError(f"{other} and {key} would both be {metric_label(key)} in Prometheus; keep one")
        return list(by_name.values())

    def image_for(self, spec: JobSpec, role: Role) -> str:
        """The image of a new pod of that job."""
        return spec.image or self.trainer_image(spec.compute.accelerator if ROLES[role].on_devices else HOST)

    def trainer_image(self, accelerator: DeviceName) -> str:
        build = CUDA_BUILDS[self.cuda_version] if DEVICES[accelerator].runs_cuda else DEVICES[accelerator]
        ours = f"{self.image_registry}/finetune-trainer:{VERSION}-{build.image_variant}"
        return self.trainer_images.get(accelerator) or ours


def metric_label(key: str) -> str:
    return "label_" + re.sub("[^A-Za-z0-9]", "_", key)


def read_settings() -> Settings:
    """The chart mounts a file, since a CA bundle can outgrow a variable."""
    path = os.environ.get("FINETUNE_SETTINGS_FILE")
    return Settings.model_validate_json(Path(path).read_bytes() if path else os.environ.get("FINETUNE_SETTINGS", "{}"))
