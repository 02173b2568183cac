"""Reading `--device`."""

import re

from flopwatch.devices.gpu import find_gpus
from flopwatch.errors import InputError


def select_devices(text: str) -> list[str]:
    """Device labels for `cpu`, `cuda`, `cuda:N`, `all` or a list of them."""
    chosen: list[str] = []
    for word in text.lower().replace(" ", "").split(","):
        if not re.fullmatch(r"cpu|all|cuda(:[0-9]{1,6})?", word):
            raise InputError(f"--device: {word!r} is unknown; use cpu, cuda, cuda:N or all.")
        if word != "cpu":
            chosen += _gpus(word)
        if word in {"cpu", "all"}:
            chosen.append("cpu")
    return list(dict.fromkeys(chosen))


def _gpus(word: str) -> list[str]:
    cards, reason = find_gpus()
    labels = [card.label for card in cards]
    if word != "all" and not labels:
        raise InputError(
            f"--device {word}: no usable GPU: {reason}. For the CPU, use --device cpu."
        )
    if ":" not in word:
        return labels
    label = f"cuda:{int(word.removeprefix('cuda:'))}"
    if label not in labels:
        raise InputError(f"--device {word}: there is no such GPU; choose from {', '.join(labels)}.")
    return [label]
