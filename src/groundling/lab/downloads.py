"""Fetch the models ahead of time."""

from pathlib import Path

from groundling import defaults
from groundling.errors import GroundlingError
from groundling.lab.arguments import File


def download(
    *, model: File | None = defaults.MODEL, probe: File | None = None, verifier: File | None = None
) -> list[Path]:
    """Load all that these settings may need, and return the folders that now hold it.

    The first is the hub's cache. The second has the conversions, which only save time.
    """
    from huggingface_hub import constants
    from platformdirs import user_cache_path

    from groundling.monitor import Monitor
    from groundling.support.models.embedding import SentenceEncoder

    monitor = Monitor.load(model, probe=probe, verifier=verifier, device="cpu")
    if loader := monitor._setup.verification:
        SentenceEncoder(defaults.ENCODER, "cpu")
        loader.load_all()
        loader.load(defaults.FAST)  # for other languages
        for failure in loader.failures.values():
            raise GroundlingError(failure)
    return [Path(constants.HF_HUB_CACHE), user_cache_path("groundling")]
