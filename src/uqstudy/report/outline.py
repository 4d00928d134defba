"""What the report says, in order."""

from collections.abc import Mapping

from uqstudy.evaluation.results import Results
from uqstudy.evaluation.warnings import all_warnings
from uqstudy.options import BASE, listed
from uqstudy.report import prose, tables
from uqstudy.report.document import Block, Heading, OfRows, Paragraph, Table
from uqstudy.report.tuning import tuning_section
from uqstudy.tasks.metrics import CALIBRATED, NOVEL, detection, novel_rows

Pictures = Mapping[str, Block]


def outline(results: Results, pictures: Pictures, refit: bool) -> list[Block]:
    sections = (
        _what_ships,
        _decisions,
        _quality,
        _cost,
        lambda results, _: tuning_section(results),
        _calibration,
        _breakdowns,
        _unfamiliar,
        _method,
    )
    later = (block for section in sections for block in section(results, pictures))
    return [*_opening(results, pictures, refit), *later]


def _shown(pictures: Pictures, *names: str) -> list[Block]:
    return [pictures[name] for name in names if name in pictures]


def _note(text: str) -> Paragraph:
    return Paragraph(text, "note")


def _opening(results: Results, pictures: Pictures, refit: bool) -> list[Block]:
    spread = "± is a 95% interval. It covers other test rows, and with one repeat no reruns."
    if results.repeats > 1:
        varied = (
            "seeds and training folds" if results.data.folds and not results.timeline else "seeds"
        )
        spread = (
            f"± is the 95% interval of the mean of {results.repeats} repeats. It covers other test "
            f"rows, and reruns with other {varied}."
        )
    blend = " The blend mixes several of those models, so it is not ranked with them."
    decided = " ".join(prose.decisions(results))
    ships = prose.what_ships(results, refit), prose.against_repeating(results)
    answers = {
        "Which uncertainty method is best, and at what cost?": prose.best_method(results),
        "Do networks beat trees and a linear model?": prose.against_references(results),
        "What ships?": " ".join(filter(None, ships)),
    }
    return [
        Heading(f"Uncertainty methods on {results.data.description}", 1),
        *(Paragraph(text, "lead", question) for question, text in answers.items()),
        *(Paragraph(text, "lead", "What does it decide?") for text in [decided] if text),
        *(Paragraph(text, "warning") for text in all_warnings(results)),
        tables.main_table(results),
        _note(
            f"Single models on test rows. {spread} Bold marks the best and "
            f"those tied with it.{blend if results.blend else ''} "
            f"{results.terms.metrics_explained}; lower is better. OOD "
            "AUROC is how well a method's total uncertainty, or its epistemic part, detects "
            "shifted rows, from 0.5 (chance) to 1."
        ),
        *_shown(pictures, "quality_cost", "density", "bands"),
    ]


def _what_ships(results: Results, pictures: Pictures) -> list[Block]:
    rows = (
        "Each row in the folds is predicted by the repeat that did not train on it. Those "
        "out-of-fold predictions make the choice"
        if results.data.folds
        else "The validation rows make the choice"
    )
    if results.timeline and results.data.folds:
        rows = "Each method is also trained up to earlier origins, and its later errors choose"
    form = (
        " A method ships as the average of its fold models, which together have seen every fold, "
        "or as one of them if the average is over the latency limit."
    )
    blocks: list[Block] = [
        Heading("Which to ship"),
        Paragraph(
            f"{rows}, so it can differ from the test ranking. The lowest calibrated loss "
            "there wins, unless a cheaper candidate is within "
            f"{100 * results.settings.tolerance:g}% of it (evaluation.tolerance)."
            f"{form if results.data.folds and not results.timeline else ''} "
            f"{results.selection.given_up or ''}"
        ),
        tables.selection_table(results),
        _note(
            "These losses are optimistic, because the same rows stopped the training. They compare "
            "candidates, and are not results. Bold marks the recommendation."
            + f" The loss is {results.terms.loss_explained}."
        ),
    ]
    if results.blend:
        blocks += [Heading("The blend's parts", 3), tables.blend_table(results)]
    if results.settings.max_error is not None:
        blocks.append(Heading("Rejecting unsure rows", 3))
        blocks += [Paragraph(text) for text in [prose.rejection(results)] if text]
        blocks.append(tables.metric_table(results, ["accepted_share", "accepted_error"]))
        blocks.append(
            _note("A repeat with no certified threshold accepts no row, which widens the interval.")
        )
    return [*blocks, *_shown(pictures, "risk_coverage", "importance")]


