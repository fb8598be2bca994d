"""Rewrites what a chat template would refuse or leave out without a word, so that it still reaches the model."""

import itertools
from collections.abc import Iterator
from functools import cached_property

from transformers import PreTrainedTokenizerBase

from finetune_api.base import Json
from finetune_trainer.data.cells import json_text, without
from finetune_trainer.data.chat.template import ANSWER, PROBE, QUESTION, ChatTemplate

_ID_LENGTH = 9  # what Mistral's templates insist on
Conversation = tuple[list[Json], list[Json] | None]


class TemplateFallbacks:
    """Rewrites tools, calls, results and system texts that a template cannot show, which it finds by trying once."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, arguments: Json) -> None:
        self._template = ChatTemplate(tokenizer, arguments)
        self._for_tools = ChatTemplate(tokenizer, arguments, with_tools=True)

    def apply(self, messages: list[Json], tools: list[Json] | None) -> Conversation:
        if tools and not self._shows_tools:
            listed = "\n".join(json_text(tool["function"]) for tool in tools)
            system, *rest = with_system(" ", messages)
            content = f"{system['content']}\n\n<tools>\n{listed}\n</tools>".strip()
            messages, tools = [system | {"content": content}, *rest], None
        if any("tool_calls" in message for message in messages):
            messages = _with_results_in_order(messages)
            if self._call_style is None:
                messages = [_with_calls_as_text(message) for message in messages]
            else:
                messages = _with_results_matched(messages)
                messages = messages if self._shows_parallel_calls else _with_one_call_a_turn(messages)
        if any(message["role"] == "tool" for message in messages) and not self._shows_results:
            messages = _with_results_from_the_user(messages)
        if any(message["role"] == "system" for message in messages) and not self._shows_system:
            messages = _with_systems_from_the_user(messages)
        return messages, tools

    def in_call_style(self, message: Json) -> Json:
        return _styled(message, *(self._call_style or (False, False)))

    @cached_property
    def shows_text_beside_calls(self) -> bool:
        """Whether the template writes what an assistant says beside a call, in every round and before the result."""
        call = self.in_call_style(_calling_turn("f") | {"content": PROBE})
        result = _result(0, "zqresult") if self._shows_results else QUESTION | {"content": "zqresult"}
        rounds = self._for_tools.probe([QUESTION, call, result, call, result, ANSWER]).split("zqresult")[:2]
        return len(rounds) == 2 and all(PROBE in each and "zqkey" in each for each in rounds)

    @cached_property
    def _shows_system(self) -> bool:
        """Some show it only while they ask for an answer, and some only once they have it."""
        chat = [{"role": "system", "content": PROBE}, QUESTION]
        return PROBE in self._template.probe([*chat, ANSWER]) and PROBE in self._template.probe(chat, ask=True)

    @cached_property
    def _shows_tools(self) -> bool:
        return "zqtool" in self._for_tools.probe([QUESTION, ANSWER])

    @cached_property
    def _call_style(self) -> tuple[bool, bool] | None:
        """Whether a call's arguments must be JSON text, and whether its content must be null. None if nothing helps."""
        for style in itertools.product((False, True), (False, True)):
            text = self._for_tools.probe([QUESTION, _styled(_calling_turn(PROBE), *style)])
            if PROBE in text and "zqkey" in text and "{'zqkey'" not in text:
                return style
        return None

    @cached_property
    def _shows_parallel_calls(self) -> bool:
        return PROBE in self._for_tools.probe([QUESTION, self.in_call_style(_calling_turn("f", PROBE))])

    @cached_property
    def _shows_results(self) -> bool:
        call = self.in_call_style(_calling_turn("f")) if self._call_style else ANSWER
        return PROBE in self._for_tools.probe([QUESTION, call, _result(0, PROBE), ANSWER])


def stricter_variants(messages: list[Json], tools: list[Json] | None) -> Iterator[Conversation]:
    """The conversation as it is, and then in variants that ever more templates take."""
    yield messages, tools
    yield (messages := _with_one_system(messages)), tools
    messages, tools = _with_results_matched(messages, new_ids=True), tools and list(map(_with_full_schema, tools))
    yield messages, tools
    yield _with_alternating_roles(messages), tools


def with_system(system: str | None, messages: list[Json]) -> list[Json]:
    if not system or messages[0]["role"] == "system":
        return messages
    return [{"role": "system", "content": system}, *messages]


def _call_id(number: int) -> str:
    return f"call{number:0{_ID_LENGTH - 4}}"


def _calling_turn(*names: str) -> Json:
    calls = [
        {"id": _call_id(number), "type": "function", "function": {"name": name, "arguments": {"zqkey": 1}}}
        for number, name in enumerate(names)
    ]
    return {"role": "assistant", "content": "", "tool_calls": calls}


def _result(number: int, content: str) -> Json:
    return {"role": "tool", "tool_call_id": _call_id(number), "name": "f", "content": content}


def _styled(message: Json, arguments_as_text: bool, null_content: bool) -> Json:
    def as_text(call: Json) -> Json:
        arguments = call["function"]["arguments"]
        text = arguments if isinstance(arguments, str) else json_text(arguments)
        return call | {"function": call["function"] | {"arguments": text}}

    if arguments_as_text:
        message = message | {"tool_calls": list(map(as_text, message["tool_calls"]))}
    return message | {"content": None} if null_content and not message["content"].strip() else message


