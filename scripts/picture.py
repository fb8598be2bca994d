"""Draws the README's picture: `finetune watch quickstart`, shortly before its end. Run it beside `make demo`:

CLUSTER_NAME=finetune-demo e2e/cluster/cluster.sh in .venv/bin/python -m scripts.picture
"""

import html
import io
import re
from contextlib import aclosing
from pathlib import Path

from rich.console import Console

from finetune_cli.cluster.options import ClusterOptions
from finetune_cli.cluster.session import Session, with_job
from finetune_cli.display.dashboard import Dashboard
from finetune_cli.display.job_history import JobHistory

PICTURE = Path(__file__).parents[1] / "docs/watch.svg"
AT_PERCENT = 80
PLOT_ROW = re.compile(
    r'x="(?P<x>[\d.]+)" (?P<y>y="[\d.]+") textLength="(?P<length>[\d.]+)"(?P<rest>[^>]*>)(?P<content>[^<]*[⠁-⣿][^<]*)'
)


async def follow(session: Session) -> JobHistory:
    history = JobHistory(session.job)
    async with aclosing(session.changes()) as changes:
        async for job in changes:
            history.update(job)
            if job.status.progress and job.status.progress.percent >= AT_PERCENT:
                break
    selector = f"involvedObject.uid={history.job.uid}"
    history.update_events(await session.kube.find("Event", history.job.namespace, fieldSelector=selector))
    return history


def on_a_grid(text: re.Match[str]) -> str:
    """Places each character by itself, since a browser's braille dots are wider than its spaces."""
    characters = len(html.unescape(text["content"]))
    places = (float(text["x"]) + float(text["length"]) * index / characters for index in range(characters))
    return f'x="{" ".join(f"{place:.1f}" for place in places)}" {text["y"]}{text["rest"]}{text["content"]}'


def main() -> None:
    history = with_job(ClusterOptions(), "quickstart", follow)
    console = Console(file=io.StringIO(), record=True, force_terminal=True, width=100, height=24)
    console.print(Dashboard(history))
    picture = PLOT_ROW.sub(on_a_grid, console.export_svg(title="kubectl finetune watch quickstart"))
    PICTURE.write_text(re.sub(r"@font-face \{.*?\}", "", picture, flags=re.DOTALL))  # so that it fetches no font


if __name__ == "__main__":
    main()
