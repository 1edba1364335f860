"""The built-in texts, pictures and sounds. All are the same on every run."""

from __future__ import annotations

from typing import Any

import numpy as np

# Activations peak on particular tokens (the first, delimiters, repeats, rare scripts), and they
# grow with the length of a text.
TEXTS = {
    "one word": "Hello",
    "question": "Translate English to German: How old is the bridge over the river?",
    "code": "def mean(xs):\n\treturn sum(xs) / len(xs)  # 3.14159e+00\n\nprint({'a': [1, 2, 3]})\n",
    "languages": "Où est la gare ? Größe über alles. Где вокзал? 火车站在哪里 أين المحطة 🙂",
    "repeats": "no no no no no no no no !!!!!!!! ........ 0000000000",
    "prose": (
        "Summarize: The harbour froze early that year, and the ferries stayed tied up until "
        "March. People who had never walked farther than the market crossed the ice to see "
        'their cousins on the islands, pulling sledges of flour, lamp oil and letters. "It will '
        'hold," the pilot said each morning, after drilling a hole and measuring 41 centimetres.'
        "\n\nWhen the thaw came, on 17 March, the council counted the cost: $2,350 in lost "
        "fares, two broken piers, and one piano, which nobody would admit to having left there."
    ),
}
# The decoder's input, where the encoder's is a picture or a sound.
CAPTION = "A small boat is tied up in the harbour."


def pictures() -> dict[str, Any]:
    """Return each picture as an array of RGB bytes."""
    random = np.random.default_rng(0)
    y, x = np.mgrid[:240, :320]
    scene = np.stack([90 + y / 3, 140 + y / 4, 230 - y / 2], -1)
    for _ in range(24):
        row, column, radius = random.integers((0, 0, 6), (240, 320, 50))
        scene[np.hypot(y - row, x - column) < radius] = random.integers(0, 256, 3)
    page = np.full((320, 240, 3), 255)
    page[(x.T % 9 < 6) & (y.T % 24 < 9) & (random.random((320, 240)) < 0.7)] = 0
    by_name = {
        "shapes": scene + random.normal(0, 4, scene.shape),
        "page": page,
        "noise": random.integers(0, 256, (224, 224, 3)),
        "black": np.zeros((224, 224, 3)),
    }
    return {name: values.clip(0, 255).astype(np.uint8) for name, values in by_name.items()}


def sounds(rate: int) -> dict[str, Any]:
    """Return each sound as one channel of samples between -1 and 1."""
    random = np.random.default_rng(0)
    time = np.arange(3 * rate) / rate
    # Harmonics of a wavering pitch, shaped by two moving formants, in four syllables a second.
    pitch = 130 + 25 * np.sin(2 * np.pi * 0.7 * time)
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    formants = (550 + 250 * np.sin(9 * time), 1600 + 600 * np.cos(7 * time))
    voice = (
        sum(
            np.sin(k * phase) / (1 + ((k * pitch - formant) / 90) ** 2)
            for k in range(1, 25)
            for formant in formants
        )
        * np.sin(4 * np.pi * time) ** 2
    )
    by_name = {
        "vowels": 0.2 * voice + random.normal(0, 0.002, len(time)),
        "loud noise": random.normal(0, 0.7, 2 * rate),
        "near silence": random.normal(0, 1e-4, rate),
    }
    return {name: values.clip(-1, 1).astype(np.float32) for name, values in by_name.items()}