def _with_full_schema(tool: Json) -> Json:
    function = {"description": "", "parameters": {}} | tool["function"]
    if isinstance(function["parameters"], dict):
        function["parameters"] = {"type": "object", "properties": {}} | function["parameters"]
    return tool | {"function": function}


def _with_results_in_order(messages: list[Json]) -> list[Json]:
    """In the order of their calls, since most templates print no ids."""
    ordered: list[Json] = []
    for are_results, group in itertools.groupby(messages, lambda each: each["role"] == "tool"):
        run = list(group)
        if are_results and len(run) > 1 and ordered and "tool_calls" in ordered[-1]:
            calls, matched = ordered[-1]["tool_calls"], _with_results_matched([ordered[-1], *run], new_ids=True)[1:]
            places = {_call_id(number): number for number in range(1, len(calls) + 1)}
            keys = [places.get(each.get("tool_call_id", ""), len(calls) + 1) for each in matched]
            run = [run[index] for index in sorted(range(len(run)), key=keys.__getitem__)]
        ordered += run
    return ordered


def _with_results_matched(messages: list[Json], *, new_ids: bool = False) -> list[Json]:
    """Gives each result its call's id and name. A result with neither answers the first call that is still open."""
    matched: list[Json] = []
    waiting: list[tuple[Json, str]] = []  # each call as the row has it, with the id that it gets
    numbers = itertools.count(1)
    for message in messages:
        if "tool_calls" in message:
            waiting = [
                (call, call["id"] if "id" in call and not new_ids else _call_id(next(numbers)))
                for call in message["tool_calls"]
            ]
            message = message | {"tool_calls": [call | {"id": identity} for call, identity in waiting]}
        elif message["role"] == "tool" and waiting:
            by_id = (each for each in waiting if each[0].get("id", "") == message.get("tool_call_id"))
            by_name = (each for each in waiting if each[0]["function"]["name"] == message.get("name"))
            waiting.remove(found := next(itertools.chain(by_id, by_name, waiting)))
            message = {"name": found[0]["function"]["name"]} | message | {"tool_call_id": found[1]}
        matched.append(message)
    return matched


def _with_one_call_a_turn(messages: list[Json]) -> list[Json]:
    """Each call is followed by its own result."""
    groups: list[list[Json]] = []
    calls: list[list[Json]] = []  # the latest turn's groups: each is a call, and then its result
    for message in messages:
        calls = calls if message["role"] == "tool" else []
        asking = (each for each in calls if each[0]["tool_calls"][0]["id"] == message.get("tool_call_id"))
        if unanswered := next((each for each in asking if len(each) == 1), None):
            unanswered.append(message)
        elif "tool_calls" in message:
            bare = {"role": "assistant", "content": "", "weight": message.get("weight", 1)}
            calls = [[(bare if i else message) | {"tool_calls": [c]}] for i, c in enumerate(message["tool_calls"])]
            groups += calls
        else:
            groups.append([message])
    return [message for group in groups for message in group]


def _with_calls_as_text(message: Json) -> Json:
    calls = [json_text(call["function"]) for call in message.get("tool_calls", [])]
    parts = [message["content"], *(f"<tool_call>\n{call}\n</tool_call>" for call in calls)]
    return without(message, "tool_calls") | {"content": "\n".join(filter(None, parts))}


def _with_results_from_the_user(messages: list[Json]) -> list[Json]:
    """Results that follow each other make one turn, since such templates often insist on taking turns."""
    rewritten: list[Json] = []
    for message in messages:
        if message["role"] == "tool":
            earlier = f"{rewritten.pop()['content']}\n" if rewritten and rewritten[-1]["role"] == "user" else ""
            message = {"role": "user", "content": f"{earlier}<tool_response>\n{message['content']}\n</tool_response>"}
        rewritten.append(message)
    return rewritten


def _with_systems_from_the_user(messages: list[Json]) -> list[Json]:
    """A system text joins the question that follows it, or else takes a question's place."""
    rewritten: list[Json] = []
    for is_prompt, group in itertools.groupby(messages, lambda each: each["role"] in ("system", "user")):
        run = list(group)
        has_system = is_prompt and any(each["role"] == "system" for each in run)
        rewritten += [_joined("user", run)] if has_system else run
    return rewritten


def _with_one_system(messages: list[Json]) -> list[Json]:
    leading = list(itertools.takewhile(lambda each: each["role"] == "system", messages))
    return [_joined("system", leading)] * bool(leading) + _with_systems_from_the_user(messages[len(leading) :])


def _with_alternating_roles(messages: list[Json]) -> list[Json]:
    """A question comes first, and before every answer that follows another."""
    if [each["role"] for each in messages[:2]] == ["system", "assistant"]:
        messages = _with_systems_from_the_user(messages)
    rewritten: list[Json] = []
    for role, group in itertools.groupby(messages, lambda each: each["role"]):
        for message in [_joined(role, list(group))] if role == "user" else group:
            if role == "assistant" and (not rewritten or rewritten[-1]["role"] == "assistant"):
                rewritten.append({"role": "user", "content": ""})
            rewritten.append(message)
    return rewritten


def _joined(role: str, messages: list[Json]) -> Json:
    return {"role": role, "content": "\n\n".join(each["content"] for each in messages if each["content"].strip())}
