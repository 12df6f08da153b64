"""The bytes of an imported log. Arms go by their names, so one that is added later finds its history."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from afterpull_policies.arrays import Ints
from afterpull_policies.evidence.history import History, SignalHistory
from afterpull_policies.evidence.paths import Paths
from afterpull_policies.inference.candidates import CandidateFit
from afterpull_policies.inference.segments import Explanation
from afterpull_policies.model.context.model import ContextModel
from afterpull_policies.model.features.model import FeatureModel
from afterpull_policies.model.imported_examples import ImportedSample

from .archive import pack, unpack, unpacked_size
from .examples import decode_arm_sums, decode_examples, encode_arm_sums, encode_examples
from .experiment import Experiment, StoredDefinition
from .feature_model import PublishedFeatures, decode_features_fit, encode_features_fit
from .model import Published, decode_published, encode_published

_FORMAT = 1
_MOST_UNPACKED_BYTES = 128 * 1_048_576


class NamedHistory(NamedTuple):
    arms: list[str]
    history: History

    def positions(self, columns: Sequence[str | None]) -> Ints:
        """Of each column's arm in the log, or -1."""
        position: dict[str | None, int] = {name: at for at, name in enumerate(self.arms)}
        return np.array([position.get(name, -1) for name in columns])

    def of(self, columns: Sequence[str | None]) -> History:
        positions = self.positions(columns)
        return {signal: it.of_arms(positions) for signal, it in self.history.items()}


class Uploaded(NamedTuple):
    terms: list[Any]
    rows: int
    until_ms: int | None  # of the last row, if the log has dates
    history: bytes
    examples: bytes  # empty if the log has no features


def terms_of(definition: StoredDefinition) -> list[Any]:
    """Those that the meaning of an import's numbers depends on."""
    scales = [definition.short_max, definition.long_max, *([name, it.max] for name, it in definition.signals.items())]
    return [_FORMAT, definition.catalog, definition.window_seconds, definition.unreported, *scales]


def digest_of(upload: bytes) -> str:
    return hashlib.sha256(upload).hexdigest()[:16]


def encode_upload(
    definition: StoredDefinition, rows: int, until_ms: int | None, named: NamedHistory, sample: ImportedSample | None
) -> bytes:
    parts = {"history": _encode_history(named)}
    if sample:
        parts |= {"examples": encode_examples(sample.examples), "sums": encode_arm_sums(sample.examples.arms)}
    if sample and isinstance(sample.model, FeatureModel):
        parts["features"] = encode_features_fit(PublishedFeatures(CandidateFit(sample.model, []), 0))
    if sample and isinstance(sample.model, ContextModel):
        without_draws = replace(sample.model, draws=sample.model.draws[..., :0])
        parts["contexts"] = encode_published(Published(without_draws, Explanation({}, [], 0, (0, 0, 0)), 0))
    return pack({"terms": terms_of(definition), "rows": rows, "until_ms": until_ms}, _as_arrays(parts))


def decode_upload(upload: bytes) -> Uploaded:
    _require_small(upload)
    words, arrays = unpack(upload)
    for part in arrays.values():
        _require_small(part.tobytes())
    history = arrays.pop("history").tobytes()
    return Uploaded(
        words["terms"],
        int(words["rows"]),
        words["until_ms"] and int(words["until_ms"]),
        history,
        pack(None, arrays) if arrays else b"",
    )


def decode_history(stored: bytes) -> NamedHistory:
    words, arrays = unpack(stored)
    history = {}
    for signal, is_dated in words["signals"]:
        paths = Paths(arrays[f"paths{signal}"], arrays[f"by_path{signal}"]) if f"paths{signal}" in arrays else None
        pulls, bins, delays = (arrays[f"{name}{signal}"] for name in ("pulls", "bins", "delays"))
        history[signal] = SignalHistory(pulls, bins, delays, is_dated, paths)
    return NamedHistory(words["arms"], history)


def decode_imported_examples(stored: bytes, named: NamedHistory, experiment: Experiment) -> ImportedSample:
    """With the experiment's columns as their arms. Those of other arms are left out."""
    _, arrays = unpack(stored)
    examples, positions = decode_examples(arrays["examples"].tobytes()), named.positions(experiment.columns)
    column = np.full(len(named.arms), -1)
    column[positions[positions >= 0]] = np.flatnonzero(positions >= 0)
    rows = examples.rows[column[examples.rows["arm"]] >= 0]
    rows["arm"] = column[rows["arm"]]
    thresholds = np.where(positions >= 0, examples.thresholds_for(len(named.arms))[:, positions], 1)
    model: FeatureModel | ContextModel | None = None
    if "features" in arrays:
        model = decode_features_fit(arrays["features"].tobytes()).fit.model
    elif "contexts" in arrays:
        model = decode_published(arrays["contexts"].tobytes()).model
        model = replace(model, weights=np.where(positions >= 0, model.weights[..., positions], 0))
    sums = decode_arm_sums(arrays["sums"].tobytes())
    return ImportedSample(replace(examples, rows=rows, thresholds=thresholds, arms=sums), model)


def _encode_history(named: NamedHistory) -> bytes:
    arrays: dict[str, Any] = {}
    for signal, it in named.history.items():
        arrays |= {f"pulls{signal}": it.pulls, f"bins{signal}": it.bins, f"delays{signal}": it.delay_sums}
        if it.paths:
            arrays |= {f"paths{signal}": it.paths.keys, f"by_path{signal}": it.paths.sums}
    signals = [(signal, it.is_dated) for signal, it in named.history.items()]
    return pack({"arms": named.arms, "signals": signals}, arrays, compress=True)


def _as_arrays(parts: dict[str, bytes]) -> dict[str, Any]:
    return {name: np.frombuffer(part, np.uint8) for name, part in parts.items()}


def _require_small(archive: bytes) -> None:
    if unpacked_size(archive) > _MOST_UNPACKED_BYTES:
        raise ValueError("it is too large when unpacked")
