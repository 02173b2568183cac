"""Verdicts on scripted cards: their rates, their NVML, and workers that hang or die."""

import collections
import dataclasses
import functools
import json
import os
import threading
import time
import types

import cloudpickle
import pytest

from flopwatch.analysis import acceptance
from flopwatch.analysis.burn import burn_verdicts
from flopwatch.burn import modes
from flopwatch.burn import scheduler as burning
from flopwatch.burn.account import Account
from flopwatch.burn.jobs import ProductJob
from flopwatch.burn.progress import Progress
from flopwatch.burn.record import Record, _against_known, rate_checks
from flopwatch.cli.burn import _unusable_gpus
from flopwatch.devices.device import Device
from flopwatch.devices.gpu import Gpu
from flopwatch.devices.nvml import Nvml, Reading
from flopwatch.fleet.findings import examine_folder
from flopwatch.fleet.report.tables import verdict
from flopwatch.report import render
from flopwatch.report.machine import machine_text
from flopwatch.results.file import encode
from flopwatch.results.result import Result
from flopwatch.results.run import load
from flopwatch.runner import machine, scheduler

CASE = {"dtype": "bfloat16"}


class Card:
    """NVML for a sound card, whose `answers` a test changes. Any other question is unsupported."""

    class NVMLError(Exception):
        pass

    def __init__(self):
        self.xids, self.ecc, self.memory_heat = collections.deque(), [3, 0], 70
        self.answers = {
            "Init": lambda: None,
            "DeviceGetHandleByUUID": lambda uuid: uuid,
            "EventSetCreate": object,
            "DeviceRegisterEvents": lambda *_: None,
            "DeviceGetSupportedEventTypes": lambda _: 0xFF,
            "EventSetWait": lambda *_: (self.xids and self.xids.popleft()) or self.refuse(),
            "DeviceGetTotalEccErrors": lambda _, kind, _since: self.ecc[kind],
            "DeviceGetFieldValues": lambda *_: [self.field(self.memory_heat)],
        }
        self.say(PcieReplayCounter=2, RemappedRows=(1, 0, 0, 0), TemperatureThreshold=95)
        self.say(CurrentClocksEventReasons=0x4, PowerUsage=690_000, ClockInfo=1500, Temperature=66)

    def say(self, **values):
        self.answers |= {f"DeviceGet{k}": lambda *_, v=v: v for k, v in values.items()}

    def raise_xid(self, number):
        self.xids.append(types.SimpleNamespace(eventData=number))

    def field(self, value):
        return types.SimpleNamespace(nvmlReturn=0, value=types.SimpleNamespace(uiVal=value))

    def refuse(self, *_):
        raise self.NVMLError

    def __getattr__(self, name):
        return self.answers.get(name.removeprefix("nvml"), self.refuse)


def account_after(event, before=lambda card: None):
    """The checks that did not pass, if something happens 30 s into a burn."""
    card, clock = Card(), [0]
    before(card)
    account = Account(Nvml(card).sensor("GPU-0"), lambda: clock[0])
    clock[0] = 30
    event(card)
    account.poll()
    return {check.name: check for check in account.checks() if check.outcome != "pass"}


def test_old_errors_and_the_power_cap_are_no_fault():
    assert account_after(lambda card: None) == {}


@pytest.mark.parametrize(
    ("event", "name", "outcome", "words"),
    [
        (lambda c: setattr(c, "ecc", [3, 1]), "uncorrected ECC errors", "FAIL", "1 new"),
        (lambda c: setattr(c, "ecc", [5, 0]), "corrected ECC errors", "warning", "2 new, after 3"),
        (lambda c: setattr(c, "ecc", [99, 0]), "corrected ECC errors", "FAIL", "96 new"),
        (lambda c: c.say(PcieReplayCounter=3), "PCIe replays", "warning", "1 new"),
        (lambda c: c.say(PcieReplayCounter=11), "PCIe replays", "FAIL", "9 new"),
        (lambda c: c.say(RemappedRows=(1, 1, 0, 0)), "row remaps", "FAIL", "1 new"),
        (lambda c: c.say(RemappedRows=(1, 0, 1, 0)), "row remaps", "FAIL", "pending"),
        (lambda c: c.say(RemappedRows=(1, 0, 0, 1)), "row remaps", "FAIL", "has failed"),
        (lambda c: c.say(RemappedRows=(1, 512, 0, 0)), "row remaps", "FAIL", "512 after"),
        (lambda c: c.raise_xid(48), "Xid events", "FAIL", "at 30.0 s, Xid 48: double-bit"),
        (lambda c: c.raise_xid(154), "Xid events", "FAIL", "Xid 154"),
        (lambda c: c.raise_xid(31), "Xid events", "warning", "Xid 31"),
        (lambda c: setattr(c, "memory_heat", 96), "memory temperature", "FAIL", "96 °C"),
        (lambda c: c.say(CurrentClocksEventReasons=0x24), "throttling", "FAIL", "30.0 s, slowed"),
        (lambda c: c.say(CurrentClocksEventReasons=0x80), "throttling", "FAIL", "power brake"),
        (lambda c: c.say(CurrentClocksEventReasons=0x48), "throttling", "FAIL", "heat (hardware)"),
    ],
)
def test_each_event_is_named_alone(event, name, outcome, words):
    (check,) = account_after(event).values()
    assert check[:2] == (name, outcome)
    assert words in " ".join([check.detail, *check.faults])


