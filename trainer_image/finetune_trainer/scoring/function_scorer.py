"""A scorer that is the user's own function. It is called as a reward is, and also gets `expected`."""

import math
from collections.abc import Callable

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_chain, wait_fixed

from finetune_api.base import Json
from finetune_api.reasons import JobError, Reason
from finetune_trainer.run.answers import Answer
from finetune_trainer.run.questions import Question
from finetune_trainer.runtime import activity
from finetune_trainer.scoring.built_in import RowScores
from finetune_trainer.scoring.user_functions import UserFunction

PAUSES = (1, 4)  # seconds before each further try
_ROWS_IN_A_CALL = 64
_LARGEST = 1e100  # so that a sum of squares is still a float


class FunctionScorer:
    def __init__(self, function: UserFunction) -> None:
        self._function, self._field, self._name = function, function.field, function.__name__

    def try_on(self, questions: list[Question]) -> None:
        """Calls the function once, with the first row's expected answer or a made-up one."""
        self._take_columns(questions)
        self._function.check_parameters()
        first = questions[0]
        try:
            self._with_retries([first], [Answer(text=first.expected or "This is a test.")])
        except JobError as error:
            form = "text" if isinstance(first.prompt, str) else "a list of messages"
            message = f"{error.message} It was tried on the first row, with each completion as {form}."
            raise JobError(Reason.INVALID_SCORER, message) from error

    def score(self, questions: list[Question], answers: list[Answer], beat: Callable[[], None]) -> list[RowScores]:
        self._take_columns(questions)
        numbers: list[float | None] = []
        for start in range(0, len(questions), _ROWS_IN_A_CALL):
            some = slice(start, start + _ROWS_IN_A_CALL)
            numbers += self._with_retries(questions[some], answers[some])
            beat()
        return [{} if each is None else {self._name: each} for each in numbers]

    def _take_columns(self, questions: list[Question]) -> None:
        self._function.columns = sorted({"expected", *(name for each in questions for name in each.columns)})

    def _with_retries(self, questions: list[Question], answers: list[Answer]) -> list[float | None]:
        """It may call a server that is down for a moment."""
        retrying = Retrying(
            retry=retry_if_exception_type(JobError),
            wait=wait_chain(*map(wait_fixed, PAUSES)),
            stop=stop_after_attempt(1 + len(PAUSES)),
            reraise=True,
        )
        try:
            return retrying(self._call, questions, answers)
        except JobError as error:
            raise JobError(Reason.SCORER_FAILED, f"{error.message} Nothing was scored or published.") from error

    def _call(self, questions: list[Question], answers: list[Answer]) -> list[float | None]:
        copies = [each.model_copy(deep=True) for each in questions]  # it may change what it is given
        with activity.calling(f"{self._field}: {self._name}"):
            numbers = self._function(
                prompts=[each.prompt for each in copies],
                completions=list(map(_completion, questions, answers)),
                completion_ids=[list(each.ids) for each in answers],
                columns=[each.columns | {"expected": each.expected} for each in copies],
                trainer_state=None,
                log_extra=lambda *_, **__: None,
                log_metric=lambda *_, **__: None,
            )
        if any(each is not None and math.isnan(each) for each in numbers):
            message = f"{self._field}: {self._name} returned NaN. Return None for a row that it does not score."
            raise JobError(Reason.INVALID_SCORER, message)
        if huge := next((each for each in numbers if each and abs(each) > _LARGEST), None):
            cure = f"Return numbers between -{_LARGEST:g} and {_LARGEST:g}."
            raise JobError(Reason.INVALID_SCORER, f"{self._field}: {self._name} returned {huge:g}. {cure}")
        return numbers


def _completion(question: Question, answer: Answer) -> str | list[Json]:
    if isinstance(question.prompt, str):
        return answer.text
    calls = {"tool_calls": [{"type": "function", "function": each} for each in answer.calls]} if answer.calls else {}
    return [{"role": "assistant", "content": answer.text} | calls]
