"""What a reader must know before trusting the results. It goes into the report and the export."""

import math

from uqstudy.calibration.settings import BY_CLASS
from uqstudy.config.phrases import listed
from uqstudy.evaluation.results import Results

CHANCE_AUROC = 0.55  # and below


def study_warnings(results: Results) -> list[str]:
    """Returns all warnings but the calibrator's own notes, which a refit renews."""
    collapsed = [key for key, method in results.methods.items() if method.collapsed]
    notes = list(results.data.notes)
    if collapsed:
        notes.append(
            f"The members of {listed(collapsed)} have collapsed to one: they agree even on "
            "unfamiliar rows, so they add cost and no epistemic uncertainty. Give them more room "
            "to differ, such as deeper heads or a higher rate."
        )
    checks = (_early_overfitting, _guessing, _undetected, _uncovered_classes, _uncovered_slices)
    return notes + [note for check in checks for note in check(results)]


def _early_overfitting(results: Results) -> list[str]:
    early = {
        key: own.curves[0]
        for key, own in results.networks.items()
        if own.curves and own.curves[0].overfits_early
    }
    if not early:
        return []
    first = next(iter(early.values()))
    return [
        f"The validation loss of {listed(list(early))} climbs early: it is lowest by epoch "
        f"{1 + first.validation.index(min(first.validation))} of {len(first.validation)}, so most "
        "of the training overfits. Lower training.epochs, or raise network.dropout."
    ]


def _guessing(results: Results) -> list[str]:
    shown = (key for key, own in results.methods.items() if own.network or key == results.exported)
    poor = [key for key in shown if not results.methods[key].beats_guessing]
    if not poor:
        return []
    return [
        f"On validation rows, {listed(poor)} did not clearly beat a guess that ignores the inputs. "
        "Check the columns, add rows, or change training.epochs or training.lr."
    ]


def _uncovered_classes(results: Results) -> list[str]:
    key, wanted = results.exported, results.settings.coverage
    counts = results.data.test_rows_by_class
    if results.shipped is None or counts is None:
        return []
    short = [
        f"'{name}' ({after:.0%})"
        for name, (_, after) in sorted(
            results.shipped.class_coverage.items(), key=lambda item: item[1][1]
        )
        if after < wanted - max(0.02, 3 * math.sqrt(wanted * (1 - wanted) / counts[name]))
    ]
    if not short or results.settings.coverage_by == BY_CLASS:
        return []
    return [
        f"The sets of {key} promise {100 * wanted:g}% coverage over all rows, not within each "
        f"class. They fall short for {listed(short[:5])}. Set evaluation.coverage_by to class."
    ]


def _undetected(results: Results) -> list[str]:
    if results.shipped is None:
        return []
    kinds = {"ood": "strongly shifted rows", "novel": f"the rows of {results.data.novel}"}
    found = {
        rows: results.shipped.means.get(f"{kind}_auroc_shipped_calibrated")
        for kind, rows in kinds.items()
    }
    return [
        f"The export's novelty score detects {rows} no better than chance (AUROC {auroc:.2f}). "
        "Do not rely on the column unfamiliar for such rows."
        for rows, auroc in found.items()
        if auroc is not None and auroc <= CHANCE_AUROC
    ]


def _uncovered_slices(results: Results) -> list[str]:
    wanted, timeline, notes = results.settings.coverage, results.timeline, []
    breakdowns = dict(results.breakdowns)
    if timeline:
        breakdowns[timeline.column] = timeline.periods
        notes.append(
            f"The rows are split by '{timeline.column}', so the guarantees are approximate: they "
            "hold only for as long as later rows are like the calibration rows."
        )
    for column, slices in breakdowns.items():
        short = [own for own in slices if own.covers_less_than(wanted)]
        worst = sorted(short, key=lambda own: own.coverage.value)[:5]
        if short:
            named = [f"{own.label} ({own.coverage.value:.0%})" for own in worst]
            more = [f"{len(short) - len(worst)} more"] if len(short) > len(worst) else []
            notes.append(
                f"Coverage is below {100 * wanted:g}% where '{column}' is {listed(named + more)}."
            )
    return notes