def _decisions(results: Results, pictures: Pictures) -> list[Block]:
    own = results.decisions
    if own is None:
        return []
    names = ["recall", "precision", "roc_auc", "pr_auc", *(["cost"] if own.constant_costs else [])]
    of = f"of the class '{own.positive}'" if own.positive else "means over the classes"
    text = " ".join(prose.decisions(results)) or (
        "The decision is the likeliest class. Set evaluation.costs or evaluation.min_recall if "
        "some mistakes matter more than others."
    )
    return [
        Heading("Decisions"),
        Paragraph(text),
        tables.confusion_table(results, own),
        _note(
            f"The export's decisions on the test rows, for up to {tables.CLASSES_SHOWN} classes."
        ),
        *_shown(pictures, "threshold"),
        tables.metric_table(results, [name + CALIBRATED for name in names]),
        _note(f"Calibrated, on test rows. Recall, precision and the two areas are {of}."),
    ]


def _breakdowns(results: Results, pictures: Pictures) -> list[Block]:
    blocks: list[Block] = []
    if timeline := results.timeline:
        spans = listed([f"{span} ({part})" for part, span in timeline.spans.items()])
        blocks += [
            Heading("Over time", 3),
            Paragraph(
                f"'{timeline.column}' runs from {spans}. Coverage over time is measured here, and "
                f"not guaranteed. {prose.against_repeating(results)}"
            ),
            *_shown(pictures, "over_time"),
            tables.slices_table(results, timeline.column, timeline.periods),
        ]
    for column, slices in results.breakdowns.items():
        blocks += [Heading(f"By {column}", 3), tables.slices_table(results, column, slices)]
    note = (
        "The export on test rows, with 95% intervals. Bold marks coverage that is clearly too low."
    )
    return [Heading("Where it holds"), _note(note), *blocks] if blocks else []


def _quality(results: Results, pictures: Pictures) -> list[Block]:
    return [
        Heading("Quality"),
        tables.metric_table(results, results.terms.of_quality),
        _note(
            "Before calibration: no row has a temperature or a stretch, nor do the blend's parts."
        ),
        *_shown(pictures, "by_method"),
        Heading("Paired differences", 3),
        Paragraph(
            "Methods are compared on the same rows and repeats, which tells them apart better than "
            "their own intervals do. ± is each difference's 95% interval, over reruns and test "
            "rows. Two methods are tied unless a paired test at 5% says otherwise, after Holm's "
            "correction for all pairs in these tables."
        ),
        *(tables.differences_table(results, name) for name in results.rankings),
        *_shown(pictures, "members"),
    ]


def _cost(results: Results, pictures: Pictures) -> list[Block]:
    return [
        Heading("Cost"),
        *(Paragraph(text) for text in [prose.encoder_cost(results)] if text),
        tables.metric_table(results, tables.COSTS),
        Paragraph(prose.time_against_flops(results)),
        _note(
            "FLOPs count matrix products and convolutions, two for each multiply-add; prediction "
            "FLOPs are for one row. For trees they count comparisons, and parameters count nodes. "
            "The prediction cost counts all of a row's work as the FLOPs that would take as long."
        ),
        Heading("Prediction speed", 3),
        tables.metric_table(results, tables.SPEEDS),
        _note(
            "On this study's CPU. Latency is the time from one raw row to its calibrated answer, "
            "and the next column is the model's part of it. The last two columns are for many rows "
            "at once. The rest of the time is the same for every method: preprocessing, and the "
            "distance from the training rows."
        ),
    ]


def _calibration(results: Results, pictures: Pictures) -> list[Block]:
    factor, kind = results.terms.factor, results.terms.regions
    rows = "out-of-fold" if results.data.folds else "validation"
    fallback = (
        "or else approximately, from the out-of-fold rows"
        if results.data.folds
        else "if there are any"
    )
    blocks: list[Block] = [
        Heading("Calibration"),
        Paragraph(
            f"Before → after. The {factor} is fitted on {rows} rows; the table gives the first "
            f"repeat's. The {kind} aim at {100 * results.settings.coverage:g}% coverage: before, "
            "by the model's own probabilities; after, by a conformal bound from the "
            f"calibration rows, {fallback}."
            + (" A set is never empty." if results.data.test_rows_by_class else "")
        ),
        tables.calibration_table(results),
        *_shown(pictures, *results.terms.figures),
    ]
    if not results.data.test_rows_by_class:
        return blocks
    return [
        *blocks,
        Heading("Coverage by class", 3),
        tables.class_table(results),
        _note(f"Before → after, for up to {tables.CLASSES_SHOWN} classes, least covered first."),
    ]


