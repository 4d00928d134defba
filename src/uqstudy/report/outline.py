"""What the report says, in order. A section opens with its finding, and folds its detail away."""

from collections.abc import Mapping
from dataclasses import replace

from uqstudy.evaluation.results import MethodResults, Results
from uqstudy.evaluation.warnings import method_warnings
from uqstudy.options import BASE, listed
from uqstudy.report import prose, tables
from uqstudy.report.document import (
    Beside,
    Block,
    Contents,
    Folded,
    Heading,
    OfRows,
    Paragraph,
    Picture,
    Table,
    note,
)
from uqstudy.report.first_screen import decisions, first_screen, which_method
from uqstudy.report.tuning import tuning_section
from uqstudy.report.verdicts import verdict_tables
from uqstudy.tasks.metrics import (
    CALIBRATED,
    NOVEL,
    SHIFT_COVERAGE,
    SHIFT_LOSS,
    detection,
    novel_rows,
)

Pictures = Mapping[str, Block]


def outline(results: Results, pictures: Pictures, refit: bool) -> list[Block]:
    sections = (
        _methods,
        _choice,
        _calibration,
        _decisions,
        _columns,
        _unfamiliar,
        _cost,
        lambda results, _: tuning_section(results),
        _data,
    )
    later = [block for section in sections for block in section(results, pictures)]
    opening, picture = first_screen(results, refit), pictures.get("summary")
    return [
        Heading(f"Uncertainty methods on {results.data.description}", 1),
        *which_method(results),
        *([Beside(opening, picture)] if isinstance(picture, Picture) else opening),
        Contents([own for own in later if isinstance(own, Heading) and own.level == 2]),
        *later,
    ]


def _shown(pictures: Pictures, *names: str) -> list[Block]:
    return [pictures[name] for name in names if name in pictures]


def _subject(results: Results) -> tuple[MethodResults, str]:
    """The model that findings are about, and its name."""
    return (
        (results.shipped, "the export") if results.shipped else (results.methods[BASE], "the base")
    )


def _methods(results: Results, pictures: Pictures) -> list[Block]:
    spread = "± is a 95% interval. It covers other test rows, and with one repeat no reruns."
    if results.repeats > 1:
        varied = "seeds and folds" if results.data.folds and not results.timeline else "seeds"
        spread = (
            f"± is the 95% interval of the mean of {results.repeats} repeats. It covers other test "
            f"rows, and reruns with other {varied}."
        )
    truth = results.data.true_nll
    known = "" if truth is None else f" The true density's NLL is {truth:.3f}."
    quality = tables.metric_table(results, results.terms.of_quality)
    return [
        Heading("The methods compared"),
        Paragraph(prose.against_references(results), "plain", "Do networks beat simpler models?"),
        *(Paragraph(text, "warning") for text in method_warnings(results)),
        tables.main_table(results),
        note(f"All on test rows. {spread}{known}"),
        *_shown(pictures, "quality_cost", "density", "bands"),
        *verdict_tables(results),
        Folded([quality, *_shown(pictures, "by_method")], "Quality before calibration"),
        Folded(_shown(pictures, "members"), "How many members it takes"),
    ]


def _choice(results: Results, pictures: Pictures) -> list[Block]:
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
    rule = (
        f"{rows}, so it can differ from the test ranking. The lowest loss wins, unless a cheaper "
        f"candidate is within {100 * results.settings.tolerance:g}% of it (evaluation.tolerance). "
        f"The loss is {results.terms.loss_explained}. It is optimistic, because the same rows "
        f"stopped the training.{form if results.data.folds and not results.timeline else ''}"
    )
    own = results.selection
    finding = f"The study recommends {own.method or 'nothing'}. {own.reason} {own.given_up or ''}"
    return [
        Heading("The choice"),
        Paragraph(finding.strip()),
        Folded([Paragraph(rule), tables.selection_table(results)], "All candidates"),
        *([Folded([tables.blend_table(results)], "The blend's parts")] if results.blend else []),
    ]


