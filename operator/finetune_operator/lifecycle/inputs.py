"""What a workload needs before it can be asked for. Each function raises JobError for what is wrong or missing."""

from pydantic import ValidationError

from finetune_api.catalog.traits import ROLES, Role
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_api.spec.extra_args import check_extra_args
from finetune_api.spec.hub_addresses import check_hub_addresses
from finetune_api.spec.job import WHOLE_MODELS
from finetune_api.spec.metrics import check_evaluation
from finetune_api.spec.uris import ResultKind, parse_uri
from finetune_api.status.job import Phase
from finetune_api.status.plan import Hardware, Plan
from finetune_api.status.warnings import WarningReason, warning
from finetune_operator.cron import next_time
from finetune_operator.job import Job
from finetune_operator.lifecycle.draft import Draft
from finetune_operator.lifecycle.observation import Claim, Surroundings
from finetune_operator.planning.choice import Task
from finetune_operator.planning.constraints import check_row_split
from finetune_operator.planning.deepspeed_input import DeepSpeedOverrides, overrides_for, read_overrides
from finetune_operator.planning.nodes import hardware_of
from finetune_operator.planning.plan import DoesNotFitError, assumed_facts
from finetune_operator.planning.retries import next_plan
from finetune_operator.pod_templates import check_pod_templates, claims_of


def check_spec(spec: JobSpec) -> None:
    """Checks what the CRD's schema cannot see, because it lies in a free-form field."""
    check_extra_args(spec)
    check_evaluation(spec)
    check_hub_addresses(spec)
    check_pod_templates(spec)
    if spec.schedule:
        next_time(spec, 0)
    read_overrides(spec, None, spec.training.global_batch_size)
    if spec.compute.sequence_parallel:  # as far as the model plays no part
        check_row_split(Task(spec, assumed_facts(spec)))


def result_of(other: Job | None) -> str | None:
    """The URI of a job's result. None until it has succeeded with its current spec, or if scheduled, with any."""
    if other and other.status.published and other.own_spec and other.own_spec.schedule:
        return other.status.published.uri
    if other and other.status.phase == Phase.SUCCEEDED and other.status.observed_generation == other.generation:
        return other.status.result.uri if other.status.result else None
    return None


def awaited_jobs(job: Job) -> list[str]:
    """The jobs that this one's job:// URIs name, and whose results it does not have yet."""
    if isinstance(job.parsed_spec, str) or result_of(job):
        return []
    kept = job.status.ledger.results if job.status.ledger else {}
    return [name for name in job.spec.containers("job") if f"job://{name}" not in kept]


def _waiting_chain(start: str, home: str, jobs: dict[str, Job]) -> list[str] | None:
    """The jobs through which `start` waits for `home`, if it does."""
    chains, reached = [[start]], {start}
    for chain in chains:
        for name in awaited_jobs(jobs[chain[-1]]) if chain[-1] in jobs else []:
            if name == home:
                return chain
            if name not in reached:
                reached.add(name)
                chains.append([*chain, name])
    return None


def resolve_jobs(draft: Draft) -> None:
    """Looks each job:// URI up once per run, so the other job may then be deleted or trained again."""
    for name, field in draft.spec.containers("job").items():
        other = draft.seen.surroundings.jobs.get(name)
        if name == draft.job.name:
            raise JobError(Reason.INVALID_SPEC, f"{field}: job://{name} is this job itself. Name another.")
        if f"job://{name}" in draft.ledger.results:
            continue
        uri = result_of(other)
        named_by = (name_of for name_of, each in draft.spec.uris().items() if each == parse_uri(f"job://{name}"))
        needs_it_whole = next((each for each in named_by if each in WHOLE_MODELS), None)
        if uri and ResultKind.of(uri) == ResultKind.ADAPTER and needs_it_whole:
            message = f"{needs_it_whole} needs a whole model, but the FineTuneJob {name} made an adapter."
            raise JobError(Reason.WAITING_FOR_JOB, f"{message} Set output.merge on that job.")
        if uri:
            draft.ledger.results[f"job://{name}"] = uri
        elif chain := _waiting_chain(name, draft.job.name, draft.seen.surroundings.jobs):
            cycle = " -> ".join([draft.job.name, *chain, draft.job.name])
            raise JobError(
                Reason.WAITING_FOR_JOB,
                f"{field}: these jobs wait for each other in a cycle: {cycle}. Give one an input that is no job://.",
            )
        else:
            state = "does not exist. Create it" if other is None else "has not succeeded yet"
            state = "has failed. Mend it" if other and other.status.phase == Phase.FAILED else state
            raise JobError(Reason.WAITING_FOR_JOB, f"{field} is the result of the FineTuneJob {name}, which {state}.")


