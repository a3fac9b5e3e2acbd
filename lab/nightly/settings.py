"""The job's settings, as playbooks/nightly.yml writes them."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from lab.errors import InputError

_Positive = Annotated[int, Meta(ge=1, le=100_000)]


class Settings(Struct, kw_only=True, forbid_unknown_fields=True):
    format: Annotated[int, Meta(ge=1, le=1)] = 1
    state: Annotated[str, Meta(pattern="^/[^,\0]+$")]  # a comma would split a target in two
    baseline: Annotated[str, Meta(min_length=1)]  # until the first promotion
    candidate: str = ""
    candidate_command: tuple[str, ...] = ()  # prints the candidate
    gate_arguments: tuple[str, ...] = ()
    promote: bool = False
    timeout_hours: Annotated[float, Meta(gt=0, le=1000)] = 12
    keep_days: _Positive = 90
    keep_runs: _Positive = 30
    keep_images: _Positive = 3

    def __post_init__(self) -> None:
        if bool(self.candidate) == bool(self.candidate_command):
            raise ValueError("give either a candidate or a candidate_command")


def read_settings(path: Path) -> Settings:
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=Settings)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        why = getattr(error, "strerror", None) or error
        raise InputError(
            f"cannot read the settings {path}: {why}. playbooks/nightly.yml writes them."
        ) from None