def test_what_cannot_be_read_is_not_checked():
    unread = account_after(lambda card: None, before=lambda card: card.answers.clear())
    assert [check.outcome for check in unread.values()] == ["not checked"] * 7
    unlimited = account_after(lambda c: None, lambda c: c.say(TemperatureThreshold=0))
    assert unlimited["memory temperature"].outcome == "not checked"


def test_a_card_that_vanishes_fails_and_its_old_readings_pass_nothing():
    checks = account_after(lambda card: card.answers.clear())
    assert [check.outcome for check in checks.values()] == ["FAIL"] + ["not checked"] * 7


def test_a_hardware_slowdown_fails_a_card_unless_it_is_seen_only_once():
    card, outcomes = Card(), []
    card.say(CurrentClocksEventReasons=0x8)
    account = Account(Nvml(card).sensor("GPU-0"))
    for _ in range(2):
        account.poll()
        outcomes.append([*account.checks()][-1].outcome)
    assert outcomes == ["warning", "FAIL"]


def test_nvml_that_hangs_fails_no_card_and_passes_no_check(monkeypatch):
    monkeypatch.setattr("flopwatch.burn.account._PATIENCE", 0.01)
    card, release = Card(), threading.Event()
    account = Account(Nvml(card).sensor("GPU-0"))
    card.answers["DeviceGetClockInfo"] = lambda *_: release.wait(60)
    with account:
        pass
    outcomes = [check.outcome for check in account.checks()]
    release.set()
    assert outcomes == ["warning"] + ["not checked"] * 7