def _unfamiliar(results: Results, pictures: Pictures) -> list[Block]:
    kinds = {
        "ood": _how_shifted(results),
        "shuffled": "Each column of those test rows is shuffled by itself, so that every value is "
        "ordinary and the values do not go together. Independent columns give 0.5.",
    }
    titles = {"ood": "Shifted rows", "shuffled": "Shuffled columns"}
    for name, source in results.data.novel.items():
        kind = novel_rows(name, results.data.novel)
        kinds[kind] = f"These are the rows of {source}."
        titles[kind] = "Novel rows" if kind == NOVEL else f"Novel rows: {name}"
    blocks: list[Block] = [
        Heading("Unfamiliar inputs and shift"),
        Paragraph(
            "Each table gives the AUROC with which a score tells one kind of unfamiliar row from "
            "test rows. The first two scores are the method's own. The distance from the training "
            "rows is the same for all methods. The export's novelty adds unusual cells and the "
            "members' disagreement to that distance. Real shifts can be harder to detect."
        ),
    ]

    for kind, text in kinds.items():
        if detection(kind, "").name in results.methods[BASE].means:
            blocks += [
                Heading(titles[kind], 3),
                Paragraph(text),
                tables.detection_table(results, kind),
            ]
    return [
        *blocks,
        Heading("On ordinary rows", 3),
        tables.metric_table(
            results, [*results.terms.of_uncertainty, "unfamiliar_share" + CALIBRATED]
        ),
        _note(f"Means on test rows. Aleatoric and epistemic are in {results.terms.unit}."),
        *_shown(pictures, "unfamiliar", "shift", "gallery"),
        *([OfRows(list(tables.text_gallery(results)))] if results.data.of_text else ()),
    ]


def _how_shifted(results: Results) -> str:
    if results.data.encoder and not results.data.of_text:
        return (
            "Up to 40 test images get Gaussian noise, a Gaussian blur or a rotation before the "
            "encoder, each at three levels. Those at the three highest count as unfamiliar."
        )
    if results.data.image_shape is None:
        return (
            "Shifted rows are up to 2,000 test rows with Gaussian noise of 0.25, 0.5, 1 and 2 "
            "training standard deviations added to every numeric input, and each category redrawn "
            "with half that probability. Those at 2 count as unfamiliar."
        )
    return (
        "Up to 1,000 test images get Gaussian noise, a Gaussian blur or a rotation, each at three "
        "levels. Those at the three highest count as unfamiliar."
    )


def _method(results: Results, pictures: Pictures) -> list[Block]:
    data = results.data
    uses = {
        "training": "train",
        "validation": "validation",
        "calibration": "calibration",
        "testing": "test",
    }
    counts = {
        part: f"{data.rows[part]:,} for {use}" for use, part in uses.items() if data.rows[part]
    }
    if data.folds and not data.time:
        counts["train"] += f" and validation in {data.folds} folds"
    sharing = (
        "Each repeat validates on one fold and trains on the others"
        if data.folds
        else "All repeats share this split"
    )
    if data.time and data.folds:
        sharing = f"Each repeat trains on all its times, and {data.folds} more models end earlier"
    inputs = f"{len(data.inputs):,} column{'s' * (len(data.inputs) > 1)}"
    if data.image_shape:
        channels, size, _ = data.image_shape
        inputs = f"{'grey' if channels == 1 else 'colour'} images of {size} × {size} pixels"
    if data.encoder:
        inputs = f"{inputs if data.of_text else 'images'}, through {data.encoder.name}"
    specs = [[key, m.kind, m.output, str(m.members)] for key, m in results.methods.items()]
    return [
        Heading("Data and training"),
        Paragraph(
            f"The target is '{data.target}', predicted from {inputs}. Rows were split "
            f"{data.split}: {listed(list(counts.values()))}. {sharing}."
        ),
        Table(["Method", "Kind", "Output", "Members"], specs),
        *_shown(pictures, "learning"),
    ]
