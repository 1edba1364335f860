"""Read a model's folder on the Hugging Face Hub by range requests. Nothing is saved."""

import json
import logging
import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

import msgspec

from dtprobe.core.problems import InputError
from dtprobe.core.text import size
from dtprobe.models.folders import Folder, Found
from dtprobe.models.hub_cache import HUB_PREFIX, HubName, parse_hub_name
from dtprobe.system import debug
from dtprobe.system.jsonfiles import ContentError

TIMEOUT_SECONDS = 20
# The wait doubles each time, so a host that refuses connections is given up after four seconds.
RETRIES, FIRST_WAIT_SECONDS = 4, 0.25
_REQUESTS_AT_ONCE = 16
_MAX_LISTING_BYTES = 64 << 20
_LOG_IN = "run `hf auth login` or set HF_TOKEN"


class _ListedFile(msgspec.Struct):
    rfilename: str


class _Listing(msgspec.Struct):
    """The part of the answer to /api/models that is used here."""

    id: str
    sha: str | None = None
    siblings: list[_ListedFile] | None = None


@contextmanager
def open_folder(name: str) -> Iterator[tuple[Folder, str | None]]:
    """Yield the folder that `hf://...` names. If it names a file, yield that file's name too."""
    wanted = parse_hub_name(name.removeprefix(HUB_PREFIX).removeprefix("models/"))
    if wanted is None:
        hint = f"Write {HUB_PREFIX}org/name. You may add @revision, and then /path."
        raise InputError(f"{name} is not a model's name", hint)
    _check_endpoint()
    headers = _request_headers()
    logger = logging.getLogger("huggingface_hub.utils._http")
    logger.addFilter(_is_worth_showing)
    try:
        yield _find(wanted, headers)
    finally:
        logger.removeFilter(_is_worth_showing)


def _check_endpoint() -> None:
    """Refuse a password that would be taken for a host or a port, which errors then quote."""
    if re.search("://.*[/?#].*@", os.environ.get("HF_ENDPOINT", ""), re.DOTALL):
        hint = "In a URL, write / as %2F, ? as %3F and # as %23."
        raise InputError("the password in HF_ENDPOINT holds a character that must be escaped", hint)


def _request_headers() -> dict[str, str]:
    try:
        from huggingface_hub import utils
    except ImportError:
        message = f"{HUB_PREFIX} needs huggingface_hub: pip install 'dtprobe[hub]'"
        raise InputError(message) from None
    headers: dict[str, str] = utils.build_hf_headers()
    # The HTTP library would refuse such a token too, but with a message that quotes it.
    if not re.fullmatch("[ -~]*", headers.get("authorization", "")):
        message = "the Hugging Face token holds a control character or a letter that is not ASCII"
        raise InputError(message, f"Copy the token again, then {_LOG_IN}.")
    return headers


def _is_worth_showing(record: logging.LogRecord) -> bool:
    """Show only why the client waits for long. Its other lines quote URLs with their passwords."""
    debug.trace(f"hub: {record.getMessage().partition(' while requesting ')[0]}")
    return record.getMessage().startswith("Rate limited")


def _find(wanted: HubName, headers: dict[str, str]) -> tuple[Folder, str | None]:
    from huggingface_hub import constants

    url = f"{constants.ENDPOINT}/api/models/{wanted.repository}"
    if wanted.revision != "main":
        url += f"/revision/{quote(wanted.revision, safe='')}"
    with _short_errors(wanted):
        listing = msgspec.json.decode(_get(url, headers, 0, _MAX_LISTING_BYTES)[0], type=_Listing)
    files = frozenset(each.rfilename for each in listing.siblings or ())
    # All files are read at one commit, even if the branch moves meanwhile.
    folder = HubFolder(wanted._replace(revision=listing.sha or wanted.revision), files, headers)
    if wanted.inside in files:
        inside, file = posixpath.split(wanted.inside)
        return replace(folder, place=folder.place._replace(inside=inside)), file
    if wanted.inside and not any(file.startswith(f"{wanted.inside}/") for file in files):
        raise InputError(f"{HUB_PREFIX}{wanted.repository} has no {wanted.inside}")
    return folder, None


