"""What a server with OpenAI's chat API means by a reply. Providers differ in how they refuse, throttle and answer."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit

from finetune_api.base import Json
from finetune_api.reasons import gist
from finetune_trainer.data.cells import decode_json

FILTER_CURE = "Use a model with a laxer filter."
CONTEXT_CURE = "Give it a longer context, which in Ollama is OLLAMA_CONTEXT_LENGTH."
ADDRESS_CURE = "Check its uri, which usually ends in /v1, and model."
KEY_CURE = "Check its secret."
_WRONG_KEY = r"api[ _]key|credential|authorization header"  # Gemini answers it with a 400
_FILTERED = r"content[ _](filter|policy|management)|ResponsibleAIPolicy|PROHIBITED_CONTENT"
_TOO_LONG = r"context[ _](length|window|size)|too (long|large)|maximum (number of tokens|model length)"


@dataclass(frozen=True)
class Completion:
    """A reply. Its `text` is without the reasoning."""

    text: str
    is_cut: bool = False
    is_filtered: bool = False
    prompt_tokens: int | None = None
    calls: tuple[Json, ...] = ()  # each with name and arguments
    reasoning: str = ""
    completion_tokens: int | None = None


@dataclass(frozen=True)
class HttpReply:
    """A server's whole answer to one request."""

    code: int
    headers: Mapping[str, str]
    body: str

    def completion(self) -> Completion | None:
        """The chat completion in the body, or None if it holds none."""
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            whole = json.loads(self.body)
            choice = whole["choices"][0]
            message, ending = choice.get("message") or {}, str(choice.get("finish_reason"))
            content = message.get("content") or ""
            if not isinstance(content, str):  # Mistral's reasoning models send parts
                content = "".join(part["text"] for part in content if part["type"] == "text")
            usage, inline = whole.get("usage") or {}, re.match(r"\s*<think>(.*?)(</think>|\Z)", content, re.DOTALL)
            read, written = (usage.get(each) for each in ("prompt_tokens", "completion_tokens"))
            reasoning = message.get("reasoning_content") or message.get("reasoning") or (inline and inline[1])
            return Completion(
                text=content[inline.end() :] if inline else content,
                reasoning=reasoning if isinstance(reasoning, str) else "",
                completion_tokens=written if isinstance(written, int) else None,
                is_cut=ending in ("length", "model_length"),
                is_filtered=ending.startswith("content_filter") or bool(message.get("refusal")),
                prompt_tokens=read if isinstance(read, int) else None,
                calls=tuple(_as_call(each["function"]) for each in message.get("tool_calls") or ()),
            )
        return None

    def summary(self) -> str:
        """The reply in a phrase for a message, such as "answers 404: No such model"."""
        said = self.body
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            whole = json.loads(self.body)
            whole = whole[0] if isinstance(whole, list) else whole  # as Gemini wraps its errors
            said = str(whole.get("error", whole)["message"])
        return f"answers {self.code}: {gist(said[:4000], 200).rstrip('.')}"

    def mentions(self, pattern: str) -> bool:
        return re.search(pattern, self.body, re.IGNORECASE) is not None

    @property
    def is_bad_request(self) -> bool:
        return self.code in (400, 413, 422)

    @property
    def is_transient(self) -> bool:
        return self.code in (408, 409, 425) or self.code >= 500

    @property
    def has_a_wrong_key(self) -> bool:
        return self.code in (401, 403) or (self.is_bad_request and self.mentions(_WRONG_KEY))

    def cure_for_the_prompt(self) -> str | None:
        """What to do if the server refuses this one prompt and would take others; otherwise None."""
        if 400 <= self.code < 500 and self.code != 429 and self.mentions(_FILTERED):
            return FILTER_CURE
        return CONTEXT_CURE if self.code == 413 or (self.is_bad_request and self.mentions(_TOO_LONG)) else None

    def named_delay(self) -> float:
        """The seconds that the server asks to be left alone, or 0. Gemini names them in the body."""
        with suppress(KeyError, ValueError):
            return int(self.headers["retry-after-ms"]) / 1000
        header = self.headers.get("retry-after", "")
        if found := re.fullmatch(r"(\d+(?:\.\d+)?)", header) or re.search(
            r'"retryDelay":\s*"(\d+(?:\.\d+)?)s', self.body
        ):
            return float(found[1])
        with suppress(ValueError):
            return max(0, parsedate_to_datetime(header).timestamp() - time.time())
        return 0


def _as_call(function: Json) -> Json:
    return {"name": function["name"], "arguments": decode_json(function.get("arguments"))}


def completions_url(uri: str) -> str:
    address, mark, query = uri.partition("?")
    return f"{address.rstrip('/').removesuffix('/chat/completions')}/chat/completions{mark}{query}"


def key_headers(uri: str, key: str) -> dict[str, str]:
    """Azure's URLs with a deployment take a key in a header of their own, and only an Entra token as a bearer."""
    if not key:
        return {}
    is_azure_key = "/openai/deployments/" in urlsplit(uri).path and key.count(".") != 2
    return {"api-key": key} if is_azure_key else {"Authorization": f"Bearer {key}"}


def may_be_a_context_limit(prompt_tokens: int) -> bool:
    """Ollama cuts a long prompt to its context, or to half of it, give or take a few tokens, and says nothing."""
    return prompt_tokens >= 992 and any((prompt_tokens + 8) % unit <= 16 for unit in (500, 512))
