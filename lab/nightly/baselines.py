"""baselines.json: every promotion so far. The last one is the baseline."""

import os
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from lab.errors import LabError
from lab.results.folder import to_json

_FILE = "baselines.json"


class Promotion(Struct, kw_only=True):
    target: str  # names the very bytes that passed
    given_as: str
    run: str  # the name of the run that it passed
    time: datetime


class _Baselines(Struct):
    format: int
    promotions: list[Promotion]


def promotions(state: Path) -> list[Promotion]:
    """A damaged file is an error: falling back to the first baseline would hide all promotions."""
    try:
        return msgspec.json.decode((state / _FILE).read_bytes(), type=_Baselines).promotions
    except FileNotFoundError:
        return []
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise LabError(
            f"cannot read {state / _FILE}: {error}. Restore it, or remove it to start anew."
        ) from None


def record(state: Path, promotion: Promotion) -> None:
    draft = state / f".{_FILE}.draft"
    with draft.open("wb") as file:
        file.write(to_json(_Baselines(1, [*promotions(state), promotion])))
        file.flush()
        os.fsync(file.fileno())
    draft.rename(state / _FILE)
