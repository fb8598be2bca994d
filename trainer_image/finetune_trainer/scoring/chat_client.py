"""Asks a server with OpenAI's chat API many things at once: patiently, and with a bound on every wait and reply.

It is built on httpx2 and not on OpenAI's SDK, which reads an error's body whatever its size, limits the time between
two bytes and not that of a reply, and lets each request wait out a quota by itself.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import httpx2
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type

from finetune_api.base import Json
from finetune_trainer.runtime import activity, stopping
from finetune_trainer.scoring import chat_protocol as protocol
from finetune_trainer.scoring.chat_protocol import Completion, HttpReply

logger = logging.getLogger(__name__)

Chat = Json  # the fields of a request that differ from one to the next: "messages", and perhaps "tools"

PAUSES = (1, 2, 4, 8)  # seconds before each further try, unless the server names more
_AT_ONCE = 8
_CONNECT_SECONDS = 10
_TICK_SECONDS = 0.2
_MOST_BYTES = 2**21
_MOST_REDIRECTS = 3
_MOST_SLOW_TRIES = 2  # of those that take all of a reply's time
_MOST_PAUSES = 10  # for a quota, with no reply between them; they add up to five minutes or more
_LONGEST_PAUSE, _LONGEST_NAMED_PAUSE = 60, 600
_MAX_TOKENS, _MAX_TOKENS_AFTER_A_CUT = 4096, 16384


class ChatError(Exception):
    """A failed request. `problem` completes a sentence that begins with the server's name; `chat` is its key."""

    def __init__(self, problem: str, cure: str = "") -> None:
        super().__init__(f"{problem}. {cure}".strip())
        self.problem, self.cure = problem, cure
        self.chat: str | None = None


class MisconfiguredError(ChatError):
    """The address, the model or the key is wrong, so no chat can succeed."""


class RefusedError(ChatError):
    """The server will never take this chat, and may take others."""


class TransientError(ChatError):
    """Another try may do better."""

    def __init__(self, problem: str, cure: str = "", *, delay: float = 0, is_slow: bool = False) -> None:
        super().__init__(problem, cure)
        self.delay, self.is_slow = delay, is_slow


@dataclass(frozen=True)
class ChatServer:
    """Where to ask, and how long to bear with it."""

    uri: str
    model: str
    key: str
    reply_seconds: float
    pauses: Sequence[float]  # before each further try
    cuts_at: int | None = None  # the tokens at which a reply is taken as it stands. With None, it must be whole
    uses_proxy: bool = True  # any that the environment names
    at_once: int = _AT_ONCE


