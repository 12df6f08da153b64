"""A log as people save it gives the clean file's result, or an error that names the row, column and cause."""

import gzip
import re
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from afterpull.offline import InputError, replay
from afterpull.offline.options import LogOptions
from afterpull.offline.reading import read_log

CLEAN = """shown at,ad,click,revenue,bought at
2026-03-01 09:00:00,Café,1,0.5,2026-03-14 10:00:00
2026-03-02 09:30:00,NA,0,,
2026-03-03 13:00:00,Café,1,0.25,2026-03-03 13:30:00
2026-03-13 18:00:00,NA,1,1,2026-03-13 19:00:00
"""
COLUMNS = {"time": "shown at", "arm": "ad", "short": "click", "long": "revenue", "long_time": "bought at"}
DAY = r"(\d{4})-(\d\d)-(\d\d)"
# The first purchase came after 13 days, outside the window.
EXPECTED = {"Café": (2, 1, 0.25), "NA": (2, 0.5, 1)}


def arms_in(source, **options):
    arms = replay(source, ["ucb"], **COLUMNS, window=86_400, **options).arms
    return {name: (arm.rows, arm.short_mean, arm.long_mean) for name, arm in arms.items()}


def saved(tmp_path, text, name="log [1].csv", encoding="utf-8"):
    (path := tmp_path / name).write_bytes(text.encode(encoding))
    return path


SPELLINGS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "a BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR alone": CLEAN.replace("\n", "\r"),
    "a title": 'Report, March\n\n"2" ads\n' + CLEAN,
    "a Markdown fence": f"```csv\n{CLEAN}```\n",
    "blank rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "headers in another case": CLEAN.replace("shown at,ad,click", " Shown_At , AD,Click "),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": re.sub(r"([^,\n]+)", r'"\1"', CLEAN),
    "True and False": CLEAN.replace("é,1,", "é,TRUE,").replace("A,0,", "A,False,"),
    "words for blanks": CLEAN.replace(",,", ",NULL,n/a"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "ISO with zones": re.sub(r" (\d\d:\d\d:\d\d)", r"T\1.000+02:00", CLEAN),
    "month first with short years": re.sub(r"20(\d\d)-0(\d)-0?(\d+)", r"\2/\3/\1", CLEAN),
    "day first": re.sub(DAY, r"\3/\2/\1", CLEAN),
    "month first": re.sub(DAY, r"\2/\3/\1", CLEAN),
    "dotted days with no seconds": re.sub(DAY + r" (\d\d:\d\d):00", r"\3.\2.\1 \4", CLEAN),
    "named months": re.sub(DAY, r"\3 Mar \1", CLEAN),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_saved_with(tmp_path, spelling):
    assert arms_in(saved(tmp_path, SPELLINGS[spelling])) == EXPECTED


def test_other_formats_and_containers(tmp_path):
    frame = pl.read_csv(CLEAN.encode(), try_parse_dates=True)
    frame.write_parquet(tmp_path / "log.parquet")
    frame.write_ndjson(tmp_path / "log.jsonl")
    arrays = {name: frame[name].to_numpy() for name in frame.columns}
    in_milliseconds = frame.with_columns(pl.col("shown at", "bought at").dt.epoch("ms"))
    for source in (tmp_path / "log.parquet", tmp_path / "log.jsonl", frame, arrays, in_milliseconds):
        assert arms_in(source) == EXPECTED


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.25", "$0.25", "Row 6, column 'revenue': '$0.25' is not a plain number"),
        ("0.25", '"1,250"', "Row 6, column 'revenue': '1,250' is not a plain number"),
        ("0.25", "-1", "Row 6, column 'revenue': '-1' is negative. A reward is 0 or more, and higher is better"),
        ("0.25", "inf", "Row 6, column 'revenue': 'inf' is above the maximum, 1. Raise --long-max"),
        ("0.25", "0,25", "Row 6: '2026-03-03 13:30:00' lies beyond the header's last column"),
        ("NA,0", ",0", "Row 5, column 'ad': the blank cell should hold the pull's arm"),
        ("2026-03-02 09:30:00", "yesterday", "Row 5, column 'shown at': 'yesterday' is not a time"),
        ("2026-03-01 09:00:00", "Sunday", "Row 4, column 'shown at': 'Sunday' is not a time in any spelling"),
        ("2026-03-14", "2026-02-14", "Row 4, column 'bought at': '2026-02-14 10:00:00' is before the pull"),
        ("bought at", "click", "2 columns are called 'click'"),
    ],
)
def test_a_bad_cell_is_named_as_a_spreadsheet_shows_it(tmp_path, old, new, message):
    text = "A title\n" + CLEAN.replace("\n", "\n\n", 1).replace(old, new)
    with pytest.raises(InputError, match=re.escape(message)):
        arms_in(saved(tmp_path, text))


