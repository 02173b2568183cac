"""Judges a card: its rates against a known good card's, its throttling, and its links."""

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from flopwatch.cards import model
from flopwatch.results.cases import case_label, is_workload
from flopwatch.results.result import Result
from flopwatch.results.units import percent

IN_LINE = 0.9
"""The least share of the known rate that a healthy card reaches."""
LEAST_KEPT = 0.5
"""The least share of its burst rate that a healthy device keeps under a sustained load."""
SLOWED_BY = {"heat", "heat (hardware)", "hardware slowdown", "power brake"}


@functools.cache
def known_cards() -> dict[str, Any]:
    """For each card's name, the `rates` of our kernels and the `method` that measured them."""
    return dict(json.loads(Path(__file__).with_name("known_cards.json").read_text("utf-8")))


def share_of_known(result: Result, card: str | None) -> float | None:
    """The result's rate over the known rate, if the same case was measured the same way."""
    known = _known_case(result, card).get("rate")
    return known and result.rate and float(result.rate / known)


def known_burn_rate(result: Result, card: str) -> float | None:
    """A healthy card's sustained rate in the same test of a burn."""
    for known in known_cards().get(card, {}).get("burn", {}).get("rates", ()):
        if (known["backend"], known["params"]) == (result.backend, result.params):
            return float(known["rate"])
    return None


def _known_case(result: Result, card: str | None) -> dict[str, Any]:
    if not is_workload(result) or result.backend != "flopwatch" or result.timer == "host":
        return {}
    case = {"name": result.name, "params": result.params, "cache": result.cache}
    entries = known_cards().get(card or "", {}).get("rates", ())
    return next((each for each in entries if all(each[k] == v for k, v in case.items())), {})


def _sags(results: Sequence[Result], card: str | None) -> Iterator[tuple[float, str]]:
    """Find sustained rates below the known one or, where none is known, below the floor."""
    for result in results:
        if not (held := result.sustained) or not result.seconds:
            continue
        if (known := _known_case(result, card).get("sustained")) and held.get("rate"):
            share, least, of = held["rate"] / known, IN_LINE, "this model's known sustained rate"
        else:
            share, least, of = result.seconds / held["seconds"], LEAST_KEPT, "its burst rate"
        if share < least:
            yield share, f"{case_label(result, device=False)} keeps {percent(share)} of {of}"


def machine_faults(machine: Mapping[str, Any], results: Sequence[Result]) -> list[str]:
    """List the faults that fail `--strict`, as sentences."""
    return [
        f"{card.get('device')} is {fault}."
        for card in machine.get("devices") or ()
        for fault in card_faults(card, [r for r in results if r.device == card.get("device")])
    ]


def card_faults(card: Mapping[str, Any], results: Sequence[Result]) -> list[str]:
    """List a card's faults. `card` is its entry in the machine block."""
    faults = []
    shares = [(share, r) for r in results if (share := share_of_known(r, card.get("name")))]
    if slow := [(share, r.name) for share, r in shares if share < IN_LINE]:
        share, name = min(slow)
        faults.append(f"out of line: {name} reaches {percent(share)} of this model's known rate")
    if sag := min(_sags(results, card.get("name")), default=None):
        faults.append(f"slow under sustained load: {sag[1]}")

    held = [result.sustained.get("telemetry") for result in results if result.sustained]
    records = filter(None, [result.telemetry for result in results] + held)
    if reasons := SLOWED_BY & {each for r in records for each in r.get("throttle") or ()}:
        faults.append(f"slowed by {', '.join(sorted(reasons))}; check cooling and power")

    return faults + [f"on a degraded link: {fault}" for fault in _link_faults(card)]


def _link_faults(card: Mapping[str, Any]) -> list[str]:
    known = model(str(card.get("name")))
    links = []
    if known.pcie and not (card.get("c2c") or card.get("integrated")):
        links += [
            ("pcie_width", card.get("pcie_width_max"), "PCIe has {} of {} lanes"),
            (
                "pcie_generation_busy",
                card.get("pcie_generation_max"),
                "PCIe runs at generation {} of {}",
            ),
        ]
    links.append(
        ("nvlinks_active", known.nvlinks or card.get("nvlinks"), "{} of {} NVLinks are up")
    )
    return [
        words.format(now, most)
        for key, most, words in links
        # No NVLink at all is a card without peers.
        if isinstance(now := card.get(key), int) and isinstance(most, int) and 0 < now < most
    ]
