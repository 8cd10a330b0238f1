"""Finding a tokenizer's files: on the disk, on the hub, or among the assets."""

import logging
import re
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
            found = _download_optional(name, other) if on_hub and not found.is_file() else found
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
    hub = import_extra("huggingface_hub", "huggingface", PURPOSE)
    try:
        return Path(hub.hf_hub_download(name, FILE_NAME)), True
    except Exception as error:  # which kinds depends on the hub's HTTP library
        raise DataError(
            f"{name} is no file, and its {FILE_NAME} cannot be downloaded from Hugging Face "
            f"({type(error).__name__}). Check the name, or download the file and give its path."
        ) from error


def _download_optional(name: str, file: str) -> Path:
    """The path is no file's if the model lacks it."""
    hub = import_extra("huggingface_hub", "huggingface", PURPOSE)
    try:
        return Path(hub.hf_hub_download(name, file))
    except Exception as error:
        if file == CONFIG_NAME:
            log.warning(
                "%s of %s cannot be downloaded (%s), so the start, end and pad tokens are chosen by their names.",
                *(file, name, type(error).__name__),
            )
        return Path()