def test_dates_that_could_be_read_two_ways_are_not_guessed(tmp_path):
    path = saved(tmp_path, re.sub(DAY, r"\3/\2/\1", CLEAN.replace("03-14", "03-12").replace("03-13", "03-11")))
    with pytest.raises(InputError, match="--time-format"):
        arms_in(path)
    assert arms_in(path, time_format="%d/%m/%Y %H:%M:%S") == EXPECTED


@pytest.mark.parametrize(
    "spelt",
    [
        "2026-01-01T12:00+02:00",
        "2026-01-01 05:00 -0500",
        "20260101T120000+02",
        "January 1, 2026 10:00 AM",
        "1.1.2026 10:00",
    ],
)
def test_a_time_is_read_with_its_zone(spelt):
    log = {"ad": ["a"], "sale": [1], "at": [spelt], "bought": [datetime(2026, 1, 1, 10, 1)]}
    columns = {"arm": "ad", "long": "sale", "time": "at", "long_time": "bought"}
    assert read_log(log, columns, LogOptions()).log.delay.tolist() == [60]


@pytest.mark.parametrize(
    ("spelt", "days"), [(["14/05/26 10:00", "15/05/26 10:00"], [1, 365]), (["01-02-2026", "01-03-2026"], [28, 1])]
)
def test_each_time_format_that_the_error_offers_reads_the_log(spelt, days):
    log, columns = {"ad": ["a", "a"], "sale": [1, 1], "at": spelt}, {"arm": "ad", "long": "sale", "time": "at"}
    with pytest.raises(InputError) as error:
        read_log(log, columns, LogOptions())
    offered = re.findall(r"--time-format '(.*?)'", str(error.value))
    assert [read_log(log, columns, LogOptions(time_format=it)).log.time[1] / 86_400 for it in offered] == days


@pytest.mark.parametrize(
    ("text", "arm", "long", "cause"),
    [
        ("1,0\n0,0\n1,1\n", "0", "1", "header seems to be missing: line 1"),
        ("0,0\n0,1\n1,1\n", "0", "1", "header seems to be missing: line 2"),
        ("red;0.5\nblue;1\nred;1\n", "ad", "sale", "header seems to be missing"),
        ("red,1\nblue,0\n", "ad", "sale", "header may be missing"),
        ('"ad,sale"\n"red,1"\n', "ad", "sale", "Each line is in quotes"),
        ('Sales\n"ad;""sale""";;\n"red;1";;\n', "ad", "sale", "Each line is in quotes"),
    ],
)
def test_a_header_that_is_missing_or_in_quotes_is_named(tmp_path, text, arm, long, cause):
    with pytest.raises(InputError, match=cause):
        replay(saved(tmp_path, text), [], arm=arm, long=long)


@pytest.mark.parametrize(("header", "notes"), [("ad,2025", 0), ("0,1", 1)])
def test_a_header_may_have_numbers(tmp_path, header, notes):
    columns = dict(zip(("arm", "long"), header.split(","), strict=True))
    reading = read_log(saved(tmp_path, f"{header}\n1,0\n0,1\n"), columns, LogOptions())
    assert (reading.log.long.tolist(), len(reading.notes)) == ([0, 1], notes)


@pytest.mark.parametrize("time_format", ["days", "%Y%m%d%H%M", "%Y%m%d%H%M%S"])
def test_dates_saved_as_numbers_are_not_taken_for_seconds(tmp_path, time_format):
    times = pl.col("shown at", "bought at")
    spelt = times.dt.epoch("s") / 86_400 + 25_569 if time_format == "days" else times.dt.strftime(time_format)
    path = saved(tmp_path, pl.read_csv(CLEAN.encode(), try_parse_dates=True).with_columns(spelt).write_csv())
    with pytest.raises(InputError, match=f"--time-format {time_format} or --time-format seconds"):
        arms_in(path)
    assert arms_in(path, time_format=time_format) == EXPECTED


