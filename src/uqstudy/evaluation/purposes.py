"""What a method may be wanted for, and the one metric by which each purpose is judged."""

from dataclasses import dataclass

from uqstudy.data.rows import Rows
from uqstudy.evaluation.study_rows import StudyRows
from uqstudy.tasks.metrics import CALIBRATED, NOVEL, SHIFT_LOSS, Metric, detection, metric_named


@dataclass(frozen=True)
class Purpose:
    metric: Metric
    rows: Rows | None = None  # over which the metric is a mean. Any other is judged by blocks


def purposes_of(study: StudyRows) -> dict[str, Purpose]:
    """The four of `PURPOSES`, and then one for each of the user's metrics."""
    data, queries = study.data, study.queries
    familiar = Rows.joined([queries.sets[name] for name in study.untouched])
    purposes = {
        "familiar": Purpose(metric_named(study.task.terms.loss), familiar),
        "shift": Purpose(metric_named(SHIFT_LOSS), data.scored.take(queries.unshifted)),
        "novelty": Purpose(detection(NOVEL if data.novel else "ood", "")),
        "rejection": Purpose(metric_named("aurc" + CALIBRATED)),
    }
    for name, metric in study.settings.metrics.items():
        purposes[name] = Purpose(Metric(name, name, metric.better, "sized"))
    return purposes
