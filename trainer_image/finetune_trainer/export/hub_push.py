"""Pushes a model to the Hub, and checks beforehand that it may, as far as the Hub tells without a write."""

import logging
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, ModelInfo, errors, get_token

from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError, Reason
from finetune_api.spec.output import HubRepository
from finetune_trainer.stores.hub import falling_back_from_xet, hub_errors

logger = logging.getLogger(__name__)

# An earlier push's files, which a loader might take in place of these.
_STALE = """*.safetensors *.safetensors.index.json adapter_config.json config.json Modelfile chat_template.*
additional_chat_templates/* tokenizer.* special_tokens_map.json added_tokens.json vocab.json merges.txt"""
_CURE = "Set secrets.huggingFace to a Secret with a token that may write there."


def push_to_hub(job: JobFile, folder: Path) -> str:
    """Pushes the folder to output.hub, and returns the commit."""
    hub, api = job.spec.output.hub, HfApi()
    assert hub
    with hub_errors("output.hub.repo", hub.repo, "main", Reason.ACCESS_DENIED):
        api.create_repo(hub.repo, private=hub.private, exist_ok=True)
        _check_privacy(hub, api.model_info(hub.repo, timeout=60))  # it may have been made public since prepare
        commit = falling_back_from_xet(
            lambda: api.upload_folder(
                repo_id=hub.repo,
                folder_path=folder,
                commit_message=f"Add the run {job.run_name}",
                ignore_patterns=[".*"],
                delete_patterns=_STALE.split(),
            )
        )
    logger.info(f"Pushed to {hub.repo}, at {commit.oid}")
    return str(commit.oid)


def check_push_access(hub: HubRepository) -> None:
    """Raises unless the token may write to the repository, or create it, and it is as private as the job says."""
    if not get_token():
        raise JobError(Reason.ACCESS_DENIED, f"output.hub.repo: pushing to {hub.repo} needs a token. {_CURE}")
    with hub_errors("output.hub.repo", hub.repo, "main", Reason.ACCESS_DENIED):
        api = HfApi()
        identity = api.whoami()
        token = identity.get("auth", {}).get("accessToken", {})
        if token.get("role") == "read":
            raise JobError(Reason.ACCESS_DENIED, f"output.hub.repo: the token may only read {hub.repo}. {_CURE}")
        try:
            repository = api.model_info(hub.repo, timeout=60)
        except errors.RepositoryNotFoundError:
            if not _may_create(identity, token, hub.repo):
                raise JobError(
                    Reason.ACCESS_DENIED,
                    f"output.hub.repo: the token does not see {hub.repo}, and may not create it. Check the name before "
                    f"the slash. {_CURE}",
                ) from None
            return
        _check_privacy(hub, repository)
        if not _may_write(api, hub.repo):
            raise JobError(Reason.ACCESS_DENIED, f"output.hub.repo: the token may only read {hub.repo}. {_CURE}")


def _check_privacy(hub: HubRepository, repository: ModelInfo) -> None:
    """The Hub ignores `private` for a repository that exists. One that it does not call private counts as public."""
    if hub.private and not repository.private:
        raise JobError(
            Reason.OUTPUT_CONFLICT,
            f"output.hub.repo: {hub.repo} is public, and output.hub.private is true, as it is unless set, so nothing "
            "is pushed. Make the repository private, name another, or set output.hub.private to false.",
        )


def _may_write(api: HfApi, repository: str) -> bool:
    try:
        api.auth_check(repository, write=True)
    except errors.HfHubHTTPError as error:
        if error.response.status_code not in (401, 403, 404):
            raise
        return error.response.status_code == 404  # a mirror that lacks this route, so the push will tell
    return True


def _may_create(identity: dict[str, Any], token: dict[str, Any], repository: str) -> bool:
    """True where the Hub's account of the token does not tell."""
    owner = repository.partition("/")[0].lower()
    if token.get("role") == "fineGrained" and "fineGrained" in token:
        return any(
            scope["entity"].get("name", owner).lower() in (owner, repository.lower())
            for scope in token["fineGrained"].get("scoped", [])
            if any(right.startswith("repo.") and right.endswith(".write") for right in scope["permissions"])
        )
    if token.get("role") == "write" and "orgs" in identity:
        organizations = (each["name"] for each in identity["orgs"] if each.get("roleInOrg") != "read")
        return owner in map(str.lower, (identity["name"], *organizations))
    return True
