import codecs
import copy
import dataclasses
import json
import math
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import flopwatch
from flopwatch import InputError, Result, Run
from flopwatch.report import render
from flopwatch.report.comparison import render_comparison
from flopwatch.report.machine import machine_text
from flopwatch.results.schema import DamageError, check_schema, read_schema
from flopwatch.results.timeline import timeline_from_records

DATA = Path(__file__).parents[1] / "data"
GPU, CPU = DATA / "h100-gemm.json", DATA / "cpu-gemm.json"
OURS = [path for path in sorted(DATA.glob("*.json")) if "pytest" not in path.name]
TIMELINE = timeline_from_records(1, [0], [100], [0])
REFERENCE = jsonschema.Draft202012Validator(read_schema("format-1"))


def written(folder, content):
    path = folder / "run.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def refusal(path):
    with pytest.raises(InputError) as caught:
        flopwatch.load(path)
    message = str(caught.value)
    assert message.startswith(f"{path}: ")
    assert "\n" not in message
    return message


def one(**fields):
    return {"format": 1, "results": [{"name": "f", "seconds": 0.5, **fields}]}


def test_stored_files_keep_their_meaning():
    gpu, cpu = flopwatch.load(GPU), flopwatch.load(CPU)
    first = gpu[0]
    assert (first.backend, first.seconds, first.timer) == ("flopwatch", 2.0176e-05, "cupti")
    assert first.rate == pytest.approx(2 * 64 * 2048 * 2048 / 2.0176e-05)
    assert [result.status for result in gpu].count("skipped") == 1
    assert gpu.machine["devices"][1]["name"] == "NVIDIA H100 80GB HBM3"
    assert [len(result.repeats) for result in cpu] == [3] * 4
    assert cpu[0].warnings[0].code == "noisy"


@pytest.mark.parametrize("path", OURS, ids=lambda path: path.name)
def test_stored_files_fit_the_schema_and_survive_saving(path, tmp_path):
    REFERENCE.validate(json.loads(path.read_text()))
    run = flopwatch.load(path)
    run.save(tmp_path / "again.json")
    REFERENCE.validate(json.loads((tmp_path / "again.json").read_text()))
    again = flopwatch.load(tmp_path / "again.json")
    assert (again.results, again.machine, again.created) == (run.results, run.machine, run.created)


def test_the_schema_and_the_manual_cover_every_field():
    jsonschema.Draft202012Validator.check_schema(read_schema("format-1"))
    fields = {field.name for field in dataclasses.fields(Result)}
    fields -= {"extra", "machine", "config", "_origin"}
    assert fields <= read_schema("format-1")["$defs"]["result"]["properties"].keys()
    manual = (DATA.parents[1] / "docs/results.md").read_text()
    assert not {name for name in fields if f"`{name}`" not in manual}


def test_a_file_with_only_the_first_fields_loads_and_renders(tmp_path):
    content = one(
        backend="numpy",
        device="cpu",
        params={"n": 3},
        status="ok",
        reason=None,
        interval=[0.4, 0.6],
        samples=[0.4, 0.5, 0.6],
        repeats=[0.5],
        timer="host",
        cache="warm",
        rate=2e9,
        unit="FLOP/s",
        error=None,
        warnings=[],
    ) | {"machine": {"host": "h", "devices": ["Some CPU"], "libraries": {}}, "commit": None}
    run = flopwatch.load(written(tmp_path, content))
    assert run.commit is None
    for form in ("table", "markdown", "html"):
        assert "2.00 GFLOP/s" in render(run, form, 100)


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
    ],
)
def test_encodings_of_windows_are_read(encode, tmp_path):
    (tmp_path / "run.json").write_bytes(encode(GPU.read_text()))
    assert flopwatch.load(tmp_path / "run.json").results == flopwatch.load(GPU).results


