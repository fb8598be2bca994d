"""What the tests of the readers and the formats share."""

import json

import pytest


@pytest.fixture
def shown(preview, here):
    def show(content, name="rows.jsonl", dataset=None, **changes):
        content = "".join(json.dumps(row) + "\n" for row in content) if isinstance(content, list) else content
        (here / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return preview(dataset={"uri": f"./{name}", **(dataset or {})}, **changes)

    return show
