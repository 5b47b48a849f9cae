"""OpenAI's batch format: JSON Lines of requests in, and of responses out."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tidegate.client.asynchronous import MAX_JOB_INPUTS
from tidegate.client.results import EXPLANATIONS, JobItem
from tidegate.files import FileError
from tidegate.inference import BadRequest, Inference, parse_object

MAX_FILE_BYTES = 200 * 2**20
MAX_LABEL_CHARACTERS = 256


@dataclass(frozen=True)
class BatchLine:
    number: int
    custom_id: str
    request: Inference


def read_batch(path: Path) -> list[BatchLine]:
    """Every request of the file, all for one model. The first bad line is named."""
    lines: dict[str, BatchLine] = {}
    number = 0
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise FileError(f"{path} is larger than {MAX_FILE_BYTES:,} bytes; split it")
        with path.open(encoding="utf-8-sig") as file:
            for number, text in enumerate(file, 1):
                if text.strip():
                    _add(lines, _parse(number, text))
    except OSError as error:
        raise FileError(f"can't read {path}: {error.strerror}") from None
    except UnicodeError:
        raise FileError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except BadRequest as error:
        raise FileError(f"{path}, line {number}: {error}") from None
    if not lines:
        raise FileError(f"{path} holds no request")
    return list(lines.values())


def result_line(job: int, item: JobItem, custom_id: str) -> dict[str, Any]:
    name = f"batch_req_{job}_{item.index}"
    if item.body is None:
        error = {"code": item.outcome.name.lower(), "message": item.fault or EXPLANATIONS[item.outcome]}
        return {"id": name, "custom_id": custom_id, "response": None, "error": error}
    response = {"status_code": item.status_code, "request_id": name, "body": item.body}
    return {"id": name, "custom_id": custom_id, "response": response, "error": None}


def _parse(number: int, text: str) -> BatchLine:
    try:
        entry = parse_object(text.encode())
    except BadRequest as error:
        raise BadRequest(f"each line must be one whole JSON object ({error})") from None
    custom_id = entry.get("custom_id")
    if not isinstance(custom_id, str) or not 0 < len(custom_id) <= MAX_LABEL_CHARACTERS:
        raise BadRequest(f"custom_id must be text of 1 to {MAX_LABEL_CHARACTERS} characters")
    if str(entry.get("method", "POST")).upper() != "POST":
        raise BadRequest("method must be POST")
    return BatchLine(number, custom_id, Inference.check(entry.get("url"), entry.get("body")))


def _add(lines: dict[str, BatchLine], line: BatchLine) -> None:
    first = next(iter(lines.values()), line)
    if line.custom_id in lines:
        raise BadRequest(f"its custom_id is also on line {lines[line.custom_id].number}")
    if line.request.body.get("model") != first.request.body.get("model"):
        raise BadRequest(f"its model is not that of line {first.number}, and a job goes to one pool")
    if len(lines) == MAX_JOB_INPUTS:
        raise BadRequest(f"a job has at most {MAX_JOB_INPUTS:,} requests; split the file")
    lines[line.custom_id] = line
