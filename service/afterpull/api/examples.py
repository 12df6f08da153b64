"""The example answers on the /docs page. A test checks them against the schemas."""

from ..schema.definition import EXAMPLE_DEFINITION, Definition
from ..schema.messages import EXAMPLE_PULL_ID

DEFINITION = Definition.model_validate(EXAMPLE_DEFINITION).model_dump()
EXPERIMENT = {"name": "ads", **DEFINITION}

_ARM = {
    "pulls": 5000,
    "pending": 4910,
    "short_count": 550,
    "short_mean": 0.11,
    "long_count": 90,
    "long_mean": None,
    "long_late": 0,
    "long_capped": 0,
    "long_mean_uncapped": None,
    "projected_long_uncapped": 0.024,
    "estimate": 0.024,
    "lower": 0.019,
    "upper": 0.041,
    "active": True,
    "removed": False,
    "short": {"estimate": 0.11, "lower": 0.102, "upper": 0.119},
    "projected_long": {"estimate": 0.024, "lower": 0.019, "upper": 0.041},
    "current": {
        "estimate": 0.026,
        "lower": 0.018,
        "upper": 0.046,
        "short": {"estimate": 0.12, "lower": 0.105, "upper": 0.137},
        "long": {"estimate": 0.026, "lower": 0.018, "upper": 0.046},
    },
    "probability_best": 0.83,
    "index": {"n": 3900.0, "mean": 0.023, "sd": 0.002},
    "signals": {"cart": {"count": 210, "estimate": 0.043, "lower": 0.037, "upper": 0.05}},
    "stopped_by": None,
}

STATS = {
    "name": "ads",
    "policy": "thompson",
    "as_of": "2027-01-03T09:30:00.000Z",
    "pulls": 5000,
    "pending": 4910,
    "arms": {"b": _ARM},
    "delay": {"rewards": 90, "quantiles": {"p50": 5400.0}, "seconds": [3750.0, 9450.0], "share": [0.42, 0.61]},
    "long_per_short": 0.21,
    "signals": {
        "cart": {
            "count": 210,
            "delay": {"rewards": 210, "quantiles": {"p50": 95.0}, "seconds": [58.0, 146.0], "share": [0.31, 0.66]},
            "long_per_unit": 0.53,
            "long_share": 0.95,
        }
    },
    "holdout": None,
    "unattributed": 0,
    "imported": 0,
    "context": None,
    "candidates": None,
    "catalog": None,
    "slots": [],
    "verdict": {"winner": None, "reason": "No pull has closed yet."},
    "warnings": [],
}

ARMS = {"arms": [{"arm": "b", **_ARM}], "total": 1, "next": None}

HISTORY = {
    "times": ["2027-01-01T09:30:00.000Z", "2027-01-02T09:30:00.000Z", "2027-01-03T09:30:00.000Z"],
    "pulls": {"a": [900, 210], "b": [1300, 3700]},
    "short": {"a": [0.07, 0.08], "b": [0.10, 0.115]},
    "long": {"a": [0.012, 0.014], "b": [0.021, 0.026]},
}

CHANGES = {"changes": [{"time": "2027-01-02T08:00:00.000Z", "key": "shop-deploy", "fields": {"pinned": [None, "b"]}}]}

PULLS = {
    "pulls": [
        {
            "pull_id": EXAMPLE_PULL_ID,
            "time": "2027-01-01T09:30:00.000Z",
            "arm": "b",
            "propensity": 0.41,
            "eligible": ["a", "b"],
            "holdout": False,
            "void": False,
            "short": 1.0,
            "short_occurred_at": "2027-01-01T09:30:04.120Z",
            "short_posted_at": "2027-01-01T09:30:04.120Z",
            "long": 1.0,
            "long_occurred_at": "2027-01-02T18:02:11.000Z",
            "long_posted_at": "2027-01-03T02:00:00.350Z",
            "long_events": None,
            "kappa": 0.0,
            "short_max": 1.0,
            "long_max": 1.0,
            "open_seconds": 604800.0,
            "unreported": "zero",
            "exported_at": "2027-01-03T09:30:00.000Z",
            "context": {"device": "mobile"},
            "slate_id": None,
            "slot": None,
            "unit_hash": "9f2c41d07be35a68",
            "pinned": False,
            "signals": {
                "cart": {
                    "reward": 1.0,
                    "occurred_at": "2027-01-01T09:31:40.000Z",
                    "posted_at": "2027-01-01T09:31:40.000Z",
                }
            },
            "signal_terms": {"cart": {"max": 1.0, "value": 0.0, "at_most": None, "at_least": None}},
            "catalog": False,
            "features": {"format": "video"},
            "candidates": [
                {"arm": "a", "features": {"format": "text"}, "boost": 1.0, "probability": 0.59},
                {"arm": "b", "features": {"format": "video"}, "boost": 1.0, "probability": 0.41},
            ],
            "reason": "policy",
        }
    ],
    "next": None,
}