def test_seconds_that_look_like_dates_can_be_named_so():
    log = {"ad": ["a", "a"], "sale": [1, 0.5], "at": [40_000, 40_001], "bought": [40_100, 40_002]}
    found = replay(log, ["ucb"], arm="ad", long="sale", time="at", long_time="bought", window=5, time_format="seconds")
    assert found.arms["a"].long_mean == 0.5


@pytest.mark.parametrize(
    ("text", "name", "encoding", "cause"),
    [
        (CLEAN, "log.csv", "utf-16", "not UTF-8"),
        (CLEAN, "log.csv", "cp1252", "not UTF-8"),
        ("", "log.csv", "utf-8", "empty"),
        (CLEAN.splitlines()[0], "log.csv", "utf-8", "no rows"),
        (CLEAN, "log.jsonl", "utf-8", "Row 1 .* is not one JSON object"),
        ('{"ad": "Café", "click": NaN}', "log.jsonl", "utf-8", "JSON has no NaN or Infinity. Write null"),
        ('[{"ad": "Café", "click": NaN}]', "log.json", "utf-8", "JSON has no NaN"),
        ('{"ad": "a"}\r{"ad": "b"}\r', "log.jsonl", "utf-8", "end in CR alone"),
        (CLEAN, "log.xlsx", "utf-16", "is a workbook"),
        (CLEAN, "log.csv.gz", "utf-8", "Cannot unpack"),
        (CLEAN.replace(",", " "), "log.txt", "utf-8", "its separator"),
        ("", "log.jsonl", "utf-8", "empty"),
        (CLEAN, "log.parquet", "utf-8", "Cannot read"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, text, name, encoding, cause):
    with pytest.raises(InputError, match=cause):
        arms_in(saved(tmp_path, text, name, encoding))


@pytest.mark.parametrize(
    "name", ["a.csv.gz", "a.jsonl.gz", "a.json", "a.json.gz", "a.dsjson", "[a]*.jsonl", "?.parquet"]
)
def test_each_format_is_read_under_any_name(tmp_path, name):
    frame, path = pl.read_csv(CLEAN.encode()), tmp_path / name
    (tmp_path / "a-decoy.jsonl").write_text("{}")
    if name.endswith("parquet"):
        frame.write_parquet(path)
    else:
        text = CLEAN if ".csv" in name else frame.write_json() if ".json." in f"{name}." else frame.write_ndjson()
        path.write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    assert arms_in(path) == EXPECTED


def test_each_column_of_times_has_its_own_unit_and_keeps_to_it():
    frame = pl.read_csv(CLEAN.encode(), try_parse_dates=True)
    mixed = frame.with_columns(pl.col("shown at").dt.epoch("s"), pl.col("bought at").dt.epoch("ms"))
    result = replay(mixed, [], **COLUMNS, window=86_400)
    assert arms_in(mixed) == EXPECTED and any(
        "outside the window" in it and "are 1." in it for it in result.assumptions
    )
    with pytest.raises(InputError, match="Row 2, column 'shown at'"):
        arms_in(mixed.with_columns(pl.col("shown at") * pl.Series([1, 1000, 1, 1])))


def test_a_date_without_a_clock_may_be_the_pull_s_own_day_but_not_the_day_before(tmp_path):
    assert arms_in(saved(tmp_path, CLEAN.replace(" 13:30:00", "").replace(" 19:00:00", ""))) == EXPECTED
    with pytest.raises(InputError, match="before the pull"):
        arms_in(saved(tmp_path, CLEAN.replace("03-03 13:30:00", "03-02")))


@pytest.mark.parametrize(
    "other", ["Red ad", "red ad.", "red  ad", "red\u00a0ad", "red ad\u200b", "red ad\0", "r\u0435d ad"]
)
def test_names_that_look_alike_draw_a_warning(other):
    warnings = replay({"ad": ["red ad", other], "sale": [1, 0]}, [], arm="ad", long="sale").warnings
    assert any("look alike" in warning and ascii(other) in warning for warning in warnings)


def test_numbered_arms_sort_as_numbers():
    assert list(replay({"ad": [10, 9, 100], "sale": [1, 0, 1]}, [], arm="ad", long="sale").arms) == ["9", "10", "100"]


def as_pandas(tmp_path, **options):
    dated = {"parse_dates": ["shown at", "bought at"], "keep_default_na": False, "na_values": [""]}
    return pd.read_csv(saved(tmp_path, CLEAN), **dated, **options)


CONVERSIONS = {
    "as read": lambda frame: frame,
    "nullable types": lambda frame: frame.convert_dtypes(),
    "Arrow types": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda frame: frame.astype(object),
    "narrow types": lambda frame: frame.astype({"ad": "category", "revenue": "float16", "click": "boolean"}),
    "whole seconds": lambda frame: frame.astype({"shown at": "datetime64[s]", "bought at": "datetime64[s]"}),
    "time zones": lambda frame: frame.assign(
        **{name: frame[name].dt.tz_localize("Europe/Paris") for name in ("shown at", "bought at")}
    ),
    "a shuffled index": lambda frame: frame.iloc[[2, 0, 3, 1]],
    "a record array": lambda frame: frame.to_records(),
    "a list of rows": lambda frame: frame.to_dict("records"),
    "numpy scalars in lists": lambda frame: {name: list(frame[name].to_numpy()) for name in frame},
    "minutes, bytes and a mask": lambda frame: {
        **frame,
        "shown at": frame["shown at"].to_numpy().astype("datetime64[m]"),
        "ad": np.array([name.encode() for name in frame["ad"]]),
        "revenue": np.ma.masked_equal(frame["revenue"].fillna(-1), -1),
    },
}


@pytest.mark.parametrize("conversion", CONVERSIONS)
def test_a_pandas_frame_with(tmp_path, conversion):
    assert arms_in(CONVERSIONS[conversion](as_pandas(tmp_path))) == EXPECTED


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a;20\nb;1.250\na;0", "Row 3, column 'y': '1.250' may have a point for its thousands"),
        ("a;20\nb;0\nTotal;20", "Row 4.*row of totals"),
        ("a;1;;5\nb;0", "more cells than its header"),
    ],
)
def test_a_cell_or_a_row_that_would_be_misread_is_refused(tmp_path, rows, cause):
    with pytest.raises(InputError, match=cause):
        read_log(saved(tmp_path, "arm;y\n" + rows), {"arm": "arm", "long": "y"}, LogOptions(long_max=2_000))


