"""URLs without their secrets."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

HIDDEN = "?<hidden>"
_URL = re.compile(r"(?<![\w+.-])[A-Za-z][\w+.-]{1,30}://\S*[^\s.,:;)'\"]")


def public_url(url: str) -> str:
    """Without its password and its query, which may be a signature. Outside HTTP, `?` and `name@` have other uses."""
    if url.lower().startswith(("http://", "https://")):
        return re.sub(r"(?s)\?.*?(?=::|\Z)", "", re.sub(r"(?<=://)[^/?]*@", "", url, count=1))
    return re.sub(r"(?s)\?(?=[^/]*=).*?(?=::|\Z)", "", re.sub(r"(?<=://)[^/]*:[^/]*@", "", url, count=1))


def without_secrets(text: str) -> str:
    return _URL.sub(lambda found: public_url(found[0]), text)


def reason_for(error: object, url: str) -> str:
    """What a library says about `url`. It may quote the secrets in any form, also apart from the rest."""
    reason = without_secrets(f"{type(error).__name__}: {error}".replace(url, public_url(url)))
    login = re.match(r"[^/]*//[^/:]*:([^/]*)@", url)
    values = [part.partition("=")[2] for part in url.partition("?")[2].split("&")]
    for secret in [*(login.groups() if login else ()), *(value for value in values if len(value) > 5)]:
        if secret:
            reason = reason.replace(secret, "…").replace(unquote(secret), "…")
    return reason.rstrip(": .")


def with_hidden_urls(value: Any, key: str = "") -> Any:
    """A config's values, with `HIDDEN` in place of the secrets in its corpora's URLs."""
    if isinstance(value, Mapping):
        return {name: with_hidden_urls(item, str(name)) for name, item in value.items()}
    if not key.startswith("path_"):
        return value
    if isinstance(value, list):
        return [with_hidden_urls(item, key) for item in value]
    if isinstance(value, str) and _URL.match(value) and (public := public_url(value)) != value:
        return re.sub(r"(?=::(?![^\[]*\]))|\Z", HIDDEN, public, count=1)
    return value
