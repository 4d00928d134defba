"""What the report says, in order."""

from collections.abc import Mapping

from uqstudy.evaluation.results import Results
from uqstudy.report import prose, tables
from uqstudy.report.document import Block, Heading, Paragraph, Picture, Table

Pictures = Mapping[str, Picture]


def outline(results: Results, pictures: Pictures) -> list[Block]:
    sections = (_opening, _decision, _quality, _cost, _calibration, _unfamiliar, _method)
    return [block for section in sections for block in section(results, pictures)]


def _shown(pictures: Pictures, *names: str) -> list[Block]:
    return [pictures[name] for name in names if name in pictures]


def _note(text: str) -> Paragraph:
    return Paragraph(text, "note")


def _opening(results: Results, pictures: Pictures) -> list[Block]:
    spread = "One repeat gives no interval over reruns."
    if results.repeats > 1:
        spread = (
            f"± is the 95% interval of the mean of {results.repeats} repeats: it covers reruns "
            "with other seeds, not other test rows."
        )
    return [
        Heading(f"Uncertainty methods on {results.data.description}", 1),
        Paragraph(prose.finding(results), "lead"),
        Paragraph(prose.recommendation(results), "lead"),
        *(Paragraph(text, "warning") for text in prose.warnings(results)),
        tables.main_table(results),
        _note(
            f"Test rows, before calibration. {spread} Bold marks the best and those tied with it. "
            "NLL is the negative log-likelihood, and lower is better. OOD AUROC is how well "
            "unfamiliar rows are detected, from 0.5 (chance) to 1."
        ),
        *_shown(pictures, "quality_cost", "density", "bands"),
    ]


def _decision(results: Results, pictures: Pictures) -> list[Block]:
    rejection = prose.rejection(results)
    return [
        Heading("Which to ship"),
        Paragraph(
            "The recommendation uses validation rows alone, so it can differ from the test "
            "ranking. Of the methods tied with the lowest calibrated NLL there, it takes the one "
            "with the fewest FLOPs at prediction."
        ),
        tables.decision_table(results),
        *([Paragraph(rejection)] if rejection else []),
        *_shown(pictures, "risk_coverage"),
    ]


def _quality(results: Results, pictures: Pictures) -> list[Block]:
    return [
        Heading("Quality"),
        tables.quality_table(results),
        *_shown(pictures, "by_method"),
        Heading("Paired differences", 3),
        Paragraph(
            "Methods are compared on the same rows and repeats. Each difference has two 95% "
            "margins: over reruns with other seeds, and over the sample of test rows. Two methods "
            "are tied unless the difference exceeds both."
        ),
        *(tables.differences_table(results, name) for name in results.rankings),
        *_shown(pictures, "members"),
    ]


def _cost(results: Results, pictures: Pictures) -> list[Block]:
    return [
        Heading("Cost"),
        tables.metric_table(results, tables.COSTS),
        Paragraph(prose.time_against_flops(results)),
        _note(
            "Latency is the median time on this study's CPU from one raw row to its calibrated "
            "answer, preprocessing included. FLOPs count matrix products and convolutions, two "
            "for each multiply-add; prediction FLOPs are for one row."
        ),
    ]


def _calibration(results: Results, pictures: Pictures) -> list[Block]:
    factor, kind = ("spread scale", "intervals") if results.real else ("temperature", "sets")
    blocks: list[Block] = [
        Heading("Calibration"),
        Paragraph(
            f"Before → after. The {factor} is fitted on validation rows; the table gives the first "
            f"repeat's. The {kind} aim at {100 * results.settings.coverage:g}% coverage: before, "
            "by the model's own probabilities; after, by a split-conformal bound, where there are "
            "calibration rows for one."
            + ("" if results.real else " A set always holds the likeliest class.")
        ),
        tables.calibration_table(results),
        *_shown(pictures, "reliability", "pit", "coverage", "spread"),
    ]
    if results.real:
        return blocks
    return [
        *blocks,
        Heading("Coverage by class", 3),
        tables.class_table(results),
        _note(f"Before → after, for up to {tables.CLASSES_SHOWN} classes, least covered first."),
    ]


def _unfamiliar(results: Results, pictures: Pictures) -> list[Block]:
    units = "variances, and the entropies are in nats" if results.real else "in nats"
    return [
        Heading("Unfamiliar inputs and shift"),
        Paragraph(
            f"{_how_shifted(results)} A row's score is its epistemic uncertainty or, for a single "
            "network, its whole uncertainty. Real shifts can be harder to detect."
        ),
        tables.uncertainty_table(results),
        _note(f"Means on test rows. Aleatoric and epistemic are {units}."),
        *_shown(pictures, "unfamiliar", "shift", "gallery"),
    ]


def _how_shifted(results: Results) -> str:
    if results.data.image_shape is None:
        return (
            "Shifted rows are up to 2,000 test rows with Gaussian noise of 0.25, 0.5, 1 and 2 "
            "training standard deviations added to every numeric input, and each category redrawn "
            "with half that probability. Those at 2 count as unfamiliar."
        )
    novel = results.data.novel and f" Novel AUROC is for the images of {results.data.novel}."
    return (
        "Up to 1,000 test images get Gaussian noise, a Gaussian blur or a rotation, each at three "
        f"levels. Those at the three highest count as unfamiliar.{novel or ''}"
    )


def _method(results: Results, pictures: Pictures) -> list[Block]:
    data = results.data
    uses = {
        "training": "train",
        "validation": "validation",
        "calibration": "calibration",
        "testing": "test",
    }
    rows = prose.listed([f"{data.rows[part]:,} for {use}" for use, part in uses.items()])
    inputs = f"{len(data.inputs):,} column{'s' * (len(data.inputs) > 1)}"
    if data.image_shape:
        channels, size, _ = data.image_shape
        inputs = f"{'grey' if channels == 1 else 'colour'} images of {size} × {size} pixels"
    specs = [[key, m.kind, m.output, str(m.members)] for key, m in results.methods.items()]
    return [
        Heading("Data and training"),
        Paragraph(
            f"The target is '{data.target}', predicted from {inputs}. Rows were split "
            f"{data.split}: {rows}. All repeats share this split."
        ),
        Table(["Method", "Kind", "Output", "Members"], specs),
        *_shown(pictures, "learning"),
    ]
