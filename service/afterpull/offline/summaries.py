"""Results as the commands print them with --json."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from afterpull_policies.offline.estimators import Estimate
from afterpull_policies.offline.simulate import Simulation

from .findings import description_of
from .replay_findings import answer_for, findings_of_replay
from .replaying import Replay
from .simulation_findings import findings_of_simulation, margin


def of_simulation(results: Mapping[str, Simulation]) -> dict[str, Any]:
    findings = findings_of_simulation(results)
    best = results[next(iter(findings.policies))]
    return {
        "policies": {
            name: {"regret": it.regret, "interval": it.interval, "margin": margin(it, best)._asdict()}
            | {"description": description_of(name)}
            for name, it in results.items()
        },
        "runs": len(best.regret_by_run),
        "ranking": list(findings.policies),
        "answer": findings.answers[0],
        "warnings": findings.warnings,
    }


def of_replay(result: Replay) -> dict[str, Any]:
    def gains(gain: Estimate | None) -> dict[str, Any]:
        if gain is None:
            return {}
        in_units = {"value": gain.value * result.scale, "interval": [end * result.scale for end in gain.interval]}
        return {"gain": gain._asdict(), "gain_in_log_units": in_units}

    shown = ("value", "interval", "matched", "effective_rows", "mean_weight")
    return {
        "rows": result.rows,
        "logged": result.logged._asdict(),
        "arms": {
            name: asdict(value) | {"doubtful": name in result.doubtful_arms} for name, value in result.arms.items()
        },
        "policies": {
            name: {field: getattr(value, field) for field in shown}
            | {"self_normalised": value.self_normalised._asdict()}
            | gains(value.gain)
            | {"doubtful": name in result.doubtful_policies, "answer": answer_for(result, name)}
            | {"description": description_of(name)}
            for name, value in result.policies.items()
        },
        "ranking": list(findings_of_replay(result).policies),
        "rewards": result.rewards,
        "slots": {
            name: asdict(it) | {"effect": it.effect and it.effect._asdict()} for name, it in result.slots.items()
        },
        "warnings": result.warnings,
        "assumptions": result.assumptions,
        "measure": result.measure,
        "scale": result.scale,
    }
