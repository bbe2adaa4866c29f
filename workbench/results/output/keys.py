"""The keys that tell whether two outputs are for the same model."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from workbench.files import absolute, digest

CONTENT_PREFIX = "content:"
_ORIGIN_PREFIX = "path:"
_KEY_DIGITS = 12  # Reports of earlier releases hold this much of the same digest.


def model_keys(files: Sequence[Path], *, origin: str | None = None) -> list[str]:
    """Return the keys by which a model is recognized. `files` are its graph, then its weights.

    Two outputs are for the same model if they share a key. One key comes from the content, so a
    moved copy is the same model. The other comes from the path, so a new version is too.
    `origin` stands for the path where the files are temporary, as those of an export are.
    """
    if not files:
        return []
    if not origin:
        origin = str(absolute(files[0]).resolve())
    return [content_key(digest(file) for file in files), origin_key(origin)]


def origin_key(origin: str) -> str:
    """Return a key that all versions of a model share. `origin` is its path, or a description."""
    # Records travel with reports, so they must not hold the text itself.
    hashed = hashlib.sha256(origin.encode(errors="surrogatepass"))
    return _ORIGIN_PREFIX + hashed.hexdigest()[:_KEY_DIGITS]


def content_key(digests: Iterable[str]) -> str:
    """Return the key of one version of a model, from the digests of its files."""
    hashed = hashlib.sha256("".join(digests).encode())
    return CONTENT_PREFIX + hashed.hexdigest()[:_KEY_DIGITS]


def content_keys_in(keys: Iterable[str]) -> set[str]:
    """Return those of the keys that come from a model's content."""
    return {key for key in keys if key.startswith(CONTENT_PREFIX)}
