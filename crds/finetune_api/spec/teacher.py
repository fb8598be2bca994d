"""A larger model that writes the answers which the rows lack."""

from typing import Annotated

from pydantic import ConfigDict, Field

from finetune_api.base import SpecPart, rule, rules
from finetune_api.spec.fields import Name
from finetune_api.spec.secrets import TokenSecret

CHAT_SERVER = "^https?://[^@?# ]+([?]api-version=[-0-9a-z]+)?$"  # with no place for a key
OF_THE_ASKING = ("secret", "maxRequests", "concurrency")  # the fields that change no answer


class Teacher(SpecPart):
    """A server with OpenAI's chat API, which answers each row that has a prompt and no answer."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                f"self.uri.matches('{CHAT_SERVER}')",
                "a teacher's uri is an address such as http://teacher:8000/v1; its key goes in secret",
            )
        )
    )

    uri: Annotated[str, Field(max_length=2048)]
    """The address of the teacher's server, such as https://llm.example.com/v1."""
    model: Name
    """The name of the model that the teacher's server is asked for."""
    secret: TokenSecret | None = None
    """The Secret with the API key of the teacher's server."""
    system_prompt: Annotated[str, Field(min_length=1, max_length=65536)] | None = None
    """A brief for the teacher, which the tuned model never sees. Unless set, the teacher gets the row's own system
    prompt, or dataset.systemPrompt."""
    max_tokens: Annotated[int, Field(ge=1, le=2**18)] = 4096
    """The most tokens that the teacher may write for a row, with its reasoning. A reply that is cut drops its row."""
    max_requests: Annotated[int, Field(ge=0, le=10**6)] = 10_000
    """The most new answers that one run may ask the teacher for. A run that needs more fails before it asks for any."""
    concurrency: Annotated[int, Field(ge=1, le=256)] = 16
    """How many requests the teacher's server is sent at once."""
