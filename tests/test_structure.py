"""The layers import only downwards, and each policy's example runs."""

import ast
import doctest
import inspect
from importlib.util import resolve_name
from pathlib import Path

import pytest

from afterpull_policies.decide.registry import POLICIES

ROOT = Path(__file__).parents[1]
LAYERS = {
    "policies/afterpull_policies": "arrays evidence model decide inference offline",
    "service/afterpull": "client schema store commit experiments fitting serving feedback export worker "
    "stats api offline server cli __main__",
}


@pytest.mark.parametrize("package", LAYERS)
def test_no_module_imports_from_a_layer_above_its_own(package):
    root, layers, upwards = ROOT / package, LAYERS[package].split(), []
    for path in set(root.rglob("*.py")) - {root / "__init__.py"}:
        parts = path.relative_to(root.parent).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                top, *rest = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1])).split(".")
                is_above = top == root.name and rest and layers.index(rest[0]) > layers.index(parts[1])
                if is_above or (top == "afterpull" != root.name):
                    upwards.append((path.name, node.module))
    assert upwards == []


@pytest.mark.parametrize("policy", [name for name in POLICIES if ":" not in name])
def test_the_example_in_a_policys_docstring_runs(policy):
    assert tuple(doctest.testmod(inspect.getmodule(type(POLICIES[policy])))) == (0, 2)