@pytest.mark.parametrize(
    ("visible", "usable", "lost"),
    [(None, 8, 0), (None, 7, 1), ("0,3", 2, 0), ("GPU-a,GPU-b", 0, 2), ("", 0, 0), ("-1", 0, 0)],
)
def test_a_card_that_cuda_lacks_is_an_objection_unless_hidden(monkeypatch, visible, usable, lost):
    card = Card()
    card.answers["DeviceGetCount"] = lambda: 8
    monkeypatch.setattr("flopwatch.devices.nvml.nvml", lambda: Nvml(card))
    monkeypatch.setattr("flopwatch.devices.gpu.find_gpus", lambda: ([None] * usable, None))
    monkeypatch.setattr(os, "environ", {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    found = [words.partition(" GPU")[0] for words in _unusable_gpus()]
    assert found == [f"NVML shows {lost}"] * bool(lost)


@pytest.mark.parametrize(("backend", "count"), [(None, 3), ("numpy", 2), ("mine:gemm", 2)])
def test_a_cpus_short_types_are_burned_only_by_pytorch(monkeypatch, backend, count):
    monkeypatch.setattr(modes, "cpu", lambda: types.SimpleNamespace(extensions=["avx512_fp16"]))
    jobs = burning.plan_burn([Device("cpu")], 1, backend=backend, dtypes=[], memory=None)
    assert [job.title for job in jobs[:-1]] == ["float64", "float32", "float16"][:count]


def test_info_has_the_cards_account():
    text = " ".join(machine_text({"devices": [Nvml(Card()).sensor("").describe()]}, 99).split())
    assert "remapped rows 1 correctable, 0 uncorrectable PCIe replays 2" in text
    assert "70 °C, limit 95 °C throttling power cap Xid events watched" in text


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scripted(ProductJob):
    """Takes its time, and then says that each product took 1 ms. It may fail on one card."""

    fate: str = ""

    def run(self, heartbeat):
        if self.seconds and self.fate == "hangs":
            time.sleep(600)
        if self.seconds and self.fate == "vanishes":
            os.abort()
        time.sleep(self.seconds)
        return {self.title: self.step(1e-3)}

    def step(self, seconds, contention=0.0):
        step = self.blank("")
        step.seconds, step.flops, step.contention = seconds, 1e9, contention
        step.progress = Progress(calls=10, exact=1, elapsed=self.seconds, working=self.seconds)
        return step


def job(index=0, **more):
    device = Device.cuda(index)
    return Scripted(device=device, names=("bfloat16",), case=CASE, backends=("torch",), **more)


def recorded(rates, contention=0.0, device="cuda:0"):
    """Steps of a second. Other processes take a share of those that are slower than the first."""
    record = Record(job().blank(""))
    for second, rate in enumerate(rates):
        step = job(seconds=1).step(1e9 / rate, contention * (rate < rates[0]))
        step.device = device
        record.add(step, second, Reading(power=700.0))
    return record


@pytest.mark.parametrize(
    ("rates", "contention", "outcome"),
    [
        ([100] * 3, 0, "not checked"),
        ([100] + [84] * 40, 0, "pass"),
        ([100] * 40 + [10], 0, "pass"),
        ([100] * 30 + [15] * 10, 0, "FAIL"),
        ([100] + [40] * 5000, 0, "FAIL"),
        ([100, 15, 15, 15] * 10, 0, "FAIL"),
        ([100] * 30 + [40] * 10, 0.5, "warning"),
        ([100] * 30 + [15] * 10, 0.5, "FAIL"),
    ],
)
def test_a_sagging_rate(rates, contention, outcome):
    (check,) = rate_checks([recorded(rates, contention)], None)
    assert check.outcome == outcome
    assert outcome != "FAIL" or f"bfloat16 kept {rates[-1]}%" in check.detail


@pytest.mark.parametrize(("rate", "outcome"), [(95, "pass"), (80, "warning"), (70, "FAIL")])
def test_a_card_that_is_slow_from_the_start(monkeypatch, rate, outcome):
    known = {"burn": {"rates": [{"backend": "torch", "params": CASE, "rate": 100}]}}
    monkeypatch.setattr(acceptance, "known_cards", lambda: {"Card": known})
    checks = [rate_checks([recorded([rate] * 8)], name)[1] for name in ("Card", "Other")]
    assert [check.outcome for check in checks] == [outcome, "not checked"]


@pytest.mark.parametrize(("rate", "outcome"), [(55, "pass"), (45, "warning"), (35, "FAIL")])
def test_a_cpu_may_lose_half_to_a_neighbour_on_its_core(rate, outcome):
    (check,) = rate_checks([recorded([100] + [rate] * 9, device="cpu")], None)
    assert check.outcome == outcome


def test_a_mode_that_was_only_set_up_has_not_passed():
    record = Record(job().blank(""))
    record.add(job().step(1e-3), 0, Reading(), timed=False)
    assert (record.check.outcome, record.result.status) == ("not checked", "skipped")


def test_a_test_with_too_few_steps_is_not_said_to_have_kept_its_rate():
    (check,) = rate_checks([recorded([100] * 8), recorded([100, 1])], None)
    assert check[1:3] == ("not checked", "the burn was too short for bfloat16")


@pytest.mark.parametrize(
    ("products", "memory", "size", "outcome"),
    [
        ([50, 99, 99], 99, 1e11, "warning"),
        ([70, 70, 70], 99, 1e11, "FAIL"),
        ([99, 99, 99], 60, 1e11, "FAIL"),
        ([99, 99, 99], 60, 4e10, "pass"),
    ],
)
def test_one_slow_mode_or_a_small_memory_test_fails_no_card(
    monkeypatch, products, memory, size, outcome
):
    monkeypatch.setattr("flopwatch.burn.record.known_burn_rate", lambda result, card: 100)
    result = functools.partial(Result, name="burn", backend="torch")
    results = [result(params={"dtype": n}, rate=r, flops=1) for n, r in enumerate(products, 1)]
    results.append(result(params={"test": "memory"}, rate=memory, bytes=size))
    assert _against_known(results, "Card", 85e9).outcome == outcome


def test_eight_hours_take_no_more_room_than_a_minute():
    minute, hours = (recorded([100, 101, 103] * (seconds // 3)) for seconds in (63, 8 * 3600))
    assert len(encode({}, [hours.result])) < 1.2 * len(encode({}, [minute.result]))
    assert hours.result.rate == pytest.approx(304 / 3, rel=1e-3)
    assert hours.series["time"][-1] > 7.9 * 3600 and hours.progress.calls == 8 * 3600 * 10


@pytest.fixture
def burn(monkeypatch, tmp_path, request):
    """Burns a scripted card for each fate, in real workers, and gives the file."""
    cloudpickle.register_pickle_by_value(request.module)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def burn(fates, nvml, name="r.json"):
        cards = [
            Gpu(i, "Scripted", f"GPU-{i}", (9, 0), 1, 1, 1, 1.0, 1.0) for i in range(len(fates))
        ]
        monkeypatch.setattr(scheduler, "find_gpus", lambda: (cards, None))
        for module in (burning, machine):
            monkeypatch.setattr(module, "nvml", lambda: Nvml(nvml))
        jobs = [job(index, fate=fate) for index, fate in enumerate(fates)]
        burning.Burn(jobs, 0.6, threads=1, timeout=2, out=tmp_path / name).burn(lambda *_: None)
        return load(tmp_path / name)

    yield burn
    cloudpickle.unregister_pickle_by_value(request.module)


def test_a_card_that_hangs_or_vanishes_fails_alone(burn):
    run = burn(["hangs", "", "vanishes"], Card())
    hung, sound, gone = burn_verdicts(run)
    assert [each.word for each in (hung, sound, gone)] == ["FAIL", "PASS", "FAIL"]
    assert "hung" in hung.results[0].reason and "SIGABRT" in gone.results[0].reason
    assert sound.results[0].rate == 1e12 and 0.55 < sound.card["burn"]["elapsed"] < 2
    assert "1.00 TFLOP/s 100% 690 W 1500 MHz 66 °C" in " ".join(render(run, "table", 160).split())
    page = render(run, "html", 0)
    assert "FAIL: 2 of 3 devices failed." in page and "power (W)" in page


def test_a_fleet_reads_the_cards_account_and_a_later_burn_supersedes_it(burn, tmp_path):
    card = Card()
    card.raise_xid(79)
    card.answers["DeviceGetPcieReplayCounter"] = lambda _: 2 if card.xids else 3
    run = burn([""], card)
    assert [result.status for result in run] == ["ok", "failed"]
    findings = examine_folder(tmp_path, 0.04)
    assert findings.found_fault and verdict(findings).endswith("Burn: 0 PASS, 1 FAIL.")
    assert "Xid 79" in str(findings.devices[0].failures)
    assert findings.devices[0].faults == ["under a warning for PCIe replays: 1 new, after 2 before"]

    later = json.loads((tmp_path / "r.json").read_text()) | {"created": "2999-01-01T00:00:00Z"}
    (xids,) = (c for c in later["machine"]["devices"][1]["burn"]["checks"] if "Xid" in c["name"])
    for xids["outcome"], words in (("not checked", "0 PASS, 1 FAIL."), ("pass", "1 PASS, 0 FAIL.")):
        (tmp_path / "later.json").write_text(json.dumps(later | {"results": later["results"][:1]}))
        assert verdict(examine_folder(tmp_path, 0.04)).endswith(words)


@pytest.mark.parametrize("gigabytes", [4, 5, 8, 20, 24, 35, 85, 150])
def test_a_cards_products_leave_nine_tenths_of_its_memory_to_test(monkeypatch, gigabytes):
    monkeypatch.setattr(modes, "gpu", lambda index: types.SimpleNamespace(memory=gigabytes * 1e9))
    m, n, k, *_ = modes.case_of("float64", Device.cuda(0), 1).values()
    spare, free = 2 * 8 * (m * k + k * n + 2 * m * n), (gigabytes - 0.8) * 1e9
    assert spare < 0.1 * free


def test_the_known_rates_are_of_the_products_that_are_burned(monkeypatch):
    monkeypatch.setattr(modes, "gpu", lambda index: types.SimpleNamespace(memory=85e9))
    *products, _memory = acceptance.known_cards()["NVIDIA H100 80GB HBM3"]["burn"]["rates"]
    cases = [modes.case_of(mode, Device.cuda(0), 1) for mode in modes.MODES]
    assert [each["params"] for each in products] == cases
