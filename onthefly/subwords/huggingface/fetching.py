"""Finding a tokenizer's files: on the disk, on the hub, or among the assets."""

import logging
import os
import re
from contextlib import suppress
from pathlib import Path

from onthefly.chain.assets import Assets
from onthefly.errors import DataError, import_extra
from onthefly.files import expand, read_bytes

log = logging.getLogger(__name__)
FILE_NAME, CONFIG_NAME, TEMPLATE_NAME = "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"
PURPOSE = "the transform huggingface"


def read_files(assets: Assets, name: str) -> tuple[bytes, bytes | None, bytes | None]:
    """The tokenizer, and the config and the chat template that are beside it.

    They are fetched together, so a checkpoint that has the tokenizer alone never gets the others later.
    """
    if name not in assets.files:
        path, on_hub = _locate(name)
        assets.files[name] = read_bytes(path, "Save the tokenizer there with save_pretrained.")
        for other in (CONFIG_NAME, TEMPLATE_NAME) if path.name == FILE_NAME else ():
            found = path.with_name(other)
            if on_hub and not found.is_file() and not _note_of_absence(found).exists():
                found = _download_optional(name, found)
            if found.is_file():
                assets.files[f"{name}/{other}"] = read_bytes(found)
    return assets.files[name], assets.files.get(f"{name}/{CONFIG_NAME}"), assets.files.get(f"{name}/{TEMPLATE_NAME}")


def _locate(name: str) -> tuple[Path, bool]:
    """A file, a folder with one in it, or else the name of a model on the hub; and whether it is the last."""
    path = expand(name)
    if path.is_dir():
        return path / FILE_NAME, False
    if path.exists() or name.endswith(".json") or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):
        return path, False
    if cached := _in_hub_cache(name):
        return cached, True
    hub = import_extra("huggingface_hub", "huggingface", PURPOSE)
    try:
        return Path(hub.hf_hub_download(name, FILE_NAME)), True
    except Exception as error:  # which kinds depends on the hub's HTTP library
        raise DataError(
            f"{name} is no file, and its {FILE_NAME} cannot be downloaded from Hugging Face "
            f"({type(error).__name__}). Check the name, or download the file and give its path."
        ) from error


def _in_hub_cache(name: str) -> Path | None:
    """By the cache's documented layout, since importing the hub's client and asking it take longer than all the rest.

    A job also keeps its tokenizer that way if the model's authors change it.
    """
    caches = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    home = os.environ.get("HF_HOME", f"{caches}/huggingface")
    cache = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    model = expand(cache) / f"models--{name.replace('/', '--')}"
    try:
        path = model / "snapshots" / (model / "refs" / "main").read_text().strip() / FILE_NAME
        return path if path.is_file() else None
    except OSError:
        return None


def _note_of_absence(in_snapshot: Path) -> Path:
    """The empty file by which the hub's cache remembers that a model lacks a file."""
    return in_snapshot.parents[2] / ".no_exist" / in_snapshot.parent.name / in_snapshot.name


def _download_optional(name: str, wanted: Path) -> Path:
    """From the tokenizer's own revision. The path is no file's if the model lacks it."""
    hub = import_extra("huggingface_hub", "huggingface", PURPOSE)
    try:
        return Path(hub.hf_hub_download(name, wanted.name, revision=wanted.parent.name))
    except Exception as error:
        if getattr(getattr(error, "response", None), "status_code", None) == 404:
            with suppress(OSError):  # the client leaves no note if a mirror answered
                _note_of_absence(wanted).parent.mkdir(parents=True, exist_ok=True)
                _note_of_absence(wanted).touch()
        elif wanted.name == CONFIG_NAME:
            log.warning(
                "%s of %s cannot be downloaded (%s), so the start, end and pad tokens are chosen by their names.",
                *(wanted.name, name, type(error).__name__),
            )
        return Path()
