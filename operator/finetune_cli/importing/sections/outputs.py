"""spec.output, spec.checkpoints and spec.reporting."""

import re

from finetune_api.spec import uris
from finetune_cli.importing.draft import Draft, Kind
from finetune_cli.importing.leftovers import SECRET
from finetune_cli.importing.locations import path_uri
from finetune_cli.importing.settings import Settings, quoted


def put_output(draft: Draft, settings: Settings, default: str) -> None:
    """Unless the user has chosen the place. Call it once the evaluation set is known."""
    folder = settings.text("output_dir")
    if not draft.get("output.uri"):
        draft.put("output.uri", path_uri(draft, "output_dir", folder or default), "output_dir")
    elif folder:
        draft.note(Kind.LEFT_OUT, "output_dir", "--output-uri takes its place")

    _put_interval(draft, settings, "save_steps", "checkpoints.everySteps")
    _put_interval(draft, settings, "logging_steps", "reporting.everySteps")
    draft.put("checkpoints.keep", settings.integer("save_total_limit") or None)
    if draft.get("dataset.eval"):
        _put_interval(draft, settings, "eval_steps", "reporting.evalEverySteps")
    if settings.flag("load_best_model_at_end"):
        _put_best(draft, settings)


def put_hub(draft: Draft, repo: str | None, *, private: bool | None) -> None:
    if not re.fullmatch(uris.HUB_REPO, f"hf://{repo}"):
        draft.note(Kind.CHECK, "hub_model_id", "nothing is pushed until output.hub.repo names org/name")
        return
    draft.put("output.hub", {"repo": repo, "private": private is not False})
    text = "the push needs a token, in secrets.huggingFace"
    draft.note(Kind.CHECK, "hub_model_id", text + ("; a new repository is private here" if private is None else ""))


def put_wandb(draft: Draft, setting: str, project: str, entity: str | None) -> None:
    draft.put("reporting.wandb.project", project)
    draft.put("reporting.wandb.entity", entity)
    draft.note(Kind.CHECK, setting, "Weights & Biases needs a key, in secrets.wandb")


def put_mlflow(draft: Draft, setting: str, uri: str | None, experiment: str | None) -> None:
    if not uri or not uri.startswith(("http://", "https://", "databricks")):
        draft.note(Kind.CHECK, setting, "nothing goes to MLflow until reporting.mlflow.uri names a server")
        return
    bare = re.sub(r"(?<=//).*@|\?.*", "", uri)
    if bare != uri:
        draft.note(Kind.CHECK, setting, SECRET)
    draft.put("reporting.mlflow.uri", bare, setting)
    draft.put("reporting.mlflow.experiment", experiment)


def convert_trainer_outputs(draft: Draft, settings: Settings, environment: Settings, wandb_project: str) -> None:
    """As transformers' Trainer names them."""
    put_output(draft, settings, default="trainer_output")
    if settings.flag("push_to_hub"):
        put_hub(draft, settings.text("hub_model_id"), private=settings.flag("hub_private_repo"))
    for name in ("hub_model_id", "hub_private_repo"):
        if not draft.get("output.hub") and settings.take(name) is not None:
            draft.note(Kind.LEFT_OUT, name, "nothing is pushed to the Hub")

    for tracker in [] if settings.take("report_to") is False else settings.texts("report_to", separator=","):
        if tracker == "tensorboard":
            draft.put("reporting.tensorboard", {})
        elif tracker == "wandb":
            project = environment.text("WANDB_PROJECT") or wandb_project
            put_wandb(draft, "report_to", project, environment.text("WANDB_ENTITY"))
        elif tracker == "mlflow":
            uri, experiment = environment.text("MLFLOW_TRACKING_URI"), environment.text("MLFLOW_EXPERIMENT_NAME")
            put_mlflow(draft, "MLFLOW_TRACKING_URI", uri, experiment)
        elif tracker != "none":
            draft.note(Kind.LEFT_OUT, "report_to", f"{quoted(tracker)} is none of mlflow, tensorboard and wandb")


def _put_interval(draft: Draft, settings: Settings, name: str, field: str) -> None:
    steps = settings.number(name, minimum=-1)
    if steps is not None and steps >= 1:
        draft.put(field, int(steps))
    elif steps is not None:
        draft.note(Kind.LEFT_OUT, name, f"{field} takes a number of steps, not a share of them")


def _put_best(draft: Draft, settings: Settings) -> None:
    if not draft.get("dataset.eval"):
        draft.note(Kind.MISSING, "load_best_model_at_end", "nothing is evaluated, so the last weights are delivered")
        return
    draft.put("checkpoints.useBest", True)
    if settings.text("metric_for_best_model") not in (None, "loss", "eval_loss"):
        draft.note(Kind.MISSING, "metric_for_best_model", "the best checkpoint here has the lowest eval loss")