def needs_sharing(claim: Claim, field: str, spec: JobSpec) -> bool:
    """Whether several nodes must mount a claim that only one can."""
    is_shared = claim.shared or (claim.shared_for_reading and field not in ("cache.uri", "output.uri"))
    return spec.compute.nodes > 1 and not is_shared


def check_surroundings(spec: JobSpec, around: Surroundings, role: Role) -> None:
    for name, field in claims_of(spec, role).items():
        if name not in around.claims:
            raise JobError(
                Reason.CLAIM_MISSING, f"{field} names the claim {name}, which is not in this namespace. Create it."
            )
    for name, field in claims_of(spec, "train").items():
        if not ROLES[role].follows_training and needs_sharing(around.claims[name], field, spec):
            raise JobError(
                Reason.CLAIM_NOT_SHARED,
                f"{field} names the claim {name}, which only one node can mount, but compute.nodes is "
                f"{spec.compute.nodes}. Use a ReadWriteMany claim, a bucket, or one node.",
            )
    for name, field in (spec.containers("configmap") if ROLES[role].reads_sources else {}).items():
        if name not in around.config_maps:
            raise JobError(
                Reason.CONFIG_MAP_MISSING,
                f"{field} names the ConfigMap {name}, which is not in this namespace. Create it.",
            )


def overrides_of(draft: Draft) -> DeepSpeedOverrides:
    spec, facts, text = draft.spec, draft.status.facts, None
    if reference := spec.deepspeed.config_map_ref:
        text = draft.seen.surroundings.config_maps.get(reference.name, {}).get(reference.key)
        if text is None:
            raise JobError(
                Reason.CONFIG_MAP_MISSING,
                f"deepspeed.configMapRef: this namespace has no ConfigMap {reference.name} with the key "
                f"{reference.key}. Create it.",
            )
    return overrides_for(spec, text, facts) if facts else read_overrides(spec, text, spec.training.global_batch_size)


def plan_on(draft: Draft, nodes: int, hardware: Hardware | None = None) -> Plan:
    """The plan of an attempt of that size. It changes nothing in the draft."""
    status, ledger = draft.status, draft.ledger
    assert status.facts
    saved_by = status.plan if status.checkpoints else None
    state = ledger.model_copy(update={"hardware": hardware}) if hardware else ledger
    return next_plan(state, draft.spec.with_compute(nodes=nodes), status.facts, overrides_of(draft), saved_by)


def plan_of(draft: Draft, nodes: int) -> Plan:
    """The next attempt's plan. It keeps in the ledger the hardware that it was made for."""
    ledger, facts = draft.ledger, draft.status.facts
    assert facts
    hardware = ledger.hardware or hardware_of(draft.spec, draft.seen.surroundings.nodes)
    try:
        plan = plan_on(draft, nodes, hardware)
    except DoesNotFitError as error:  # today's nodes are not all that can exist, so what they say refuses nothing
        hardware = Hardware() if hardware.source == "nodes" else hardware.model_copy(update={"node_bytes": None})
        plan = plan_on(draft, nodes, hardware)
        message = f"{error.message} Larger nodes may yet come, so the job is tried."
        draft.add_warnings([warning(WarningReason.MAY_NOT_FIT, message)])
    except ValidationError as error:  # an estimate of more bytes than a status can count
        raise JobError(
            Reason.DOES_NOT_FIT,
            f"No machine holds {facts.parameters:,} parameters at {facts.longest_row:,} tokens a row. Check the "
            "model's config.json, and dataset.maxLength.",
        ) from error
    ledger.hardware = hardware
    return plan
