"""Find a model on this machine, by its path or by its name in the Hugging Face cache."""

import os
import re
from typing import NamedTuple

from dtprobe.core.problems import InputError
from dtprobe.core.text import listing

HUB_PREFIX = "hf://"
_WORD = r"\w[\w.-]{0,95}"
_HUB_NAME = rf"({_WORD}(?:/{_WORD})?)(?:@(refs/pr/[0-9]+|\w[\w.-]{{0,199}}))?(?:/(.*))?"
_FILE_ENDING = r"\.(json|safetensors|gguf|bin|pt|pth|pt2|ckpt|onnx|py)$"


class HubName(NamedTuple):
    repository: str
    revision: str
    # The path of a file or folder in the repository. It is empty for the whole repository.
    inside: str


def parse_hub_name(name: str) -> HubName | None:
    """Split `org/name@revision/path`, whose revision and path are optional."""
    match = re.fullmatch(_HUB_NAME, name, re.ASCII)
    if not match or ".." in name.split("/"):
        return None
    return HubName(match[1], match[2] or "main", (match[3] or "").strip("/"))


def locate(name: str) -> str:
    """Return the local path of a model's folder or file. This never uses the network."""
    if name.startswith(HUB_PREFIX):
        hint = f"Download it first: hf download {name.removeprefix(HUB_PREFIX)}"
        raise InputError(f"{name} is on the Hub, and a local copy is needed", hint)
    if os.path.isdir(os.path.join(name, "snapshots")) and "models--" in os.path.abspath(name):
        return _snapshot(name, "main") or name
    if name == "-" or not (why_missing := _why_missing(name)):
        return name
    if not name:
        raise InputError("the model's name is empty")
    wanted = parse_hub_name(name)
    if wanted and (path := _cached(wanted)):
        return path
    if not wanted or re.search(_FILE_ENDING, wanted.repository):
        raise InputError(f"{name}: {why_missing}", _hint_for_web_address(name))
    message = f"{name}: {why_missing}, and it is not in the Hugging Face cache ({_cache_root()})"
    raise InputError(message, _hint_for_absent(name, wanted.repository))


def _cache_root() -> str:
    """Find the cache as huggingface_hub's constants.py does."""
    home = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    default = os.path.join(os.environ.get("HF_HOME") or home, "hub")
    chosen = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE") or default
    return os.path.expandvars(os.path.expanduser(chosen))


def _cached(wanted: HubName) -> str | None:
    folder = os.path.join(_cache_root(), "--".join(["models", *wanted.repository.split("/")]))
    if not (snapshot := _snapshot(folder, wanted.revision)):
        return None
    path = os.path.join(snapshot, wanted.inside) if wanted.inside else snapshot
    return path if os.path.exists(path) else None


def _snapshot(repository: str, revision: str) -> str | None:
    snapshots = os.path.join(repository, "snapshots")
    try:
        commits, pointer = os.listdir(snapshots), os.path.join(repository, "refs", revision)
        if os.path.isfile(pointer):
            with open(pointer, encoding="utf-8") as file:
                commits = list({file.read(200).strip()} & {*commits})
        elif revision != "main":
            commits = [each for each in commits if each.startswith(revision)]
    except (OSError, ValueError):
        return None
    if len(commits) > 1:
        hint = f"Name one of its snapshots, or add @COMMIT to the model's name: {snapshots}"
        raise InputError(f"{repository} holds several revisions, and none is {revision}", hint)
    return os.path.join(snapshots, commits[0]) if commits else None


def _why_missing(path: str) -> str | None:
    try:
        os.stat(path)
    except (OSError, ValueError) as cause:
        return getattr(cause, "strerror", None) or str(cause)
    return None


def _hint_for_web_address(name: str) -> str | None:
    link = re.match(rf"https?://(?:huggingface|hf)\.co/({_WORD}/{_WORD})", name)
    return link and f"A model on the Hub is written {HUB_PREFIX}{link[1]}."


def _hint_for_absent(name: str, repository: str) -> str:
    if "/" in repository:
        remote = f"`dtprobe policy` can also read {HUB_PREFIX}{name} on the Hub"
        return f"`hf download {repository}` fetches it. {remote}."
    import glob

    folders = glob.glob(f"models--*--{repository}*", root_dir=_cache_root())
    if cached := sorted(each.removeprefix("models--").replace("--", "/") for each in folders):
        return f"Did you mean {listing(cached, 4, last='or')}?"
    return "Give the model's path, or its name with the organisation, as in google/gemma-3-4b-it."
