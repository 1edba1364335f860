"""Find a card by its name, as people type it or as a driver reports it."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from dtprobe.catalog import gpus
from dtprobe.catalog.cards import CARDS, Card
from dtprobe.core.problems import InputError
from dtprobe.core.text import listing

# Words that show only the vendor. They keep a Tesla M4 from being taken for Apple's M4.
_BRANDS = {
    "nvidia": "NVIDIA", "geforce": "NVIDIA", "tesla": "NVIDIA", "grid": "NVIDIA",
    "amd": "AMD", "radeon": "AMD", "instinct": "AMD", "intel": "Intel", "apple": "Apple",
    "macbookpro": "Apple", "macbookair": "Apple", "macbook": "Apple", "macstudio": "Apple",
    "macmini": "Apple", "macpro": "Apple", "imac": "Apple",
}  # fmt: skip
# Words that may be left out if only one card then matches, as in `4090` or `W7900`.
_SERIES = re.compile("rtx|gtx|^gt|^rx|^arc|quadro|pro|ada|blackwell|jetson|agx|laptop")
# Words that change neither architecture nor memory.
_FILLER = re.compile(
    "graphics|gpus?|generation|edition|datacenter|tensorcore|corporation|accelerator|^[hd]gx(?=.\\d)"
    "|pcie|sxm[2-6]?|hbm[23]?e?|nvlink|oam|dgxs|fhhl|active|oem|series|(?<=x)[vh]f$"
    "|founders|(?<=[0-9ir])fe$|collectors|lhr|litehashrate|rev\\.a|vws|developerkit"
)
_LAPTOP = re.compile("mobile|notebook|(?:with)?maxq(?:design)?")
# The text that tools print around a name. Each pattern's group is the name.
_WRAPPED = (
    r".*\[(?!amd/ati]|[0-9a-f]{4}(?::[0-9a-f]{4})?])([^][]+)].*",  # lspci
    r"gpu [0-9]+: (.+?)(?: \(uuid: .*)?",  # nvidia-smi -L
    r"(.+)/pcie/sse2",  # OpenGL's renderer
    r"(?:chipset model|chip|card series|marketing name|card name) *: *(.+)",
    r".*\bryzen .* w(?:/|ith) (radeon .+)",
    r"(.+?) \(?[0-9]+[- ]core gpu\)?",
    r"(.+) mxgpu",
    r"(.+) \(mcm\) oam .*",
)
# A slice of a card, with its size: `MIG 1g.10gb`, or a vGPU's `-24Q`.
_SLICE = re.compile(
    r"(.+?)(?:[ _-]+(?:mig[ _-]+)?(?:\dc\.)?\dg\.(\d{1,3})gb(?:[+.-]\w+)*"
    r"|(?:-\d)?-(\d{1,3})[abcq](?:me)?)",
    re.ASCII,
)


class SizedCard(NamedTuple):
    card: Card
    # In GiB. It is None if the name gives no size and the card has none or several.
    size: int | None

    @property
    def name(self) -> str:
        """The card's name, with the size unless that is the card's only one."""
        settled = self.size is None or self.card.sizes == (self.size,)
        return self.card.name + ("" if settled else f" {self.size}GB")


class _Key(NamedTuple):
    """A name taken apart: `GeForce RTX 4090` has the model 4090, the series rtx, and NVIDIA."""

    model: str
    series: frozenset[str]
    vendors: frozenset[str]


def find(spelling: str) -> SizedCard:
    text = spelling.strip().lower()
    # One word, such as T4, has nothing around it.
    for pattern in () if text.isalnum() else _WRAPPED:
        text = inner[1] if (inner := re.fullmatch(pattern, text)) else text
    if part := _SLICE.fullmatch(text):
        card, share = find(part[1]).card, int(part[2] or part[3])
        if not 0 < share <= max(card.sizes, default=share):
            raise _wrong_size(spelling, card)
        return SizedCard(card, share)
    other_size = None
    for name, size in _readings(text):
        named = _named(_key(name))
        if len(named) > 1:
            names = listing([f"{card.name} ({card.arch})" for card in named])
            raise InputError(f"{spelling!r} names more than one card: {names}", "Name one in full.")
        for card in named:
            if size is None:
                return SizedCard(card, card.sizes[0] if len(card.sizes) == 1 else None)
            if size in card.sizes or not card.sizes or _is_usable_part(size, card):
                return SizedCard(card, size)
            other_size = other_size or card
    if other_size:
        raise _wrong_size(spelling, other_size)
    hint = "Name a card (T4, RTX 4090, MI300X) or an architecture (sm_75, 7.5, gfx90a)."
    if "[" in spelling and "/" in text:
        hint = "lspci has one name for several cards. Name yours, as its driver does."
    elif archs := _generation(text):
        hint = f"That is a generation. Name a card, or its architecture: {either(archs)}."
    elif near := _similar_names(text):
        hint = f"Did you mean {either(near)}? Or give its architecture, such as sm_75 or gfx90a."
    raise InputError(f"{spelling!r} is not a known card or GPU architecture", hint)


def short_name(name: str) -> str:
    """Return the name as one word that `find` accepts, such as `RTX-4090`."""
    brand = r"^(GeForce|Tesla|Instinct|Radeon(?= [RPA])|Data Center GPU) "
    return re.sub("[ /]", "-", re.sub(brand, "", name))


def either(choices: Sequence[object]) -> str:
    return listing([*map(str, choices)], limit=len(choices), last="or")


def _is_usable_part(size: int, card: Card) -> bool:
    """Return whether a size is what ECC leaves of the card's, as clouds write `T4 15GB`."""
    return len(card.sizes) == 1 and card.sizes[0] * 11 <= size * 12 <= card.sizes[0] * 12


