"""Reads the files that people write, and names what is wrong in them."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from tidegate.errors import TidegateError

MAX_FILE_BYTES = 1_000_000

Model = TypeVar("Model", bound=BaseModel)


class FileError(TidegateError):
    """A file is missing, or does not say what it must."""


class Section(BaseModel):
    """A part of a settings file. An unknown key is refused, since it is usually a misspelt one."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True)


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text for pydantic, because YAML would read an unquoted address as a number."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        mapping = super().construct_mapping(node, deep)
        return {key: value for key, value in mapping.items() if value not in ("", "null", "~")}


def read_file(path: Path, model: type[Model]) -> Model:
    """Read a YAML or JSON file as `model`."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise FileError(f"{path} is larger than {MAX_FILE_BYTES:,} bytes")
        return model.model_validate(yaml.load(path.read_bytes(), _TextLoader) or {})
    except OSError as error:
        raise FileError(f"can't read {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise FileError(f"{path}{line}: {error.problem}") from None
    except (yaml.YAMLError, RecursionError):
        raise FileError(f"{path} is not YAML in UTF-8 or UTF-16, or is nested too deeply") from None
    except ValidationError as error:
        raise FileError(f"{path}: {describe_faults(error)}") from None


def describe_faults(error: ValidationError) -> str:
    def describe(location: str, kind: str, message: str) -> str:
        message = "unknown key" if kind == "extra_forbidden" else message.removeprefix("Value error, ")
        return f"{location}: {message}" if location else message

    return "; ".join(describe(".".join(map(str, f["loc"])), f["type"], f["msg"]) for f in error.errors())
