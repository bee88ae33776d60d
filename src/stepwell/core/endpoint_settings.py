"""Settings that name an endpoint and its key, without ever holding the key."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator


def _plain_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("it must begin with http:// or https://")
    if parts.username or parts.password or parts.query:
        raise ValueError("a URL gets saved, so put credentials in the variable named by the -key-env flag beside it")
    return url


def _variable_name(name: str) -> str:
    if not (name.isidentifier() and name.isupper()):
        raise ValueError("give the upper-case name of an environment variable, never the key itself")
    return name


EndpointUrl = Annotated[str, AfterValidator(_plain_url)]
KeyVariable = Annotated[str, AfterValidator(_variable_name)]