class ChatClient:
    """Asks chats, and gives `take` each one's key and reply. That may raise TransientError to have it asked again.

    It is called as each reply arrives, in a thread, so that a failure or a kill loses none that was paid for. When
    the pod is stopped, no further request is sent, and those under way are taken first.
    """

    def __init__(self, server: ChatServer, take: Callable[[str, Completion], None]) -> None:
        self._server, self._take = server, take
        self._url = protocol.completions_url(server.uri)
        self._sampling, self._limit_field = {"temperature": 0}, "max_tokens"
        self._is_context_limit: dict[int, bool] = {}  # by a prompt's tokens
        self._resume_at, self._pauses_in_a_row = 0.0, 0
        self._should_stop: Callable[[], bool] = lambda: False

    def ask(self, chats: Mapping[str, Chat], *, most_refused: int) -> dict[str, RefusedError]:
        """Asks every chat, and returns those that were refused. Any other failure raises after the rest are asked."""
        with stopping.awaiting_replies() as self._should_stop:
            return asyncio.run(self._ask_all(chats, most_refused))

    async def _ask_all(self, chats: Mapping[str, Chat], most_refused: int) -> dict[str, RefusedError]:
        waiting, refused, failed = iter(chats.items()), dict[str, RefusedError](), list[ChatError]()
        failed_in_a_row, is_hopeless = 0, False

        async def work(http: httpx2.AsyncClient) -> None:
            nonlocal failed_in_a_row, is_hopeless
            while not is_hopeless and (item := next(waiting, None)):
                try:
                    await self._with_retries(http, *item)
                    failed_in_a_row = 0
                except RefusedError as error:
                    error.chat, refused[item[0]] = item[0], error
                    is_hopeless |= len(refused) > most_refused
                except TransientError as error:
                    error.chat, failed_in_a_row = item[0], failed_in_a_row + 1
                    failed.append(error)
                    is_hopeless |= failed_in_a_row >= _AT_ONCE or (error.is_slow and failed_in_a_row > 1)
                except ChatError as error:
                    failed.insert(0, error)
                    is_hopeless = True
                except stopping.Stopped:
                    return

        headers = protocol.key_headers(self._server.uri, self._server.key) | {"Accept-Encoding": "identity"}
        timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS)
        options: Json = {"limits": httpx2.Limits(max_connections=None), "trust_env": self._server.uses_proxy}
        async with httpx2.AsyncClient(headers=headers, timeout=timeout, **options) as http:
            pending = {asyncio.create_task(work(http)) for _ in range(self._server.at_once)}
            while pending:
                activity.waiting()  # no stall, since every wait here ends by itself
                done, pending = await asyncio.wait(pending, timeout=1)
                for each in done:
                    each.result()
        if self._should_stop():
            raise stopping.Stopped
        if failed:
            raise failed[0]
        if len(refused) > most_refused:
            raise next(refused[key] for key in chats if key in refused)
        return refused

    async def _with_retries(self, http: httpx2.AsyncClient, key: str, chat: Chat) -> None:
        pauses, errors, max_tokens = self._server.pauses, list[TransientError](), self._server.cuts_at or _MAX_TOKENS

        def pause(state: RetryCallState) -> float:
            return max(pauses[min(state.attempt_number, len(pauses)) - 1], min(errors[-1].delay, _LONGEST_PAUSE))

        def is_enough(_: RetryCallState) -> bool:
            return len(errors) > len(pauses) or sum(each.is_slow for each in errors) >= _MOST_SLOW_TRIES

        def give_up(_: RetryCallState) -> None:
            """With the latest error that has a cure, since a 5xx between unclear replies says little."""
            raise next((each for each in reversed(errors) if each.cure), errors[-1])

        retry = retry_if_exception_type(TransientError)
        tries = AsyncRetrying(self._pause, retry=retry, wait=pause, stop=is_enough, retry_error_callback=give_up)
        await self._pause(0)
        async for attempt in tries:
            with attempt:
                try:
                    completion = await self._complete(http, chat, max_tokens)
                    if completion.is_cut and not self._server.cuts_at:
                        problem = f"does not end its reply within {max_tokens:,} tokens"
                        max_tokens = _MAX_TOKENS_AFTER_A_CUT
                        raise TransientError(problem, "Use a model that reasons less.", is_slow=True)
                    await asyncio.to_thread(self._take, key, completion)
                except TransientError as error:
                    errors.append(error)
                    raise

    async def _pause(self, seconds: float) -> None:
        """It comes before each try, and raises Stopped if there is to be none."""
        end = time.monotonic() + seconds
        while not self._should_stop():
            if (left := end - time.monotonic()) <= 0:
                return
            await asyncio.sleep(min(left, _TICK_SECONDS))
        raise stopping.Stopped

    async def _complete(self, http: httpx2.AsyncClient, chat: Chat, max_tokens: int) -> Completion:
        reply = await self._negotiate(http, chat, max_tokens)
        if cure := reply.cure_for_the_prompt():
            raise RefusedError(reply.summary(), cure)
        if reply.has_a_wrong_key:
            raise MisconfiguredError(reply.summary(), protocol.KEY_CURE)
        if reply.is_transient:
            raise TransientError(reply.summary(), delay=reply.named_delay())
        if reply.is_bad_request:  # for a cause that we do not know; if it meets every chat, it is the settings
            raise RefusedError(reply.summary(), protocol.ADDRESS_CURE)
        if reply.code >= 300:
            raise MisconfiguredError(reply.summary(), protocol.ADDRESS_CURE)
        if (completion := reply.completion()) is None:
            raise TransientError(f"{reply.summary()}, which is no chat completion", protocol.ADDRESS_CURE)
        if completion.is_filtered:
            raise RefusedError("withholds its reply, for its content filter", protocol.FILTER_CURE)
        if (tokens := completion.prompt_tokens) and await self._was_cut(http, chat, tokens):
            raise RefusedError(f"cuts the prompt to {tokens:,} tokens, and so loses its start", protocol.CONTEXT_CURE)
        return completion

    async def _was_cut(self, http: httpx2.AsyncClient, chat: Chat, tokens: int) -> bool:
        """A prompt was cut if a longer one has as many tokens. Each suspect count costs one request for one token."""
        if protocol.may_be_a_context_limit(tokens) and tokens not in self._is_context_limit:
            first, *rest = chat["messages"]
            longer = chat | {"messages": [first | {"content": "Go on. " * 16 + first["content"]}, *rest]}
            reply = await self._negotiate(http, longer, max_tokens=1)
            if reply.is_transient:
                raise TransientError(reply.summary(), delay=reply.named_delay())
            completion = reply.completion()
            self._is_context_limit[tokens] = completion is not None and completion.prompt_tokens == tokens
        return self._is_context_limit.get(tokens, False)

    async def _negotiate(self, http: httpx2.AsyncClient, chat: Chat, max_tokens: int | None) -> HttpReply:
        """Leaves out each setting that the server objects to. Reasoning models take no temperature or max_tokens."""
        while True:
            body: Json = {"model": self._server.model} | chat | self._sampling
            body |= {self._limit_field: max_tokens} if max_tokens else {}
            reply = await self._within_the_quota(http, body)
            if not reply.is_bad_request or reply.cure_for_the_prompt() == protocol.FILTER_CURE:
                return reply
            is_too_long = reply.cure_for_the_prompt() == protocol.CONTEXT_CURE
            if "temperature" in body and reply.mentions("temperature"):
                self._sampling = {}
            elif "max_tokens" in body and reply.mentions("max_completion_tokens") and not is_too_long:
                self._limit_field = "max_completion_tokens"
            elif max_tokens and (is_too_long or reply.mentions("max_(completion_|new_)?tokens")):
                max_tokens = None  # the prompt may fit by itself, and then the context is the limit
            else:
                return reply

    async def _within_the_quota(self, http: httpx2.AsyncClient, body: Json) -> HttpReply:
        """All requests share one pause, and it is taken again for as long as replies come between."""
        while True:
            while (left := self._resume_at - time.monotonic()) > 0:
                await self._pause(left)
            last_pause = self._resume_at
            reply = await self._post(http, body)
            if reply.code != 429:
                self._pauses_in_a_row *= reply.code != 200
                return reply
            delay = reply.named_delay()
            is_spent = reply.mentions("insufficient_quota") or delay > _LONGEST_NAMED_PAUSE
            if is_spent or self._pauses_in_a_row >= _MOST_PAUSES:
                raise ChatError(reply.summary(), "Raise its quota, or try again when that is renewed.")
            if self._resume_at == last_pause:  # else another request has begun the pause
                pause = max(delay, min(_LONGEST_PAUSE, self._server.pauses[0] * 2**self._pauses_in_a_row))
                self._resume_at, self._pauses_in_a_row = time.monotonic() + pause, self._pauses_in_a_row + 1
                logger.info(f"The server of {self._server.model} is rate limited (429). Waiting {pause:.0f} s.")

    async def _post(self, http: httpx2.AsyncClient, body: Json) -> HttpReply:
        seconds = self._server.reply_seconds
        try:
            async with asyncio.timeout(seconds):
                request = http.build_request("POST", self._url, json=body)
                for _ in range(1 + _MOST_REDIRECTS):
                    response = await http.send(request, stream=True)
                    reply = HttpReply(response.status_code, response.headers, await _bounded_body(response))
                    following = response.next_request
                    if not (following and following.method == "POST" and following.url.host == request.url.host):
                        break  # the key and the rows go to no other host
                    request = following
                return reply
        except TimeoutError as error:
            cure = "If it is only slow, raise stallSeconds, of which a reply may take a third."
            raise TransientError(f"does not finish a reply in {seconds:.3g} s", cure, is_slow=True) from error
        except (httpx2.InvalidURL, httpx2.LocalProtocolError, UnicodeEncodeError) as error:
            problem = f"cannot be asked ({type(error).__name__})"  # whose own words may quote the key
            raise MisconfiguredError(problem, "Check its uri and its secret.") from None
        except httpx2.HTTPError as error:
            raise TransientError(f"does not answer ({type(error).__name__})", "Check its uri.") from error


async def _bounded_body(response: httpx2.Response) -> str:
    body = bytearray()
    try:
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > _MOST_BYTES:
                raise TransientError(f"sends a reply of over {_MOST_BYTES >> 20} MiB", "Check its uri.", is_slow=True)
    finally:
        await response.aclose()
    return body.decode(errors="replace")
