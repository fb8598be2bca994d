"""The trainer container's environment."""

import copy

from finetune_api.base import Json
from finetune_api.protocol import job_file
from finetune_operator.backends import backend_of
from finetune_operator.manifests.blueprint import Blueprint


def environment(blueprint: Blueprint) -> list[Json]:
    # The root is read-only and the user id may have no name, yet libraries want a home for their caches, and a name.
    ours: list[Json] = [{"name": "HOME", "value": job_file.SCRATCH_DIR}, {"name": "USER", "value": "finetune"}]
    ours += copy.deepcopy(backend_of(blueprint.workload).environment)
    if blueprint.settings.hub_endpoint:
        ours.append({"name": "HF_ENDPOINT", "value": blueprint.settings.hub_endpoint})
    secrets = blueprint.spec.secrets
    teacher, on_devices = blueprint.spec.dataset.teacher, blueprint.workload.traits.on_devices
    judge = next(iter(blueprint.spec.judges(on_devices=on_devices).values()), None)
    references = {
        "HF_TOKEN": secrets.hugging_face,
        "WANDB_API_KEY": secrets.wandb,
        "YT_TOKEN": secrets.ytsaurus,
        f"{job_file.SECRET_PREFIX}GCS": secrets.gcs,  # read from its file; here only to be blanked out
        job_file.JUDGE_KEY_VARIABLE: judge.secret if judge else None,
        job_file.TEACHER_KEY_VARIABLE: teacher.secret if teacher and not on_devices else None,
    }
    for name, secret in references.items():
        if secret:
            ours.append({"name": name, "valueFrom": {"secretKeyRef": {"name": secret.name, "key": secret.key}}})
    if (image := blueprint.spec.output.image) and image.secret and not on_devices:
        config = {"secretKeyRef": {"name": image.secret.name, "key": ".dockerconfigjson"}}
        ours.append({"name": job_file.REGISTRY_CONFIG_VARIABLE, "valueFrom": config})
    if secrets.gcs:
        ours.append({"name": "GOOGLE_APPLICATION_CREDENTIALS", "value": f"{job_file.GCS_KEY_DIR}/key.json"})
    theirs = [variable.as_written() for variable in blueprint.spec.env]
    return list({variable["name"]: variable for variable in ours + theirs}.values())


def environment_sources(blueprint: Blueprint) -> list[Json]:
    secrets = blueprint.spec.secrets
    ours = [{"secretRef": {"name": each.name}} for each in (secrets.s3, secrets.azure, secrets.mlflow) if each]
    return ours + blueprint.spec.env_from


def mark_secrets(container: Json) -> None:
    """Repeats each variable that comes from a Secret under a prefix, so that the agent knows what to blank out."""
    variables = container.setdefault("env", [])
    from_secrets = [each["valueFrom"] for each in variables if "secretKeyRef" in (each.get("valueFrom") or {})]
    variables += [
        {"name": f"{job_file.SECRET_PREFIX}{index}", "valueFrom": {**source}}
        for index, source in enumerate(from_secrets)
    ]
    if sources := container.get("envFrom"):
        sources += [
            source | {"prefix": f"{job_file.SECRET_PREFIX}{index}_"}
            for index, source in enumerate(sources)
            if "secretRef" in source
        ]