def _calibration(results: Results, pictures: Pictures) -> list[Block]:
    terms, (method, name) = results.terms, _subject(results)
    rows = "out-of-fold" if results.data.folds else "validation"
    fallback = (
        "or else approximately, from the out-of-fold rows"
        if results.data.folds
        else "if there are any"
    )
    how = (
        f"Before → after. The {terms.factor} is fitted on {rows} rows; the table gives the first "
        f"repeat's. Before, the {terms.regions} follow the model's own probabilities; after, a "
        f"conformal bound from the calibration rows, {fallback}."
        + (" A set always holds the decision." if method.class_coverage else "")
    )
    every = [Paragraph(how), tables.calibration_table(results), *_shown(pictures, *terms.figures)]
    blocks: list[Block] = [
        Heading("Calibration and coverage"),
        Paragraph(prose.calibration_gain(results, method, name)),
        *_breakdowns(results, pictures),
    ]
    if method.class_coverage:
        shown = note(f"For {name}: up to {tables.CLASSES_SHOWN} classes, the least covered first.")
        blocks.append(Folded([tables.class_table(results, method), shown], "Coverage by class"))
    rejecting = _shown(pictures, "risk_coverage")
    if results.settings.max_error is not None:
        rejecting += [
            tables.metric_table(results, ["accepted_share", "accepted_error"]),
            note("A repeat with no certified threshold accepts no row, which widens the interval."),
        ]
    return [
        *blocks,
        Folded(every, "Each method before and after"),
        Folded(rejecting, "Rejecting unsure rows"),
    ]


def _breakdowns(results: Results, pictures: Pictures) -> list[Block]:
    blocks: list[Block] = []
    shown = note("The export on test rows, with 95% intervals. ⚠ marks clearly too low a coverage.")
    if timeline := results.timeline:
        spans = listed([f"{span} ({part})" for part, span in timeline.spans.items()])
        table = tables.slices_table(results, timeline.column, timeline.periods)
        blocks += [
            Paragraph(
                f"'{timeline.column}' runs from {spans}. Coverage over time is measured here, and "
                "not guaranteed."
            ),
            *_shown(pictures, "over_time"),
            Folded([table, shown], "Over time"),
        ]
    for column, slices in results.breakdowns.items():
        blocks.append(Folded([tables.slices_table(results, column, slices), shown], f"By {column}"))
    return blocks


def _decisions(results: Results, pictures: Pictures) -> list[Block]:
    if (decided := results.decisions) is None:
        return []
    names = ["recall", "precision", "roc_auc", "pr_auc"]
    names += ["cost"] if decided.constant_costs else []
    of = f"of the class '{decided.positive}'" if decided.positive else "means over the classes"
    rows = sum(map(sum, decided.confusion))
    wrong = rows - sum(counts[code] for code, counts in enumerate(decided.confusion))
    text = f"The export's decision differs from the true class in {wrong:,.0f} of {rows:,.0f} test "
    text += "rows, each counted by its weight." if decided.weighted else "rows."
    if not decisions(results):
        text += (
            " It is the likeliest class. Set evaluation.costs or evaluation.min_recall if some "
            "mistakes matter more than others."
        )
    confusion = tables.confusion_table(results, decided)
    every: list[Block] = [
        tables.metric_table(results, [name + CALIBRATED for name in names]),
        note(f"Recall, precision and the two areas are {of}."),
    ]
    return [
        Heading("Decisions"),
        Paragraph(text),
        *([confusion] if confusion.rows else []),
        *_shown(pictures, "threshold"),
        Folded(every, "Each method's recall and precision"),
    ]


def _columns(results: Results, pictures: Pictures) -> list[Block]:
    if not results.importance:
        return []
    finding = Paragraph(prose.main_columns(results))
    return [Heading("What drives the answers"), finding, *_shown(pictures, "importance")]