# Without a repr, since the headers hold the token.
@dataclass(frozen=True, repr=False)
class HubFolder:
    place: HubName
    # The path of every file in the repository.
    files: frozenset[str]
    headers: dict[str, str]

    def path(self, name: str) -> str:
        return HUB_PREFIX + posixpath.join(self.place.repository, self.place.inside, name)

    def names(self) -> Collection[str]:
        paths = map(posixpath.split, self.files)
        return {name for folder, name in paths if folder == self.place.inside}

    def subfolders(self) -> Collection[str]:
        paths = (posixpath.split(posixpath.dirname(file)) for file in self.files)
        return {name for parent, name in paths if name and parent == self.place.inside}

    def child(self, name: str) -> Folder:
        inside = posixpath.join(self.place.inside, name)
        return replace(self, place=self.place._replace(inside=inside))

    def json(self, name: str, limit: int) -> bytes:
        data, file_size = self.read(name, 0, limit)
        if file_size > limit:
            raise ContentError(f"it is larger than the limit of {size(limit)}")
        return data.decode(json.detect_encoding(data)).encode()

    def read(self, name: str, start: int, count: int) -> tuple[bytes, int]:
        from huggingface_hub import hf_hub_url

        file = posixpath.join(self.place.inside, name)
        ranged = {"Range": f"bytes={start}-{start + count - 1}", "Accept-Encoding": "identity"}
        with _short_errors(self.place, file):
            url = hf_hub_url(self.place.repository, file, revision=self.place.revision)
            return _get(url, self.headers | ranged, start, count)

    def size(self, name: str) -> int:
        return self.read(name, 0, 1)[1]

    def each(self, read: Callable[[str], Found], names: Sequence[str]) -> list[Found]:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            return list(pool.map(read, names))


def _get(url: str, headers: dict[str, str], start: int, count: int) -> tuple[bytes, int]:
    """Return up to `count` bytes from `start`, and the size of the whole file.

    The client retries until an answer begins. An answer that then breaks off is asked for again.
    """
    from huggingface_hub.utils import hf_raise_for_status, http_stream_backoff

    retries_left = RETRIES
    while True:
        with http_stream_backoff(
            "GET",
            url,
            headers=headers,
            timeout=TIMEOUT_SECONDS,
            max_retries=RETRIES,
            base_wait_time=FIRST_WAIT_SECONDS,
        ) as response:
            if response.status_code == 416:  # the file ends before `start`
                return b"", start
            hf_raise_for_status(response)
            try:
                return _body(response, start, count)
            # The HTTP library, and so the class of its errors, depends on the client's version.
            except Exception:
                if not retries_left:
                    raise
                retries_left -= 1


def _body(response: Any, start: int, count: int) -> tuple[bytes, int]:
    # A mirror may ignore the range and send the whole file, which is dropped once enough has come.
    skip, data = 0 if response.status_code == 206 else start, bytearray()
    for chunk in response.iter_bytes():
        data += chunk
        if len(data) > skip + count:
            break
    stated = response.headers.get("Content-Range") or response.headers.get("Content-Length")
    file_size = int(stated.rpartition("/")[2]) if stated else len(data)
    return bytes(data[skip : skip + count]), file_size


@contextmanager
def _short_errors(place: HubName, file: str = "") -> Iterator[None]:
    """Turn the client's errors into one line each. Their own text may quote a secret."""
    from huggingface_hub import constants, errors

    name = HUB_PREFIX + place.repository
    host = re.sub("://.*@", "://", constants.ENDPOINT, flags=re.DOTALL).rpartition("@")[2]
    try:
        yield
    except errors.GatedRepoError:
        raise InputError(f"{name} is gated: accept its terms on the Hub, then {_LOG_IN}") from None
    except errors.RepositoryNotFoundError:
        advice = f"if it is private, {_LOG_IN}"
        if "/" not in place.repository:
            advice = f"put its organisation in front, as in {HUB_PREFIX}ORG/{place.repository}"
        raise InputError(f"{name} was not found; {advice}") from None
    except errors.RevisionNotFoundError:
        raise InputError(f"{name}: the revision {place.revision} was not found") from None
    except errors.EntryNotFoundError:
        raise InputError(f"{name}: {file} was not found") from None
    except errors.OfflineModeIsEnabled:
        raise InputError(f"{name} needs the network, and HF_HUB_OFFLINE is set") from None
    except errors.HFValidationError:
        raise InputError(f"{name} is not a model's name") from None
    except errors.HfHubHTTPError as cause:
        status = f"{cause.response.status_code} {cause.response.reason_phrase}"
        advice = f"; {_LOG_IN}" if cause.response.status_code in (401, 403) else ""
        raise InputError(f"{name}: the Hub answered {status}{advice}") from None
    except (ValueError, msgspec.DecodeError):  # a proxy has sent its own page
        raise InputError(f"{name}: {host} does not answer as the Hub does") from None
    except Exception as cause:
        raise InputError(f"{name}: cannot reach {host}: {_system_reason(cause)}") from None


def _system_reason(cause: BaseException) -> str:
    """Return the operating system's reason for a failed request, or else the error's class."""
    inner: BaseException | None = cause
    while inner is not None:
        if isinstance(inner, OSError) and inner.strerror:
            return inner.strerror
        inner = inner.__cause__ or inner.__context__
    name = type(cause).__name__
    return "the connection was dropped" if name == "RemoteProtocolError" else name
