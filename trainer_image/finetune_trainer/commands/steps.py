"""The steps of a job for `finetune run`, `plan` and `data`. The agent supervises each, as it would in a pod."""

from pathlib import Path

from finetune_api.protocol.replies import Preview, Send
from finetune_api.protocol.requests import JobRequest, PreviewRows
from finetune_api.status.reports import Outcome
from finetune_trainer.agent.roles import ROLES, Pod
from finetune_trainer.agent.running import run_role
from finetune_trainer.runtime.channel import log_to_stdout


def run_step(request: JobRequest, config: Path, state: Path, send: Send) -> None:
    def work(pod: Pod) -> Outcome:
        if not isinstance(request, PreviewRows):
            return ROLES[request.step](pod) if request.step in ROLES else pod.run_prepare(request.step)
        file = state / "preview.json"
        outcome = pod.run_prepare("preview", str(request.rows), str(file))
        if outcome.kind == "Prepared":
            send(Preview.model_validate_json(file.read_bytes()))
        return outcome

    log_to_stdout()
    run_role(work, config, state, port=0, report=lambda outcome: send(Outcome.model_validate(outcome)))