def _unfamiliar(results: Results, pictures: Pictures) -> list[Block]:
    kinds = {
        "ood": _how_shifted(results),
        "shuffled": "Each column of the test rows is shuffled by itself, so that every value is "
        "ordinary and the values do not go together. Independent columns give 0.5.",
    }
    titles = {"ood": "shifted rows", "shuffled": "shuffled columns"}
    for name, source in results.data.novel.items():
        kind = novel_rows(name, results.data.novel)
        kinds[kind] = f"These are the rows of {source}."
        titles[kind] = "novel rows" if kind == NOVEL else f"novel rows ({name})"
    method, name = _subject(results)
    titles = {kind: own for kind, own in titles.items() if detection(kind, "").name in method.means}
    blocks: list[Block] = [
        Heading("Unfamiliar inputs"),
        Paragraph(prose.detection_summary(method, name, titles)),
    ]
    for kind, title in titles.items():
        distance = tables.estimate(method, detection(kind, "distance").name)
        scores = note(
            "The first two scores are the method's own. Novelty adds unusual cells and the "
            f"members' disagreement to the distance from the training rows ({distance} alone)."
        )
        table = tables.detection_table(results, kind)
        blocks.append(Folded([Paragraph(kinds[kind]), table, scores], f"AUROC for {title}"))
    ordinary: list[Block] = [
        tables.metric_table(results, results.terms.of_uncertainty),
        note(f"Means on test rows. Aleatoric and epistemic are in {results.terms.unit}."),
        *_shown(pictures, "unfamiliar"),
    ]
    gallery = _shown(pictures, "gallery")
    if results.data.of_text and results.gallery:
        gallery = [OfRows(list(tables.text_gallery(results)))]
    return [
        *blocks,
        Folded(ordinary, "The size of each method's uncertainty"),
        Folded([*_shift_tables(results), *_shown(pictures, "shift")], "Quality under shift"),
        *([Folded(gallery, "The surest and the least sure answers")] if gallery else []),
    ]


def _shift_tables(results: Results) -> list[Block]:
    kinds = results.data.judged_shifts
    how = "Each corruption is at its middle level."
    if "dropped" in kinds:
        how = (
            "Noise is of 1 standard deviation, and a network may have trained with some "
            "(training.input_noise). The other kinds drop a random fifth of each row's inputs, or "
            "move them three times as far from their centre."
        )
    blocks: list[Block] = [Paragraph(f"The loss and the coverage are calibrated. {how}")]
    for metric, title in ((SHIFT_LOSS, "Loss"), (SHIFT_COVERAGE, "Coverage")):
        table = tables.metric_table(results, [f"{metric}_{kind}" for kind in kinds])
        blocks.append(replace(table, header=["Method", *(f"{title}, {kind}" for kind in kinds)]))
    return blocks


def _cost(results: Results, pictures: Pictures) -> list[Block]:
    work: list[Block] = [
        tables.metric_table(results, tables.COSTS),
        note(prose.time_against_flops(results)),
    ]
    return [
        Heading("Cost"),
        Paragraph(f"{prose.range_of_costs(results)} {prose.encoder_cost(results) or ''}".strip()),
        Folded(work, "Time, FLOPs and size"),
        Folded([tables.metric_table(results, tables.SPEEDS)], "Prediction speed"),
    ]


def _how_shifted(results: Results) -> str:
    if results.data.encoder and not results.data.of_text:
        return (
            "Up to 40 test images get Gaussian noise, a Gaussian blur or a rotation before the "
            "encoder, each at three levels. Those at the three highest count as unfamiliar."
        )
    if results.data.image_shape is None:
        return (
            "Shifted rows are up to 1,000 test rows with Gaussian noise of 0.5, 1 and 2 "
            "training standard deviations added to every numeric input, and each category redrawn "
            "with half that probability. Those at 2 count as unfamiliar."
        )
    return (
        "Up to 1,000 test images get Gaussian noise, a Gaussian blur or a rotation, each at three "
        "levels. Those at the three highest count as unfamiliar."
    )


def _data(results: Results, pictures: Pictures) -> list[Block]:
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
        Folded([Table(["Method", "Kind", "Output", "Members"], specs)], "What each method is"),
        Folded(_shown(pictures, "learning"), "Learning curves"),
    ]