def _wrong_size(spelling: str, card: Card) -> InputError:
    sold = f"comes with {either(card.sizes)} GB" if card.sizes else "has no such size"
    hint = f"Leave out the size, or ask about {card.arch}."
    return InputError(f"{spelling!r}: the {card.name} {sold}", hint)


def _compact(text: str) -> str:
    return re.sub(r"\((?:r|tm|nvgpu)\)|[\s_/()+®™-]", "", text.lower())


def _readings(text: str) -> Iterator[tuple[str, int | None]]:
    """Yield each way to split text into a name and a size: `a1024gb` is an A10 with 24 GB."""
    whole = _compact(text)
    yield whole, None
    for unit in re.finditer(r"(?<=[0-9])g(?:i?b)?(?![a-gi-z])|(?<=[0-9])gi?b", whole):
        for digits in (3, 2, 1):
            name, size = whole[: unit.start()][:-digits], whole[: unit.start()][-digits:]
            if re.fullmatch("[1-9][0-9]*", size):
                yield name + whole[unit.end() :], int(size)
    # Slurm's resources often have a bare number as the size, as in `a100_80`.
    if bare := re.fullmatch(r"(.*[0-9])[ _-]([1-9][0-9]{1,2})", text):
        yield _compact(bare[1]), int(bare[2])


def _key(name: str) -> _Key:
    brands = "|".join(_BRANDS)
    vendors = frozenset(_BRANDS[word] for word in re.findall(brands, name))
    name = _FILLER.sub("", _LAPTOP.sub("laptop", re.sub(brands, "", name)))
    return _Key(_SERIES.sub("", name), frozenset(_SERIES.findall(name)), vendors)


@cache
def _index(digit: str = "") -> dict[str, list[tuple[frozenset[str], Card]]]:
    """Return the cards by model. Taking names apart is slow, so a digit can narrow the search."""
    index: dict[str, list[tuple[frozenset[str], Card]]] = {}
    for card in CARDS:
        for name in (card.name, *card.aliases):
            if digit in name:
                key = _key(_compact(name))
                index.setdefault(key.model, []).append((key.series, card))
    return index


def _named(key: _Key) -> list[Card]:
    digit = max(filter(str.isdigit, key.model), default="")
    matches = [
        (series, card)
        for series, card in _index(digit).get(key.model, ())
        if key.series <= series and key.vendors <= {card.vendor}
    ]
    # The Quadro 4000, 5000 and 6000 without `RTX` are cards of 2010.
    is_fermi = key.series == {"quadro"} and key.model in ("4000", "5000", "6000")
    if is_fermi or not (key.model or key.series):
        return []
    # The name with the fewest extra words wins, so `RTX 4090` is not the laptop chip. `RTX 6000`
    # stays ambiguous, since each card of that number has a different extra word.
    plainest = [card for series, card in matches if not any(other < series for other, _ in matches)]
    return list(dict.fromkeys(plainest))


def _generation(text: str) -> list[str]:
    """Return the architectures of a generation such as `hopper` or `rdna3`."""
    rows = [row for row in gpus.ROWS if _compact(row.family) == _compact(text)]
    return [arch for row in rows for arch in row.archs.split()]


def _similar_names(text: str) -> list[str]:
    import difflib

    key = _key(_compact(re.sub(r"(?<![0-9])[0-9]{1,3} ?gi?b", "", text)))
    models = difflib.get_close_matches(key.model, filter(None, _index()), n=20, cutoff=0.6)
    # Swapped digits are the commonest slip, and difflib counts them as two.
    models.sort(key=lambda model: sorted(model) != sorted(key.model))
    near = [entry for model in models for entry in _index()[model]]
    # Cards of the series and the vendor that were named come first.
    near.sort(key=lambda entry: not (key.series <= entry[0] and key.vendors <= {entry[1].vendor}))
    return [*dict.fromkeys(card.name for _, card in near)][:4]
