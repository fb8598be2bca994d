"""The operator and its trainer images are of one release. An upgrade leaves running pods alone."""

from finetune_api import VERSION
from finetune_api.catalog.traits import Role
from finetune_api.identity import digest
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_operator.lifecycle.decision import Draft
from finetune_operator.lifecycle.failures.consequences import evaluate_again


def trainer_hash(spec: JobSpec) -> str:
    """Changes when the job's next pod may have another trainer than its last."""
    return digest([VERSION, spec.image])


def prepare_again_for_a_new_trainer(draft: Draft) -> None:
    """Prepare opens the stored run first, so an image of another release is found out before it claims a device."""
    status, ledger = draft.status, draft.ledger
    if ledger.workload or ledger.verdict or draft.spec.suspend or ledger.prepared_for == trainer_hash(draft.spec):
        return
    if not ledger.trained:
        status.facts = status.plan = None
    elif draft.spec.evaluation:
        evaluate_again(
            draft, Reason.SPEC_CHANGED, "The trainer image has changed, so prepare checks the answers first."
        )


def usable_image(draft: Draft, role: Role) -> str:
    """The image of the next workload. Raises JobError if that has proved to be of another release."""
    image = draft.settings.image_for(draft.spec, role)
    if image != draft.ledger.refused_image:
        return image
    if draft.job.own_spec and draft.job.own_spec.image:
        cure = f"Remove image, or set it to one that is built on the trainer of {VERSION}."
    else:
        value = "jobDefaults.image" if draft.spec.image else "trainerImages"
        cure = f"Remove it from the chart's {value}, or name one there that is built on the trainer of {VERSION}."
    raise JobError(
        Reason.TRAINER_MISMATCH,
        f"The trainer image {image} is of another release than the operator, which is {VERSION}. {cure} The run then "
        "goes on from its last checkpoint, if any.",
    )
