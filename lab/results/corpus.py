"""The corpus: a file with the plans that earlier searches found worth looking near."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from lab.errors import InputError
from lab.plan.generator.draft import Draft
from lab.plan.generator.fields import TOPOLOGIES
from lab.results.folder import check_writable, write_whole

_MOST_FOUND, _MOST_LEADS, _MOST_BYTES = 48, 500, 16 * 2**20


class Corpus(NamedTuple):
    found: Sequence[Draft] = ()  # every search screens these first, for figures and then for bytes
    leads: Sequence[Draft] = ()


class _Corpus(msgspec.Struct, kw_only=True):
    format: int
    plans: list[msgspec.Raw]
    found: list[msgspec.Raw] = []


def read(path: Path) -> Corpus:
    """A file that does not exist yet has no plans."""
    check_writable(path.parent, "--corpus")
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"it is larger than {_MOST_BYTES >> 20} MiB")
        stored = msgspec.json.decode(path.read_bytes(), type=_Corpus)
        if stored.format != 1:
            raise InputError(f"it has format {stored.format}, and this tcplab reads format 1")
        found, leads = (
            [msgspec.json.decode(each, type=Draft) for each in kind]
            for kind in (stored.found[:_MOST_FOUND], stored.plans[:_MOST_LEADS])
        )
        for draft in found + leads:
            if draft.topology not in TOPOLOGIES:
                raise InputError(f"there is no topology {draft.topology!r}")
            draft.plan()
    except FileNotFoundError:
        return Corpus()
    except (OSError, TypeError, msgspec.DecodeError, InputError) as error:
        why = getattr(error, "strerror", None) or error
        raise InputError(
            f"cannot read the corpus {path}: {why}. Without the file, the search starts anew."
        ) from None
    return Corpus(found, leads)


def write(path: Path, corpus: Corpus) -> None:
    found, leads = ([*map(msgspec.Raw, dict.fromkeys(map(msgspec.json.encode, each)))] for each in corpus)
    stored = _Corpus(format=1, plans=leads[:_MOST_LEADS], found=found[:_MOST_FOUND])
    write_whole(path, msgspec.json.encode(stored) + b"\n")
