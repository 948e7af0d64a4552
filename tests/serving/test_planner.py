import itertools
import json
import math
import shlex
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.models import noise, parse, saved

import graphgear

CLEAN = "length,count\n10,50\n12,30\n40,5\n100,1\n"


def choose(rows, gears):
    names = [f"d{axis}" for axis in range(len(next(iter(rows))))]
    lines = [",".join([*names, "count"]), *(",".join(map(str, [*sizes, count])) for sizes, count in rows.items())]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "traffic.csv").write_text("\n".join(lines))
        return graphgear.choose_gears(Path(folder, "traffic.csv"), gears)


def waste(rows, gears):
    total = sum(
        count * min((math.prod(g) for g in gears if all(a <= b for a, b in zip(sizes, g))), default=math.inf)
        for sizes, count in rows.items()
    )
    return 1 - sum(count * math.prod(sizes) for sizes, count in rows.items()) / total


def brute_force(rows, gears):
    corners = list(itertools.product(*map(set, zip(*rows))))
    return min(waste(rows, choice) for choice in itertools.combinations(corners, min(gears, len(corners))))


@given(
    st.dictionaries(st.tuples(st.integers(1, 200)), st.integers(1, 1000), min_size=1, max_size=12), st.integers(1, 5)
)
def test_one_dimension_matches_brute_force(rows, gears):
    choice = choose(rows, gears)
    assert len(choice.gears) <= gears
    assert choice.optimal
    assert choice.waste == pytest.approx(brute_force(rows, gears))
    assert choice.waste == pytest.approx(waste(rows, [tuple(gear.values()) for gear in choice.gears]))


@given(
    st.dictionaries(st.tuples(st.integers(1, 30), st.integers(1, 30)), st.integers(1, 100), min_size=2, max_size=6),
    st.integers(1, 3),
)
def test_on_several_dimensions_the_best_lies_between_the_bound_and_the_choice(rows, gears):
    choice, best = choose(rows, gears), brute_force(rows, gears)
    assert len(choice.gears) <= gears
    assert choice.waste == pytest.approx(waste(rows, [tuple(gear.values()) for gear in choice.gears]))
    assert choice.least_possible_waste - 1e-9 <= best <= choice.waste + 1e-9
    assert choice.waste <= min(choice.powers_of_two_waste, choice.one_gear_waste) + 1e-9


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.upper(),
        "# " + CLEAN.replace("100", "1.00E+02") + "# the end",
        CLEAN.replace("\n", "\n,\n\n"),
        "Requests, by length\n\n" + CLEAN,
        "Traffic;2026\n" + CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("\n", ";;\n"),
        '"count", "Length"\n"50", "10"\n30.0,12\n5,40\n0,7\n1,100',
        "length\n" + "10\n" * 50 + "12\n" * 30 + "40\n" * 5 + "100\n",
    ],
)
def test_a_file_as_spreadsheets_save_it_gives_the_same_plan(tmp_path, text):
    (tmp_path / "clean.csv").write_text(CLEAN)
    (tmp_path / "saved.csv").write_bytes(text.encode())
    assert graphgear.choose_gears(tmp_path / "saved.csv", 2) == graphgear.choose_gears(tmp_path / "clean.csv", 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"length,count\n", "no requests"),
        (b"10,5\n12,3\n", "no line that names"),
        (b"count\n5\n", "no column of sizes"),
        (b"length,Length\n1,2\n", "twice"),
        (b"length;count\n10;1.000\n", 'line 2: the column "count" holds "1.000"'),
        (b"length\n10\n1,024\n", "line 3.*no name"),
        (b"length,count\n10,5\nTotal,5\n", 'line 3.*"Total"'),
        (b"length,count\n10,5\n#N/A,5\n", 'line 3.*"#N/A"'),
        (b"length,count\n-3,5\n", '"-3"'),
        (b"length,count\n3,\n", '"count" is empty'),
        (b"length,Frequency\n10,50\n12,3\n", 'whether the column "frequency"'),
        ("Häufigkeit;length\n50;10\n3;12\n".encode(), 'whether the column "häufigkeit"'),
        (b"length,latency_ms\n10,50\n10,48\n", 'whether the column "latency_ms"'),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_ambiguous_file_gets_a_message_that_names_the_cause(tmp_path, content, message):
    (tmp_path / "traffic.csv").write_bytes(content)
    with pytest.raises(graphgear.TrafficError, match=message):
        graphgear.choose_gears(tmp_path / "traffic.csv")


def test_the_model_or_a_count_shows_that_a_doubtful_column_is_a_dimension(cli):
    saved(parse("g (float[time,Frequency] x) => (float[time,Frequency] y) { y = Neg(x) }"), "m.onnx")
    Path("log.csv").write_text("time,frequency\n10,64\n12,80\n")
    Path("counted.csv").write_text("time,frequency,count\n10,64,1\n12,80,1\n")
    assert "--model" in cli("plan", "log.csv", code=2).err
    for arguments in (["log.csv", "--model", "m.onnx"], ["counted.csv"]):
        assert json.loads(cli("plan", *arguments, "--gears", "1", "--json").out)["gears"] == [
            {"time": 12, "frequency": 80}
        ]
    cli("compile", "m.onnx", "-o", "out", "--traffic", "log.csv", "--gears", "1", "--on-miss", "mask", "--report")
    assert graphgear.Session("out").gears == [{"x": (12, 80)}]


def test_a_column_of_notes_is_ignored_with_a_warning(tmp_path):
    (tmp_path / "traffic.csv").write_text("day,length\n2026-01-05,10\n2026-01-06,12\n")
    with pytest.warns(graphgear.GraphgearWarning, match='"day" holds no number'):
        assert graphgear.choose_gears(tmp_path / "traffic.csv", 1).gears == [{"length": 12}]


def test_the_printed_command_compiles_the_planned_gears(cli, tmp_path):
    saved(parse("g (float[Batch,H,W] x) => (float[Batch,H,W] y) { y = Neg(x) }"), "my model.onnx")
    (tmp_path / "t.csv").write_text("H,W\n2,9\n3,8\n9,2\n")
    printed = cli("plan", "t.csv", "--gears", "2", "--model", "my model.onnx").out
    assert "powers of two" in printed
    assert "one largest gear" in printed
    cli(*shlex.split(printed.splitlines()[-1])[1:])
    session = graphgear.Session("my model.gears")
    assert session.gears == [{"x": (1, 3, 9)}, {"x": (1, 9, 2)}]
    assert session.run(None, {"x": noise(1, 2, 5)})[0].shape == (1, 2, 5)


def test_compile_can_plan_first(cli, tmp_path):
    saved(parse("g (float[batch,length] x) => (float[batch,length] y) { y = Neg(x) }"), "m.onnx")
    (tmp_path / "t.csv").write_text(CLEAN)
    planned = json.loads(cli("plan", "t.csv", "--gears", "2", "--json").out)
    assert planned["gears"] == [{"length": 12}, {"length": 100}]
    assert planned["waste"] == pytest.approx(400 / 1560)
    cli("compile", "m.onnx", "-o", "out", "--traffic", "t.csv", "--gears", "2", "--dim", "batch=1", "--on-miss", "pad")
    assert graphgear.Session("out").gears == [{"x": (1, 12)}, {"x": (1, 100)}]
