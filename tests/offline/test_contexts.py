"""A category is what the user's text says it is, and a context that cannot be used is named."""

import json

import numpy as np
import polars as pl
import pytest

from afterpull.offline import InputError, replay
from afterpull.offline.features import feature_roles
from afterpull.offline.options import LogOptions
from afterpull.offline.reading import read_log

ROWS = 600
RNG = np.random.default_rng(0)


def frame_with(values):
    return pl.DataFrame({"ad": "a", "sale": 1, "it": values})


def reading(source, *categories):
    return read_log(source, {"arm": "ad", "long": "sale"} | feature_roles(["it"], categories), LogOptions())


def values_in(source, *categories):
    return [json.loads(context).get("it") for context in reading(source, *categories).log.contexts]


def as_csv(tmp_path, values):
    frame_with(values).write_csv(path := tmp_path / "log.csv")
    return path


@pytest.mark.parametrize(
    "texts",
    [
        ["3.1", "3.10"],
        ["3.9", "3.10"],
        ["1e3", "1000"],
        ["9007199254740992", "9007199254740993"],
        ["1,250", "980"],
        ["NA", "DE", "None", "null"],
    ],
    ids=" ".join,
)
def test_different_text_stays_different(tmp_path, texts):
    assert values_in(as_csv(tmp_path, texts)) == texts


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["9.90", "12.55", "0"], [9.9, 12.55, 0]),
        (["40.0", "31.25", "NA", "-0.0", "0.0"], [40, 31.25, None, 0, 0]),
        (["1,255", "0,5"], [1.255, 0.5]),
    ],
)
def test_numbers_as_programs_write_them_are_a_quantity(tmp_path, texts, numbers):
    assert values_in(as_csv(tmp_path, texts)) == numbers


@pytest.mark.parametrize("values", [["12", None, "7"], [12, None, 7.5], [True, None, False]])
def test_a_format_that_has_types_keeps_them(tmp_path, values):
    rows = [{"ad": "a", "sale": 1, "it": value} for value in values]
    (path := tmp_path / "log.jsonl").write_text("\n\n".join(map(json.dumps, rows)))
    assert values_in(rows) == values_in(path) == values


def test_numbers_can_be_named_a_category(tmp_path):
    assert values_in(as_csv(tmp_path, [12, 7]), "it") == values_in(frame_with([12, 7]), "it") == ["12", "7"]


@pytest.mark.slow
def test_versions_that_are_one_number_give_their_gain(tmp_path):
    arm, is_new = RNG.integers(2, size=(2, ROWS))
    click = RNG.random(ROWS) < np.where(arm == is_new, 0.75, 0.1)
    log = pl.DataFrame({"arm": arm, "version": np.where(is_new, "3.10", "3.1"), "click": click})
    log.write_csv(path := tmp_path / "versions.csv")
    result = replay(path, ["thompson"], arm="arm", short="click", context=["version"])
    assert result.policies["thompson"].gain.interval[0] > 0.4 * result.logged.value
    assert "These contexts are read as categories: 'version'." in result.assumptions


UNUSABLE = {
    "is blank in all": [""] * ROWS,
    "has one value": ["web"] * ROWS,
    "like an id": [f"user-{it}" for it in RNG.permutation(ROWS)],
    "like a timestamp": np.arange(ROWS) + 1_800_000_000,
    "each come often enough": [f"town-{it % 60}" for it in range(ROWS)],
    "since 'unknown' is not a number": ["unknown", *(str(it % 25) for it in range(ROWS))],
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_a_context_that_cannot_be_used_is_named(tmp_path, cause):
    [note] = reading(as_csv(tmp_path, UNUSABLE[cause])).notes
    assert note.startswith("The context 'it' ") and cause in note


@pytest.mark.parametrize("values", [RNG.lognormal(size=ROWS), RNG.random(ROWS) < 0.1, RNG.zipf(2, ROWS).astype(str)])
def test_an_ordinary_context_draws_no_note(tmp_path, values):
    assert reading(as_csv(tmp_path, values)).notes == []


@pytest.mark.parametrize("column", ["ad", "Sale"])
def test_the_outcome_is_refused_as_a_context(column):
    with pytest.raises(InputError, match=f"'{column}' cannot be a context"):
        replay(frame_with([1]), arm="ad", long="sale", context=[column])
