"""Where a URI's files are on this machine."""

from pathlib import Path

from finetune_api.job_file import JobFile
from finetune_api.spec_errors import did_you_mean
from finetune_api.uris import parse_uri


def local_path(job: JobFile, text: str) -> Path:
    uri = parse_uri(text)
    roots = {"pvc": Path(job.claims_dir), "configmap": Path(job.config_maps_dir)}
    if uri.scheme in roots:
        return roots[uri.scheme] / uri.container / uri.path.lstrip("/")
    return Path(uri.path).absolute()


def describe_absence(path: Path) -> str:
    """What is there in place of a path that does not exist."""
    missing = path
    while not missing.parent.exists():
        missing = missing.parent
    try:
        names = sorted(each.name for each in missing.parent.iterdir() if not each.name.startswith("."))
    except OSError:
        return ""
    if not names:
        return f" The folder that should hold {missing.name} is empty."
    return did_you_mean(missing.name, names[:1000]) or f" In place of {missing.name} there is: {', '.join(names[:8])}."
