"""Brings files of earlier formats up to date, so that no other code asks how old a file is.

Each key that a file lacks gets the value under which the model answers as it did when it was
stored. Where that value is the key's default, nothing is needed here.
"""

import json
from pathlib import Path
from typing import Any

Content = dict[str, Any]
NO_LIMIT = 1e9
# The study's warnings that were about its calibration.
OF_CALIBRATION = ("The sets of ", "Coverage is below ", "The rows are split by ")


def migrated(file_name: str, content: Content, version: int) -> Content:
    if version < 2:
        content = {"model.json": _model, "card.json": _card}.get(file_name, dict)(content)
    if version < 3:
        steps = {"card.json": _card_of_format_2, "model.json": _model_of_format_2}
        content = steps.get(file_name, dict)(content)
    return content


def _model_of_format_2(model: Content) -> Content:
    """Converts a forecast.

    Its trend was one regression for all rows, which is that of a single series.
    """
    if model["kind"] != "forecast":
        return model
    old = model["trend"]
    first = old["first"]
    last = old["last"]
    weights = old["weights"]
    knots = old["knots"]
    panel = {"place": old["place"], "origin": 0.0, "step": 1.0}
    trend = {"inputs": old["inputs"], "panel": panel, "first": first, "last": last, "series": None}
    if not weights:
        return model | {"trend": trend}
    sizes = old["inputs"]["categories"]
    waves_end = knots + 1 + 2 * len(old["waves"])
    numeric = old["inputs"]["shape"][0] - len(sizes)
    of_inputs = weights[waves_end:]
    # The time's own place held 0, whose bends went into the level.
    of_time = slice(old["place"], numeric * (1 + len(old["bends"])), numeric)
    bent = sum(
        max(0, -bend) * weight
        for bend, weight in zip(old["bends"], of_inputs[of_time], strict=False)
    )
    of_inputs[of_time] = [0.0] * len(of_inputs[of_time])
    path = [level + bent for level in weights[:knots]]
    series = dict.fromkeys(("floor", "past_variance", "count", "noise", "surprise"), 0.0) | {
        "first": first,
        "last": last,
        "state": [path[-1], weights[knots], 0.0, 0.0, *weights[knots + 1 : waves_end]],
        "logged": old["logarithmic"],
        "path": path,
        "scale": 1.0,
        "growth": [0.0],
        "drift": old["drift"],
        "covariance": [0.0],
        "disturbance": [0.0],
    }
    trend |= {
        "series": {name: [value, value] for name, value in series.items()} | {"key": [-1, 0]},
        "effects": {
            "numeric": numeric,
            "sizes": sizes,
            "bends": old["bends"],
            "weights": of_inputs,
        },
        "form": {
            "waves": {"periods": old["waves"], "shortest": 0},
            "multiplicative": old["logarithmic"],
            "drift_steps": last - first or 1.0,
        },
    }
    return model | {"trend": trend}


def _card_of_format_2(card: Content) -> Content:
    """Converts a card.

    It names no group, whether its study had one or not, and its time only as an input.
    """
    schema = card["inputs"]
    card["calibrator"]["positive"] = _positive_class(card["calibrator"], schema["classes"])
    if schema["kind"] != "table":
        return card
    for column in schema["columns"]:
        if column["role"] == "date":
            column["by_utc"] = not column.get("whole_days")
    times = (column["name"] for column in schema["columns"] if column.get("is_time"))
    return card | {"inputs": schema | {"time_column": next(times, None)}, "knows_group": False}


def _positive_class(calibrator: Content, classes: list[str] | None) -> int | None:
    """The class to detect.

    Which of two classes was the rarer is not stored, so equal costs give the second.
    """
    if recall := calibrator.get("recall"):
        return int(recall["code"])
    costs = calibrator.get("costs") or [[0, 1], [1, 0]]
    return int(costs[1][0] >= costs[0][1]) if len(classes or ()) == 2 else None


def _model(model: Content) -> Content:
    """Converts a model of format 1."""
    if model.setdefault("kind", "network") != "network":
        return model | ({"tempers_members": True} if model["kind"] == "blend" else {})
    model["inputs"]["keeps_wrappers"] = True
    # Before there was that key, the layers of a dense stack trained without their hooks.
    return model | {"skips_hooks": "pretrained" not in model and len(model["inputs"]["shape"]) < 3}


def _card(card: Content) -> Content:
    """Converts a card of format 1."""
    old = card.pop("policy")
    schema = card.pop("inputs")
    if schema["kind"] == "table":
        schema["parse_options"] = schema.pop("spelling")
        schema["columns"] = list(map(_column, schema["columns"]))

    if schema.get("encoder"):
        schema["encoder"]["crops"] = True
    uncertainty = old.pop("unfamiliar_above", None)
    disagreement = old.pop("disagreement_above", None)
    by_uncertainty = uncertainty is not None
    warnings = card.get("warnings", [])
    of_calibration = [text for text in warnings if text.startswith(OF_CALIBRATION)]
    calibrator = {
        "segment_column": old.pop("group_column", None),
        "segment_bounds": old.pop("group_bounds", {}),
        "unfamiliar_by": "uncertainty" if by_uncertainty else "disagreement",
        "unfamiliar_above": uncertainty if by_uncertainty else disagreement,
        "accepts_unfamiliar": by_uncertainty or old["max_error"] is None,
        "certifies": "prediction",
        "tempers_members": True,
        "holds_likeliest": True,
        "notes": ([] if card.get("parent") else of_calibration) + old["notes"],
    }
    settings = {"coverage": old["coverage"], "max_error": old["max_error"]}
    profile = card.get("profile") or {"histograms": {}, "unfamiliar_share": 0.0}
    return {
        "method": card["method"],
        "inputs": schema,
        "calibrator": old | calibrator,
        "evaluation": card.get("evaluation") or settings,
        "profile": profile | {"unusual_shares": card["unusual_shares"]},
        "has_detector": not by_uncertainty,
        "warnings": [text for text in warnings if text not in of_calibration],
        "parent": card.get("parent"),
    }


def _column(column: Content) -> Content:
    """Converts a column of format 1."""
    lacking: Content = {"often_empty": True}
    if column["role"] in ("number", "date"):
        lacking |= {"soft_limit": NO_LIMIT, "limits": [-5.0, 5.0]}
    if column["role"] == "number":  # a data frame's 1.234 was a decimal if 1,234 was far off
        highest = column["centre"] + column["scale"] * (column.get("limits") or [0, 5])[1]
        lacking["three_decimals"] = highest < 1000
    if column["role"] == "date":
        first, last = column.get("period") or [column["centre"]] * 2
        reach = 10 * max(last - first, 365.25) if column.get("period") else 5 * column["scale"]
        lacking |= {"period": [-NO_LIMIT, NO_LIMIT], "plausible": [first - reach, last + reach]}
    return column | {key: default for key, default in lacking.items() if column.get(key) is None}


def predates_listings(contents: Path) -> bool:
    """Whether an export is of format 1, which lists no files. Its weights have checksums."""
    card = contents / "card.json"
    listing = contents / "files.json"
    return not listing.exists() and json.loads(card.read_bytes())["format_version"] == 1
