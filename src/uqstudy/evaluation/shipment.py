"""Builds exports from a study's rows: one for each model that is scored, and the one that ships."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from uqstudy.calibration.fitting import MAX_OUT_OF_FOLD_ROWS, Validation, unfitted_calibrator
from uqstudy.calibration.novelty import NoveltyDetector
from uqstudy.calibration.settings import Calibrator, Evaluation
from uqstudy.data.prepared import Prepared
from uqstudy.data.seen_rows import SeenRows, encoded_keys
from uqstudy.evaluation.details import decision_threshold
from uqstudy.evaluation.results import BlendPart, Results, Teacher
from uqstudy.evaluation.selection import blended
from uqstudy.evaluation.warnings import all_warnings, coverage_warnings, model_warnings
from uqstudy.files.cache import Cache
from uqstudy.models.blend import average
from uqstudy.models.predictor import Predictor, TrainedMethod
from uqstudy.models.student import taught
from uqstudy.options import BLEND, STUDENT, Options
from uqstudy.shipping.export import Export, ExportMetadata
from uqstudy.shipping.profile import Profile

FAMILIAR_ROWS, PROFILE_ROWS = 2000, 20_000


@dataclass(frozen=True)
class StudyRows:
    """A study's rows, and the novelty detector fitted on them. Test rows are only scored."""

    data: Prepared  # whose rows have their novelty
    settings: Evaluation
    detector: NoveltyDetector
    profile: Profile

    @classmethod
    def of(cls, data: Prepared, settings: Evaluation, cache: Cache) -> Self:
        train, schema = data.train, data.schema
        key = train.x, train.status, train.group, schema
        arrays = cache.value(
            "novelty", key, dict, lambda: NoveltyDetector.fit(train, schema).arrays
        )
        detector = NoveltyDetector.of_arrays(arrays, schema)
        data = data.with_each(lambda _, rows: detector.scored(rows))
        return cls(data, settings, detector, Profile.of(schema, data.train.sample(PROFILE_ROWS)))

    def validation(self, fold_models: Sequence[Predictor]) -> Validation:
        """Has each fold's model predict the rows that it validated on."""
        folds = list(map(self.data.held_out_rows, range(len(fold_models))))
        if self.data.plan.out_of_fold:
            step = 1 + sum(map(len, folds)) // MAX_OUT_OF_FOLD_ROWS
            folds = [rows.take(slice(None, None, step)) for rows in folds]
        pairs = zip(fold_models, folds, strict=True)
        parts = [(model.predict_rows(rows), rows) for model, rows in pairs]
        return Validation(parts, self.data.plan.out_of_fold, in_time=bool(self.data.plan.origins))

    def export(self, method: str, model: Predictor, calibrator: Calibrator | None = None) -> Export:
        """Puts the model together with all that ships with it. By default it is uncalibrated."""
        schema = self.data.schema
        metadata = ExportMetadata(
            method=method,
            inputs=schema,
            calibrator=calibrator or self._unfitted,
            evaluation=self.settings,
            profile=self.profile,
        )
        return Export(metadata, model, self.detector)

    @cached_property
    def _unfitted(self) -> Calibrator:
        return unfitted_calibrator(self.data.schema, self.settings, self.data.train)

    def calibrated(
        self, method: str, models: Sequence[Predictor], validation: Validation
    ) -> Export:
        """Returns the calibrated average of these models."""
        data, familiar = self.data, None
        if len(models) > 1 and not data.calibration:
            # An average's members disagree more than one fold's, and no row is new to all of them.
            familiar = data.train.sample(FAMILIAR_ROWS)
        export = self.export(method, average(models))
        calibration = export.held_out(data.calibration) if data.calibration else None
        return export.calibrated(validation, calibration, familiar)


class Shipment(Options):
    """The part of the results that decides the export. DVC reruns `export` only if it changes."""

    method: str
    blend: list[BlendPart]  # empty unless the blend ships or teaches
    teacher: Teacher | None = None  # if the student ships
    models: int  # how many fold models are averaged
    settings: Evaluation
    warnings: list[str]
    calibration_warnings: list[str]
    test_nll: float | None
    version: str  # a hash of the models, rows and code

    @classmethod
    def of(cls, results: Results) -> Self:
        key, shipped = results.exported, results.shipped
        assert key and shipped
        teacher = results.teacher if shipped.kind == STUDENT else None
        source = results.methods[teacher.method if teacher else key]
        return cls(
            method=key,
            blend=results.blend if source.kind == BLEND else [],
            teacher=teacher,
            models=results.candidates[key].models,
            settings=results.settings,
            warnings=model_warnings(results),
            calibration_warnings=coverage_warnings(results),
            test_nll=shipped.means.get("nll_calibrated") if results.data.rows["test"] else None,
            version=shipped.version,
        )

    @property
    def methods(self) -> list[str]:
        """The trained methods that it is made of."""
        return [part.method for part in self.blend] or [(self.teacher or self).method]


def method_for(
    key: str,
    blend: Sequence[BlendPart],
    teacher: Teacher | None,
    trained: Mapping[str, TrainedMethod],
    data: Prepared,
    cache: Cache,
) -> TrainedMethod:
    """The models of a row of the report: a trained method's, or those made from such."""
    if teacher and key == STUDENT:
        own = method_for(teacher.method, blend, None, trained, data, cache)
        return taught(own, teacher.temperature, data, teacher.seed, cache)
    return trained[key] if key in trained else blended(blend, trained, data.plan)


def ship(
    shipment: Shipment,
    trained: Mapping[str, TrainedMethod],
    data: Prepared,
    cache: Cache | None = None,
) -> Export:
    """After a refit, pass the new models and data. The blend then keeps its weights."""
    rows, key = StudyRows.of(data, shipment.settings, cache := cache or Cache()), shipment.method
    method = method_for(key, shipment.blend, shipment.teacher, trained, data, cache)
    validation = rows.validation(method.fold_models(data.plan))
    export = rows.calibrated(key, method.models[: shipment.models], validation)
    keys = encoded_keys(data.pool.x, bool(data.schema.encoder))
    seen = SeenRows.of(keys, len(data.pool), data.plan.folds[0], bytes.fromhex(data.digest))
    export = replace(export, seen=seen)
    profile = rows.profile.model_copy(update={"test_nll": shipment.test_nll})
    export = export.changed(warnings=shipment.warnings, profile=profile)
    return export.with_notes(shipment.calibration_warnings)


def with_refit(results: Results, export: Export) -> Results:
    """Puts the thresholds of the refitted export in place of those from before."""
    calibrator = export.metadata.calibrator
    classes = export.task.classes or []
    decisions = results.decisions
    notes = [note for note in calibrator.notes if note not in coverage_warnings(results)]
    results = results.model_copy(
        update={"after_refit": calibrator.model_copy(update={"notes": notes})}
    )
    if decisions and decisions.positive is not None:
        threshold = decision_threshold(calibrator, classes.index(decisions.positive), len(classes))
        decisions = decisions.model_copy(update={"threshold": threshold})
    own = {"threshold": calibrator.threshold, "notes": all_warnings(results)}
    selection = results.selection.model_copy(
        update=own if results.exported == results.selection.method else {}
    )
    return results.model_copy(update={"decisions": decisions, "selection": selection})