@pytest.mark.parametrize("cells", [("1.250", "20.000"), ("1.250", "0.5", "20"), ("1.125", "0")])
def test_three_decimals_are_read_where_the_column_shows_what_they_are(tmp_path, cells):
    file = saved(tmp_path, "arm,y\n" + "".join(f"a,{it}\n" for it in cells))
    assert read_log(file, {"arm": "arm", "long": "y"}, LogOptions(long_max=100)).log.long * 100 == pytest.approx(
        list(map(float, cells))
    )


@pytest.mark.parametrize(
    ("times", "time_format", "apart"),
    [
        ("24.01.05 24.01.06", "%y.%m.%d", 86_400),
        ("24-Jan-05 24-Jan-06", "%y-%B-%d", 86_400),
        ("2024010523 2024010600", "%Y%m%d%H", 3_600),
    ],
)
def test_a_date_that_may_begin_with_its_year_is_not_guessed(tmp_path, times, time_format, apart):
    file, columns = (
        saved(tmp_path, "arm,y,t\n" + "".join(f"a,1,{it}\n" for it in times.split())),
        {"arm": "arm", "long": "y", "time": "t"},
    )
    with pytest.raises(InputError, match=time_format):
        read_log(file, columns, LogOptions())
    assert read_log(file, columns, LogOptions(time_format=time_format)).log.time.tolist() == [0, apart]


@pytest.mark.parametrize("cells", [("1,250", "-2,300", "900"), ("1.234", "2,5")])
def test_a_context_whose_separators_are_unclear_stays_text(tmp_path, cells):
    file = saved(tmp_path, "arm;y;c\n" + "".join(f"a;1;{it}\n" for it in cells))
    contexts = read_log(file, {"arm": "arm", "long": "y", "feature:c": "c"}, LogOptions()).log.contexts
    assert contexts == [b'{"c":"%s"}' % it.encode() for it in cells]


def test_capped_amounts_and_blanks_that_may_be_zeros_are_not_given_as_plain_money():
    log = {"arm": ["a", "b"] * 300, "y": [20, 0, 0, 1_250, 20, 0] * 100}
    capped = replay(log, ["uniform"], arm="arm", long="y", long_max=30, cap_rewards=True)
    assert capped.measure == "y (capped at 30)" and any("cap cuts off 95% of all y" in it for it in capped.warnings)
    blank = replay(log | {"y": [it or None for it in log["y"]]}, ["uniform"], arm="arm", long="y", long_max=1_250)
    assert blank.doubtful_policies == ["uniform"] and blank.doubtful_arms == ["a", "b"]
