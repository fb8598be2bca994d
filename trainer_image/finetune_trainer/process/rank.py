"""The frame around one rank."""

import importlib
import os
import signal
import sys
from typing import NoReturn

from finetune_api.status.reports import Outcome
from finetune_trainer.patches.lazy_imports import choose_libraries, hide, importing
from finetune_trainer.process.child import run_as_child
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.runtime.channel import AgentChannel


def run_rank(module: str) -> NoReturn:
    """That module's run_attempt does the work. It is imported only once the rank's output goes to its log."""

    def work(channel: AgentChannel) -> Outcome:
        signal.signal(signal.SIGTERM, lambda *_: channel.ask_to_stop())
        # The package that fetches code from the Hub. transformers has uses of it that USE_HUB_KERNELS does not stop.
        hide("kernels")
        job = channel.job()
        loads_another_run = module.startswith("finetune_trainer.evaluation") and job.spec.output.alias
        with importing():
            may_be_quantized = loads_another_run or RunFolder(job).prepared_record().facts.stored_as
            choose_libraries(job.spec, stored_quantized=bool(may_be_quantized))
            program = importlib.import_module(module)
        outcome: Outcome = program.run_attempt(channel)
        return outcome

    rank = int(os.environ["RANK"])
    run_as_child(f"rank-{rank}", work, rank=rank, before_leaving=_leave_together)


def _leave_together() -> None:
    """A rank that left first would break its peers' last exchange."""
    sys.modules["torch"].distributed.barrier()