def test_unknown_keys_are_written_back(tmp_path):
    path = written(tmp_path, one(colour="red", machine=3, extra=[]) | {"ticket": {"id": 7}})
    flopwatch.load(path).save(path)
    content = json.loads(path.read_text())
    assert content["ticket"] == {"id": 7}
    assert content["results"][0].items() >= {"colour": "red", "machine": 3}.items()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "empty"),
        (GPU.read_text()[:5000], "cut short"),
        ("[" * 100_000, "not JSON"),
        ([1, 2], "not a result file"),
        ({"name": "package", "format": "esm"}, "not a result file"),
        ({"format": 2}, "format 2 is newer"),
        ({"format": True, "results": []}, "format is true"),
        ({"format": 1, "results": {}}, "results is an object, not a list"),
        (one(seconds="fast"), 'results[0].seconds is "fast", not a number'),
        (one(seconds=None), "results[0].seconds is null"),
        (one(seconds=-1), "results[0].seconds is -1"),
        (one(seconds=math.nan), 'results[0].seconds is "NaN"'),
        (one(samples=[1, math.inf]), "results[0].samples[1]"),
        (json.dumps(one(rate=7)).replace("7", "1e999"), "results[0].rate is Infinity"),
        (one(interval=[2, 1]), "runs backwards"),
        (one(timeline=TIMELINE | {"end": []}), "results[0].timeline lacks"),
        (one(timeline=TIMELINE | {"sm": [0.5]}), "timeline.sm[0] is 0.5, not a whole number"),
        (one(status="fine"), 'not "ok" or "failed" or "skipped"'),
        (one(warnings=[{"code": "x"}]), "results[0].warnings[0].message is missing"),
        (one(params={"a": json.loads("[" * 200 + "]" * 200)}), "nested"),
        (one() | {"machine": {"devices": [{"blas": [3]}]}}, "machine.devices[0].blas[0] is 3"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_file_gets_one_line_with_the_cause(content, words, tmp_path):
    assert words in refusal(written(tmp_path, content))


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(513 * 2**20)
    assert "larger than 512 MB" in refusal(tmp_path / "huge.json")


def test_a_failed_result_has_no_time_whatever_the_file_says(tmp_path):
    (result,) = flopwatch.load(written(tmp_path, one(status="failed", rate=1e9)))
    assert (result.seconds, result.rate) == (None, None)


@pytest.mark.parametrize("error", [math.inf, math.nan])
def test_an_error_without_a_size_can_be_read_back(error, tmp_path):
    Run([Result(name="f", status="failed", reason="NaN", error=error)]).save(tmp_path / "f.json")
    (result,) = flopwatch.load(tmp_path / "f.json")
    assert (result.status, result.error) == ("failed", None)


def places(value, above=()):
    members = value.items() if isinstance(value, dict) else enumerate(value[:2])
    for key, member in members:
        yield (*above, key)
        if isinstance(member, dict | list):
            yield from places(member, (*above, key))


WHOLE = json.loads(GPU.read_text())
WHOLE["results"] = WHOLE["results"][:2]
GONE = object()
ODD = [
    GONE,
    None,
    True,
    0,
    -1,
    1e-300,
    1e300,
    10**400,
    "",
    "x\ud800",
    [],
    [[]],
    [None],
    {},
    {"a": []},
]


@settings(max_examples=250)
@given(st.sampled_from([*places(WHOLE)]), st.sampled_from(ODD))
def test_any_damage_is_refused_at_once_or_is_harmless(tmp_path_factory, place, value):
    content = parent = copy.deepcopy(WHOLE)
    for key in place[:-1]:
        parent = parent[key]
    if value is GONE:
        del parent[place[-1]]
    else:
        parent[place[-1]] = value

    try:
        check_schema(content, "format-1")
    except DamageError:
        assert not REFERENCE.is_valid(content)
    else:
        assert REFERENCE.is_valid(content)
    try:
        run = flopwatch.load(written(tmp_path_factory.getbasetemp(), content))
        comparison = flopwatch.compare(GPU, run)
    except InputError:
        return
    texts = [machine_text(run.machine, 80)]
    for form in ("table", "markdown", "csv"):
        texts += [render(run, form, 80, details=True), render_comparison(comparison, form, 80)]
    assert all(text.encode() for text in texts)


def test_saving_into_a_folder_makes_a_new_file_each_time(tmp_path):
    result = Result(name="f", seconds=1.0)
    paths = {result.save(f"{tmp_path}/runs/"), result.save(tmp_path / "runs")}
    assert paths == {*(tmp_path / "runs").iterdir()}
    assert [flopwatch.load(path)["f"].seconds for path in paths] == [1, 1]


@pytest.mark.parametrize(
    ("name", "words"), [("r.html", "flopwatch report"), ("no/r.json", "folder that exists")]
)
def test_saving_to_a_hopeless_place_names_the_remedy(tmp_path, name, words):
    with pytest.raises(flopwatch.InputError, match=words):
        Result(name="f", seconds=1.0).save(tmp_path / name)
    assert not [*tmp_path.iterdir()]


def test_a_failed_result_shows_no_time_whatever_its_file_says(tmp_path):
    row = {"name": "f", "status": "failed", "seconds": 1e-3, "wall_seconds": 1e-3}
    (tmp_path / "r.json").write_text(json.dumps({"format": 1, "results": [row]}))
    assert " ms" not in repr(flopwatch.load(tmp_path / "r.json"))


@pytest.mark.parametrize("order", [sorted, lambda items: [*items][::-1]])
def test_added_fields_survive_another_json_writer(tmp_path, order):
    added = {"kind": "function", "basis": "busy", "baseline": "b", "busy_seconds": 1.0}
    added |= {"peak_memory": 12, "slowest_rank": {"rank": 1, "host": "a", "lag": 0.0}}
    path = Run([Result(name="f", seconds=2.0, **added)]).save(tmp_path / "run.json")
    content = json.loads(path.read_text())
    row = content["results"][0] | {"busy_seconds": 1, "peak_memory": 12.0}
    row["slowest_rank"]["lag"] = 0
    content["results"] = [dict(order(row.items()))]
    path.write_text(json.dumps(content))
    (result,) = flopwatch.load(path)
    assert {name: getattr(result, name) for name in added} == added
    assert type(result.peak_memory) is int
    assert not result.extra
