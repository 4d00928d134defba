"""Classes that have an order."""

from collections.abc import Collection, Sequence

from uqstudy.data.tables.labels import Labels
from uqstudy.data.tables.numbers import number
from uqstudy.errors import SettingError
from uqstudy.options import suggest

# Words that mark a step on a scale, from the lowest to the highest.
SCALES = (
    ("none", "low", "medium", "middle", "moderate", "high"),
    ("small", "medium", "large"),
    ("poor", "bad", "fair", "average", "typical", "good", "excellent"),
    ("none", "mild", "moderate", "severe"),
    ("never", "rarely", "sometimes", "often", "always"),
    ("negative", "neutral", "positive"),
    ("disagree", "neutral", "agree"),
    ("not", "slightly", "somewhat", "pretty", "quite", "very", "extremely"),
)


def in_order(
    classes: list[str], order: Sequence[str], target: str, held_out: Collection[str] = ()
) -> list[str]:
    """Returns the classes as the table spells them, in the order that the user has given."""
    labels = Labels.of(classes)
    ordered: list[str] = []
    for name in order:
        if name in held_out:
            continue
        if (code := labels.only(name)) is None:
            problem = f"'{target}' has no class '{name}'. {suggest(name, classes)}"
            raise SettingError("data.order", problem)
        if classes[code] in ordered:
            raise SettingError("data.order", f"names the class '{name}' of '{target}' twice.")
        ordered.append(classes[code])
    if left_out := [name for name in classes if name not in ordered]:
        raise SettingError("data.order", f"omits the class '{left_out[0]}' of '{target}'. Add it.")
    return ordered


def likely_order(classes: list[str]) -> list[str] | None:
    """An order for three or more classes that are numbers, or steps of a common scale."""
    if len(classes) < 3:
        return None
    numbers = {name: value for name in classes if (value := number(name, "point")) is not None}
    if len(numbers) == len(classes):
        return sorted(classes, key=numbers.__getitem__)
    for scale in SCALES:
        steps = {name: _step(name, scale) for name in classes}
        if -1 not in steps.values() and len(set(steps.values())) == len(classes):
            return sorted(classes, key=steps.__getitem__)
    return None


def _step(name: str, scale: Sequence[str]) -> float:
    """Its place on the scale, or -1. "Very" moves a word towards its end of the scale."""
    words = name.casefold().replace("_", " ").split()
    place = next((1 + scale.index(word) for word in words if word in scale), None)
    if place is None:
        return -1
    stronger = bool({"very", "strongly"} & set(words) - set(scale))
    return place + stronger * (0.5 if 2 * place > len(scale) + 1 else -0.5)
