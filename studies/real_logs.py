"""Replay on public data sets that are not in this repository: `python -m studies.real_logs FOLDER`."""

import sys
from pathlib import Path
from typing import Any

from afterpull.offline import replay
from afterpull.stats.display import figure, signed, signed_span

from .markdown import print_table

_JOB_CORPS_FEATURES = (
    "female age white black hispanic educ educmis geddegree hsdegree english cohabmarried haschild everwkd mwearn "
    "hhsize hhsizemis educmum educmummis educdad educdadmis welfarechild welfarechildmis health healthmis smoke "
    "smokemis alcohol alcoholmis"
)
_OPEN_BANDIT = {"arm": "item_id", "long": "click", "time": "timestamp", "propensity": "propensity_score"}
LOGS: dict[str, tuple[str, dict[str, Any]]] = {
    "Hillstrom": (
        "hillstrom.csv",
        {"arm": "segment", "short": "visit", "long": "conversion", "fixed_delay": 10_000}
        | {"context": ["recency", "history", "mens", "womens", "zip_code", "newbie", "channel"]},
    ),
    "Job Corps, dollars per week": (
        "jobcorps.csv",
        {"arm": "assignment", "short": "earnq4", "long": "earny4", "short_max": 2500, "long_max": 2500}
        | {"fixed_delay": 1000, "context": _JOB_CORPS_FEATURES.split()},
    ),
    "stroke trial": (
        "stroke_trial.csv",
        {
            "arm": "arm",
            "short": "alive_14d",
            "long": "independent_6m",
            "delay": "delay_days",
            "propensity": "propensity",
        },
    ),
    "Open Bandit": (
        "open_bandit/random_men.csv",
        _OPEN_BANDIT | {"context": [f"user_feature_{it}" for it in range(4)]},
    ),
    "Open Bandit, by slot": ("open_bandit/random_men.csv", _OPEN_BANDIT | {"slot": "position"}),
    "Open Bandit, Thompson-sampled": ("open_bandit/bts_women.csv", _OPEN_BANDIT),
}


def row(name: str, folder: Path) -> list[str]:
    file, options = LOGS[name]
    result = replay(folder / file, ["thompson", "wait", "short-only"], **options)

    def gain(policy: str, with_interval: bool = False) -> str:
        if policy in result.doubtful_policies:
            return "cannot tell"
        value, interval = result.policies[policy].gain
        ends = f" ({signed_span(*(result.scale * end for end in interval))})" * with_interval
        return signed(result.scale * value) + ends

    plain, personal = ("thompson:no-context", gain("thompson")) if "context" in options else ("thompson", "")
    return [
        name,
        figure(result.scale * result.logged.value),
        gain(plain, True),
        personal,
        gain("wait"),
        gain("short-only"),
    ]


if __name__ == "__main__":
    heads = ["log", "the log earned", "thompson gains", "with context", "wait", "short-only"]
    print_table(heads, (row(name, Path(sys.argv[1])) for name in LOGS))
