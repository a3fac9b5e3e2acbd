"""What may go. Only folders that the lab itself made and named are ever considered."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path

from lab.nightly.baselines import Promotion
from lab.nightly.settings import Settings
from lab.nightly.staging import IMAGES, STAGED_NAME

RESULTS = "results"
KEEP = "keep"  # a file of this name protects the folder that holds it
_RUN_NAME = re.compile(r"\d{8}T\d{6}Z-[a-z]+-[0-9a-f]{6}")


def expired(settings: Settings, promotions: Sequence[Promotion], now: datetime) -> list[Path]:
    state = Path(settings.state)
    runs = sorted(run for run in _folders(state / RESULTS, _RUN_NAME) if (run / "run.json").is_file())
    oldest = f"{now - timedelta(days=settings.keep_days):%Y%m%dT%H%M%SZ}"
    proofs = {promotion.run for promotion in promotions}
    old_runs = [run for run in runs[: -settings.keep_runs] if run.name < oldest and run.name not in proofs]

    in_use = [settings.baseline, settings.candidate, *(p.target for p in promotions[-settings.keep_images :])]
    images = [
        image
        for image in _folders(state / IMAGES, STAGED_NAME)
        if not any(image.name in target for target in in_use)
    ]
    # Of those that failed, the newest stay for a look at why.
    failed = [image for image in images if not any(image.name in p.target for p in promotions)]
    newest = sorted(failed, key=lambda image: image.stat().st_mtime_ns)[-settings.keep_images :]
    old_images = [image for image in images if image not in newest]
    return [folder for folder in (*old_runs, *old_images) if not (folder / KEEP).exists()]


def _folders(parent: Path, name: re.Pattern[str]) -> list[Path]:
    return [p for p in parent.glob("*") if name.fullmatch(p.name) and p.is_dir() and not p.is_symlink()]
