"""Reads a run folder's logs, once the job's pods are gone."""

from pydantic import TypeAdapter, ValidationError

from finetune_api.protocol import stored_logs
from finetune_api.protocol.stored_logs import LogChoice, LogLine, LogsEnd
from finetune_cli.cluster.output_pod import Reader, output_of
from finetune_cli.cluster.session import Session, remark
from finetune_cli.display.output import InputError
from finetune_operator.manifests.helper_pod import Errand

_RECORD: TypeAdapter[LogLine | LogsEnd] = TypeAdapter(LogLine | LogsEnd)


async def read_stored_logs(session: Session, choice: LogChoice, reader: Reader) -> list[LogLine]:
    return await output_of(session, Errand("logs", stored_logs.MODULE, choice.to_json()), reader, _log_lines)


def _log_lines(output: list[str]) -> list[LogLine]:
    lines, end, noise = [], None, ""
    for text in output:
        try:
            record = _RECORD.validate_json(text)
        except ValidationError:  # its standard error
            noise = text or noise
            continue
        if isinstance(record, LogsEnd):
            end = record
        else:
            lines.append(record)
    if end is None and f"No module named {stored_logs.MODULE}" in noise:
        raise InputError("The run's image is too old to read logs. Name a newer trainer image with --image.")
    if end is None:
        raise InputError(f"The pod that reads the logs ended early: {noise or 'it gave no reason'}. Try --tail.")
    if end.error:
        raise InputError(end.error)
    if missing := end.lines - len(lines):
        remark(f"The kubelet dropped {missing:,} lines. Ask for fewer with --attempt, --rank or --tail.")
    return lines
