"""Answers each line of its input, which is a conversation so far, with a run's model."""

import json
import sys

from finetune_api.protocol.replies import AnswerPiece, ChatReady, Send
from finetune_api.protocol.requests import Chat
from finetune_api.spec import JobSpec
from finetune_trainer.commands.local_model import find_the_base, load_here
from finetune_trainer.evaluation.models import RunModel
from finetune_trainer.generation.chat import reply
from finetune_trainer.run.folder import StoredRun
from finetune_trainer.run.records import RunRecord


def converse(folder: StoredRun, record: RunRecord, request: Chat, send: Send) -> None:
    find_the_base(folder, record)
    spec = JobSpec.model_validate(request.spec) if request.spec else None
    model = RunModel.fetch(folder, record, spec, base=request.base)
    generator, prompter = load_here(model), model.prompter()
    send(ChatReady())
    for line in sys.stdin:
        reply(generator, prompter, json.loads(line), request.max_new_tokens, lambda text: send(AnswerPiece(text=text)))
        send(ChatReady())
