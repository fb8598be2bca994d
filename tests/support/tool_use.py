"""A tool, and the template and rows with which a tiny model learns to call it."""

from tests.support.tiny_model import WORDS, write_jsonl

TOOLS = '''
import os

print("loading")

def look_up(word: str) -> str:
    """Gives a word's code.

    Args:
        word: The word.
    """
    if word == "hang":
        return 9**9**9
    if word == "exit":
        os._exit(1)
    return {"red": "7", "green": "8", "blue": "9", "token": "<|im_end|>"}[word]
'''
# Short, so that a tiny model can learn it: no schemas, and only the tools' names.
TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool.function.name }}\n{% endfor %}"
    "{% for message in messages %}<|turn|>{{ message.role }}\n{{ message.content }}"
    "{% for call in message.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)


def call(word):
    return {"name": "look_up", "arguments": {"word": word}}


def write_tool_rows(folder):
    """The warm-up in shown.jsonl has other codes than the tool, so only a model that reads the reply is right."""
    schemas, codes = [{"type": "function", "function": {"name": "look_up"}}], {"red": 7, "green": 8, "blue": 9}

    def shown(word, code):
        asked = {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": call(word)}]}
        told = [{"role": "tool", "content": str(code)}, {"role": "assistant", "content": str(code)}]
        return {"messages": [{"role": "user", "content": word}, asked, *told], "tools": schemas}

    write_jsonl(folder / "shown.jsonl", [shown(word, code) for word in WORDS[:3] for code in range(10)])
    write_jsonl(folder / "asked.jsonl", [{"prompt": word, "answer": code} for word, code in codes.items()] * 4)
