"""Sends requests to S3, tries them again, and words their failures without the credentials."""

import os
import random
import re
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from fusion_engine.basics.errors import DataError

# How long a lost connection is tried again. The first contact is brief, since a wrong endpoint is likelier.
_PATIENCE_S, _FIRST_PATIENCE_S = 60.0, 5.0
_QUICK_RETRIES, _UPLOAD_TIMEOUT = 3, "10m"
_CREDENTIALS = "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN, and what they permit."
_SETTINGS = "Check the network, AWS_ENDPOINT_URL and AWS_REGION."
_jitter = random.Random()


class S3Error(DataError):
    """S3 can't be reached, or refuses. This says nothing against the data there."""


class Stored(NamedTuple):
    """An object's bytes, and the ETag that changes when they do."""

    size: int
    tag: str


class Client:
    """One bucket, with the credentials and endpoint that the AWS_* variables named when it was made."""

    def __init__(self, bucket: str, variables: dict[str, str]) -> None:
        try:
            from obstore.store import S3Store
        except ImportError:
            raise S3Error("Stores on S3 need obstore. Run: pip install obstore") from None
        self.bucket, self._patience_s = bucket, _FIRST_PATIENCE_S
        is_plain = any("ENDPOINT" in name and text.startswith("http://") for name, text in variables.items())
        # As keywords, since `client_options` would drop all that the variables say about connections.
        options: Any = {"retry_config": {"max_retries": _QUICK_RETRIES}}
        options |= {"allow_http": True} if is_plain and "AWS_ALLOW_HTTP" not in variables else {}
        slow = {} if "AWS_TIMEOUT" in variables else {"timeout": _UPLOAD_TIMEOUT}
        self._reading = self._tried("", lambda: S3Store(bucket, **options))
        self._writing = self._tried("", lambda: S3Store(bucket, **options | slow))

    def list(self, prefix: str) -> dict[str, Stored]:
        found = self._tried(prefix, lambda: self._reading.list(prefix or None, chunk_size=1000).collect())
        self._patience_s = _PATIENCE_S
        return {entry["path"]: Stored(entry["size"], entry["e_tag"]) for entry in found}

    def get(self, key: str, tag: str | None = None, span: tuple[int, int] | None = None) -> Any:
        """Return the bytes, or those from a start to an end, if the object still has this tag."""
        options = {name: value for name, value in {"if_match": tag, "range": span}.items() if value}
        return self._tried(key, lambda: self._reading.get(key, options=options).bytes())

    def put(self, key: str, content: bytes | Path) -> str:
        """Write the object, whole or not at all, and return its tag."""
        return self._tried(key, lambda: self._writing.put(key, content, use_multipart=False)["e_tag"])

    def delete(self, *keys: str) -> None:
        self._tried("", lambda: self._writing.delete(keys))

    def _tried(self, key: str, request: Callable[[], Any]) -> Any:
        """obstore itself tries again only briefly, and not at all if a listing breaks off."""
        from obstore.exceptions import BaseError

        began = time.monotonic()
        while True:
            try:
                return request()
            except (BaseError, FileNotFoundError, ValueError) as error:
                failure, may_pass = _explained(str(error))
            if not may_pass or (waited_s := time.monotonic() - began) > self._patience_s:
                # Raised outside the handler: obstore's text quotes the server, which may quote credentials.
                raise S3Error(f"s3://{self.bucket}/{key}: {failure}")
            time.sleep((waited_s + 0.1) * _jitter.uniform(0.2, 0.5))


def _explained(text: str) -> tuple[str, bool]:
    """Return a failure in the user's terms, and whether it may pass by itself."""
    status, code = re.search(r"status code: (\d{3})", text), re.search(r"<Code>(\w+)</Code>", text)
    answer = code[1] if code else status[1] if status else ""
    if "latest/api/token" in text or "latest/meta-data" in text:
        return "no credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.", False
    if "redirect" in text.lower():
        return "the bucket is in another region. Set AWS_REGION.", False
    if answer == "NoSuchBucket":
        return "there is no such bucket. Check its name, or make it first.", False
    if status is None:
        if "builder error" in text or "HTTP error" not in text:
            return "the address or an AWS_* variable is not valid. Check them.", False
        return f"the server can't be reached. {_SETTINGS}", True
    if status[1] in ("404", "412"):
        return "it has changed since the store was opened. Open it again.", False
    if status[1] in ("401", "403") or "Token" in answer:
        return f"access is refused ({answer}). {_CREDENTIALS}", False
    may_pass = status[1].startswith("5") or status[1] in ("408", "429")
    return f"the server answers {answer}. {_SETTINGS}", may_pass


def client_for(bucket: str) -> Client:
    return _client(bucket, tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_")))


@cache
def _client(bucket: str, variables: tuple[tuple[str, str], ...]) -> Client:
    return Client(bucket, dict(variables))
