"""Random conversations, as chats, completions and pairs, through every chat template that ships in TRL.

`python -m tests.trainer.data.chat.test_every_template 300` prints the refusals by template, for 300 chats each.
"""

import itertools
import json
import random
import re
import sys
from collections import Counter

import pytest

from finetune_api.reasons import JobError
from finetune_api.spec.dataset import Dataset
from finetune_trainer.data.tokens.pairs import sides_of
from finetune_trainer.methods import method_class
from tests.support.chat_templates import NAMES, stretches, tokenizer_for

CONVERSATIONS = 8
DATASET = Dataset.model_validate({"uri": "./rows"})
SKIPPED = [{"weight": 0}, {"loss_weight": 0.0}, {"train": False}]
WORD = re.compile(r"w\d+x")


class Conversation:
    """Every piece is a word of its own, so that the text tells what became of it."""

    def __init__(self, seed):
        self.choose, self.numbers = random.Random(seed), itertools.count()
        self.plain = self.choose.random() < 0.25  # then a server's prompt loses nothing
        self.tools = []
        self.prompt = [self.said("system") for _ in range(self.choose.choice([0, 1] if self.plain else [0, 1, 2]))]
        for _ in range(self.choose.randint(0, 2)):
            self.prompt += [self.said("user"), *self.answer(self.choose.choice([{}, {}, *SKIPPED]))]
            self.prompt += [self.said("system")] * self.sometimes(0.15)
        self.prompt += [self.said("user") for _ in range(1 + self.sometimes(0.1))]
        self.chosen, self.rejected = self.answer({}, may_end_in_a_call=True), self.answer({})

    def sometimes(self, chance):
        return not self.plain and self.choose.random() < chance

    def word(self):
        return f"w{next(self.numbers)}x"

    def said(self, role):
        return {"role": role, "content": self.word() + self.choose.choice(["", ' "é"\n<b>', ".\n"])}

    def thinking(self, turn):
        if not self.sometimes(0.4):
            return turn
        if key := self.choose.choice(["reasoning_content", "thinking", "reasoning", None]):
            return turn | {key: self.word()}
        return turn | {"content": f"<think>\n{self.word()}\n</think>\n\n{turn['content'] or ''}"}

    def call(self):
        name, key, null = self.word(), self.word(), self.word()
        described = {"type": "object", "properties": {"of": {"type": "string", "description": "It."}}}
        self.tools.append({"name": name, "description": "Looks it up.", "parameters": described})
        arguments = self.choose.choice([None, {key: self.word()}, {key: [self.word(), 2], null: None}])
        arguments = json.dumps(arguments) if self.sometimes(0.5) else arguments
        identity = {"id": f"call_{next(self.numbers)}"} if self.sometimes(0.5) else {}
        return identity | {"type": "function", "function": {"name": name, "arguments": arguments}}

    def answer(self, flag, may_end_in_a_call=False):
        turns = []
        while self.sometimes(0.35):
            calls = [self.call() for _ in range(self.choose.choice([1, 1, 2, 3]))]
            content = self.word() if self.sometimes(0.3) else None
            turns.append(self.thinking({"role": "assistant", "content": content, "tool_calls": calls}) | flag)
            if may_end_in_a_call and self.sometimes(0.3):
                return turns
            turns += [self.said("tool") | ({"tool_call_id": call["id"]} if "id" in call else {}) for call in calls]
        return [*turns, self.thinking(self.said("assistant")) | flag]


def words_of(messages):
    return WORD.findall(json.dumps(messages))


def to_learn(messages):
    wanted = [each for each in messages if each["role"] == "assistant"]
    return set(words_of([each for each in wanted if not any(flag.items() <= each.items() for flag in SKIPPED)]))


class Template:
    def __init__(self, name):
        self.tokenizer = tokenizer_for(name)
        self.encoders = {
            method: method_class(method).encoder(self.tokenizer, DATASET, 10**6) for method in ("sft", "dpo")
        }

    def encode(self, method, row):
        ((encoded,),) = self.encoders[method].encode(
            method_class(method).reader("dataset", DATASET).read([("row", row)])
        )
        assert not encoded.dropped
        whole = {"input_ids": encoded.ids.tolist(), "labels": encoded.labels.tolist()}
        sides = sides_of(whole | {"chosen_length": encoded.chosen_length}) if method == "dpo" else [whole]
        return [
            (self.tokenizer.decode(each["input_ids"]), stretches(self.tokenizer, each["input_ids"], each["labels"]))
            for each in sides
        ]

    def check(self, chat):
        prompt, chosen, rejected, tools = chat.prompt, chat.chosen, chat.rejected, {"tools": chat.tools}
        (as_chat,) = self.encode("sft", {"messages": prompt + chosen} | tools)
        (as_completion,) = self.encode("sft", {"prompt": prompt, "completion": chosen} | tools)
        better, worse = self.encode("dpo", {"prompt": prompt, "chosen": chosen, "rejected": rejected} | tools)
        for (text, learned), answer, wanted in [
            (as_chat, chosen, to_learn(prompt + chosen)),
            (as_completion, chosen, to_learn(chosen)),
            (better, chosen, to_learn(chosen)),
            (worse, rejected, to_learn(rejected)),
        ]:
            assert set(words_of(prompt + answer)) <= set(WORD.findall(text))
            assert set(WORD.findall("".join(learned))) == wanted
            assert re.search(r"[>\]]\s*\Z", learned[-1]), "the model must learn to stop"
            assert text.rstrip().endswith(learned[-1].rstrip())
            assert text.count("<think>") <= text.count("</think>") + str(self.tokenizer.chat_template).count("<think>")
        assert as_chat[0] == as_completion[0]
        assert as_chat[1][-len(as_completion[1]) :] == as_completion[1]
        if chat.plain and (asked := self.servers_prompt(prompt)):
            text, (answer,) = as_completion
            assert text.startswith(asked)
            assert len(text.rstrip()) - len(answer.rstrip()) >= len(asked)

    def servers_prompt(self, messages):
        """None if the template refuses them, or loses a piece."""
        try:
            text = self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        except Exception:
            return None
        return text if set(words_of(messages)) <= set(WORD.findall(text)) else None


def refusals(name, count):
    template, causes = Template(name), Counter()
    for number in range(count):
        try:
            template.check(Conversation(f"{name} {number}"))
        except JobError as error:
            causes[WORD.sub("w", error.message)] += 1
    return causes


@pytest.mark.parametrize("name", NAMES)
def test_each_piece_is_kept_and_learned_rightly(name):
    assert refusals(name, CONVERSATIONS) == {}


if __name__ == "__main__":
    for each in NAMES:
        found = refusals(each, int(sys.argv[1]))
        print(each, found.total(), *found, flush=True)
