"""The exported model, which turns raw rows into calibrated answers."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self
from warnings import warn

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from pydantic import Field

from uqstudy.calibration.calibrator import Calibrator
from uqstudy.calibration.fitting import fit_calibrator
from uqstudy.calibration.novelty import NoveltyDetector
from uqstudy.calibration.settings import Evaluation, Questions
from uqstudy.calibration.validation import HeldOut, Validation
from uqstudy.data.rows import Rows
from uqstudy.data.seen_rows import SeenRows
from uqstudy.data.settings import ParseOptions
from uqstudy.data.status import ODDITIES
from uqstudy.data.tables.schema import Schema
from uqstudy.distributions.predictive import Predictive
from uqstudy.errors import SettingError, UserError, path_of
from uqstudy.files.export_folder import (
    CARD,
    CONTENTS,
    DETECTOR,
    NOTHING_EXPORTED,
    SEEN,
    check_intact,
)
from uqstudy.files.storage import damaged, read_model, write_listing, write_versioned
from uqstudy.files.tensors import array_bytes, read_arrays
from uqstudy.models.by_target import OneTarget
from uqstudy.models.loading import load_encoded
from uqstudy.models.predictor import Predictor
from uqstudy.networks.custom import Network
from uqstudy.networks.tensor_schema import ExportSchema, TensorSchema
from uqstudy.options import Options, parse, plain
from uqstudy.runtime.hardware import CPU, choose_device
from uqstudy.shipping.profile import Profile
from uqstudy.shipping.reading import RowReader
from uqstudy.shipping.reasons import Shapley
from uqstudy.tasks.registry import task_of
from uqstudy.tasks.statistics import Values, of_rows
from uqstudy.tasks.task import Answers, Columns, Task, joined, json_lists

NO_DATA = "This row looks like totals or units, so it has no answer"
SAFE_ROWS = 512  # so many fit into memory at once, whatever the model


class Request(Questions):
    """The further columns that one call asks for."""

    explain: int = Field(0, ge=0, description="how many reasons each row gets")
    keep: list[str] = Field([], description="input columns to copy to the output")


NOTHING_MORE = Request()


class Parent(Options):
    """The export that this one was recalibrated from, and with which rows."""

    name: str
    hash: str  # of its folder `data`
    file: str
    rows: int


class ExportMetadata(Options):
    """All that an export holds beside the model and the detector. It is stored as `card.json`."""

    method: str
    inputs: ExportSchema
    calibrator: Calibrator
    evaluation: Evaluation  # the settings that it was calibrated with
    profile: Profile
    has_detector: bool = True  # without one, the inputs add nothing to a row's novelty
    warnings: list[str] = []  # of the data and the model. Those of calibration are the calibrator's
    onnx: bool = False  # whether `model.onnx` is written with it
    takes_arrays: bool = False  # as the model of `uqstudy.calibrate` does
    scales_bytes: bool = True  # whether such a model divides an array of bytes by 255
    knows_group: bool = True  # False if its format had no place for the study's group
    parent: Parent | None = None  # None unless `uqstudy recalibrate` made this export


@dataclass(frozen=True)
class Export:
    """A model with its calibration, its novelty detector and the schema of its inputs."""

    metadata: ExportMetadata
    model: Predictor
    detector: NoveltyDetector
    seen: SeenRows = field(default_factory=SeenRows)

    @property
    def warnings(self) -> list[str]:
        """What the study warned of, about its data, this model and its calibration."""
        card = self.metadata
        calibrator = self.metadata.calibrator
        far = calibrator.unsupported(card.evaluation.quantiles)
        return list(dict.fromkeys([*card.warnings, *calibrator.notes, *far]))

    @cached_property
    def task(self) -> Task:
        return task_of(self.metadata.inputs)

    @cached_property
    def of_each_target(self) -> dict[str, "Export"]:
        """For several numbers, a view that answers as an export of one does. Otherwise empty."""
        schema = self.metadata.inputs
        views = {}
        for place, calibrator in enumerate(self.metadata.calibrator.of_targets):
            inputs = schema.of_target(place)  # type: ignore[union-attr]
            view = self.changed(inputs=inputs, calibrator=calibrator)
            views[schema.targets[place]] = replace(view, model=OneTarget(self.model, place))
        return views

    def predict(
        self,
        rows: Any,
        quantiles: Sequence[float] | None = None,
        exceeds: Sequence[float] | None = None,
        explain: int | None = None,
        keep: Sequence[str] | str | None = None,
    ) -> pd.DataFrame:
        """One row of predictions for each row given, under the same index."""
        request = self.request(quantiles, exceeds, explain, keep)
        for warning in self.metadata.calibrator.unsupported(request.quantiles):
            warn(warning, stacklevel=2)
        index, encoded = self.reader(request=request).read_in_memory(rows)
        return pd.DataFrame(self.columns(encoded, request), index, copy=False)

    def distribution(self, rows: Any) -> Predictive:
        """The calibrated distribution that `predict` reads its answers from."""
        encoded = self.reader().read_in_memory(rows)[1]
        distribution: Predictive = self._answers_at_once(encoded).distribution
        return distribution

    def request(self, quantiles: Any, exceeds: Any, explain: Any, keep: Any = None) -> Request:
        """Checks what a user asks for."""
        if quantiles is None and exceeds is None and explain is None and not keep:
            return NOTHING_MORE
        keywords = {"quantiles": quantiles, "exceeds": exceeds, "explain": explain or 0}
        keywords["keep"] = [keep] if isinstance(keep, str) else keep or []
        request = parse(Request, plain(keywords))
        request.check_real(self.task.classes or self.task.name == "labels")
        if request.keep and not isinstance(self.metadata.inputs, Schema):
            raise SettingError("keep", "these inputs have no columns. Leave it out.")
        return request

    def save(self, folder: str | PathLike[str]) -> None:
        """Writes the folder that `load_export`, the command line and MLflow open."""
        from uqstudy.shipping.saving import write_export

        if self.metadata.onnx:
            raise UserError("This export's ONNX file was checked on real rows. Copy its folder.")
        write_export(self, path_of(folder))

    def reader(
        self,
        given: ParseOptions | None = None,
        labelled: bool = False,
        request: Request = NOTHING_MORE,
    ) -> RowReader:
        """The reader of new rows, which every front door uses."""
        card = self.metadata
        keys = card.evaluation.named_columns.items()
        return RowReader(
            card.inputs,
            [name for name, key in keys if labelled or key == "coverage_by"],
            given or ParseOptions(),
            labelled,
            self.seen,
            card.takes_arrays,
            card.scales_bytes,
            keeps_values=request.explain > 0,
            kept=request.keep,
        )

    def grouped_by(self, column: str | None) -> Self:
        """Returns it with this column as the group of labelled rows, or with none."""
        schema = self.metadata.inputs
        if isinstance(schema, Schema):
            return self.changed(
                inputs=schema.model_copy(update={"group": column}), knows_group=True
            )
        if column:
            raise SettingError("--group", "these inputs have no columns. Leave it out.")
        return self

    @property
    def group_notes(self) -> list[str]:
        """For the commands that weigh evidence, if the rows may have a group that is not stored."""
        if self.metadata.knows_group or not self.metadata.inputs.identifiers:
            return []
        return [
            "This export does not say whether its study had a group, so each row counts by "
            f"itself. If rows belong together, as by '{self.metadata.inputs.identifiers[0]}', "
            "name the column with --group. If not, pass --group none."
        ]

    def answers(self, rows: Rows) -> Iterator[Answers[Any]]:
        """Yields the calibrated answers in chunks. Every front door gets its answers from this."""
        size = self._rows_at_once(rows) if len(rows) > SAFE_ROWS else SAFE_ROWS
        yield from map(self._answers_at_once, rows.chunks(size))

    def held_out(self, rows: Rows) -> HeldOut:
        """Returns the uncalibrated predictions, and the rows with the novelty of their inputs."""
        if not isinstance(self.metadata.inputs, TensorSchema):
            scored = self.detector.scored(rows) if rows.novelty is None else rows
            return self.model.predict_rows(rows), scored
        predictive, features = self.model.predict_with_features(rows)
        novelty = self.detector.distance(features) if rows.novelty is None else rows.novelty
        return predictive, replace(rows, novelty=novelty)

    def columns(self, rows: Rows, request: Request = NOTHING_MORE) -> Columns:
        """Returns the output columns: the identifiers, the answers, the warnings and the rest."""
        usual_columns = []
        asked = []
        explained = []
        for answers in self.answers(rows):
            usual_columns.append(answers.columns())
            questions = answers.asked(self.metadata.evaluation) | answers.asked(request)
            asked.append({name: values.numpy() for name, values in questions.items()})
            if request.explain:
                explained.append(answers.explained_name)
        columns = joined(usual_columns) | {"warnings": self._row_warnings(rows)} | joined(asked)
        if count := request.explain:
            shapley = Shapley.of(self.metadata.inputs)
            classes = np.concatenate(explained)
            views = {f"{name}.reasons": view for name, view in self.of_each_target.items()}
            for column, view in (views or {"reasons": self}).items():
                effects = view.effects(shapley, rows)[..., 0]
                columns[column] = shapley.reasons(rows, effects, classes, count)
            columns["unfamiliar_cells"] = shapley.unfamiliar_cells(
                rows, columns["unfamiliar"], self.detector, count
            )
        if rows.skipped is not None and rows.skipped.any():
            columns = _without_answers(columns, rows.skipped)
        schema = self.metadata.inputs
        identifiers = [name for name in schema.identifiers if name in rows.cells]
        copied = [*(schema.copied if isinstance(schema, Schema) else ()), *request.keep]
        trailing = [name for name in copied if name in rows.cells and name not in identifiers]
        before, after = (
            {f"input_{name}" if name in columns else name: rows.cells[name] for name in names}
            for names in (identifiers, trailing)
        )
        return before | columns | after

    def effects(self, shapley: Shapley, rows: Rows) -> Values:
        """Each column's effect on the answer and on its doubt: (rows, columns, 2)."""

        def values(altered: NDArray[Any], originals: Rows) -> Values:
            exposure = of_rows(originals.exposure, np.arange(len(altered)) % len(originals))
            altered_rows = Rows.of(altered, novelty=np.zeros(len(altered)), exposure=exposure)
            unaltered = self._answers_at_once(originals)
            copies_at_once = max(1, size // len(originals))
            chunks = altered_rows.chunks(copies_at_once * len(originals))
            by_chunk = [
                torch.stack([answers.explained(unaltered), answers.doubt], 1)
                for answers in map(self._answers_at_once, chunks)
            ]
            return torch.cat(by_chunk).numpy()

        size = self._rows_at_once(rows)
        return shapley.effects(replace(rows, novelty=np.zeros(len(rows))), values)

    def calibrated(self, validation: Validation, calibration: HeldOut, more_rows: str) -> Self:
        """Returns it calibrated by its settings. `fit_calibrator` explains the arguments."""
        start = self.metadata.calibrator
        settings = self.metadata.evaluation
        calibrator = fit_calibrator(
            self.task, start, settings, validation, calibration, more_rows=more_rows
        )
        return self.changed(calibrator=calibrator)

    def changed(self, **metadata: Any) -> Self:
        return replace(self, metadata=self.metadata.model_copy(update=metadata))

    def with_notes(self, notes: Iterable[str]) -> Self:
        """Adds notes on this calibration, which a new one drops."""
        calibrator = self.metadata.calibrator
        return self.changed(
            calibrator=calibrator.model_copy(update={"notes": [*notes, *calibrator.notes]})
        )

    def write_contents(self, folder: Path) -> None:
        self.model.save(folder)
        write_versioned(folder / CARD, self.metadata.model_dump())
        if encoder := self.metadata.inputs.encoder:
            encoder.save(folder)
        if self.metadata.has_detector:
            (folder / DETECTOR).write_bytes(array_bytes(self.detector.arrays))
        if len(self.seen.hashes):
            (folder / SEEN).write_bytes(array_bytes(self.seen._asdict()))
        write_listing(folder)

    @classmethod
    def from_contents(
        cls, folder: Path, network: Network | None, device: torch.device = CPU
    ) -> Self:
        metadata = read_model(folder / CARD, ExportMetadata)
        check_intact(folder)
        if metadata.inputs.encoder:
            metadata.inputs.encoder.load(folder, str(device))
        if not metadata.has_detector:
            detector = NoveltyDetector.blind(metadata.inputs)
        else:
            try:
                detector = NoveltyDetector.of_arrays(
                    read_arrays(folder / DETECTOR), metadata.inputs
                )
            except KeyError:
                raise damaged(folder / DETECTOR) from None
        seen = SeenRows(**read_arrays(folder / SEEN) if (folder / SEEN).exists() else {})
        return cls(metadata, load_encoded(folder, network).on(device), detector, seen)

    def _answers_at_once(self, rows: Rows) -> Answers[Any]:
        return self.task.answers(self.metadata.calibrator, *self.held_out(rows))

    def _rows_at_once(self, rows: Rows) -> int:
        return self.model.predict_rows(rows.take(slice(1))).rows_at_once

    def _row_warnings(self, rows: Rows) -> NDArray[Any]:
        """Returns a JSON list for each row, of sentences that name its odd columns."""
        names = list(self.metadata.inputs.roles)
        calibrator = self.metadata.calibrator
        by_sentence = {
            f"'{names[column]}' {sentence}": rows.status[:, column] == status
            for column in np.flatnonzero(rows.status.any(0))
            for status, (_, sentence) in ODDITIES.items()
        }
        if calibrator.for_new_groups and (new := rows.in_new_group).any():
            by_sentence["The row's group is new, so it has the bounds of new groups"] = new
        if name := calibrator.segment_column:
            unbound = np.ones(len(rows), np.bool_)
            for _, segment in calibrator.guaranteed_segments(rows.cells.get(name, np.empty(0))):
                unbound[segment.rows] = False
            by_sentence[f"'{name}' has no coverage guarantee for this value"] = unbound
        if not by_sentence:
            return np.full(len(rows), "[]", dtype=object)
        return json_lists(
            np.stack(list(by_sentence.values()), 1), np.array(list(by_sentence), dtype=object)
        )


def _without_answers(columns: Columns, skipped: NDArray[np.bool_]) -> Columns:
    fillers: dict[str, Any] = {
        "unfamiliar": True,
        "accepted": False,
        "warnings": json.dumps([NO_DATA]),
    }
    return {
        name: np.where(
            skipped, fillers.get(name, np.nan if column.dtype.kind == "f" else None), column
        )
        for name, column in columns.items()
    }


def load_export(
    folder: str | PathLike[str], network: Network | None = None, device: str | torch.device = "cpu"
) -> Export:
    """Opens an export, wherever it is. The user's own network needs its factory or its module."""
    root = path_of(folder)
    place = choose_device(device)
    if (root / NOTHING_EXPORTED).is_file():
        raise UserError((root / NOTHING_EXPORTED).read_text(encoding="utf-8").strip())
    if not (root / CONTENTS).is_dir():
        raise UserError(f"{root} is not an export: it has no {CONTENTS}. `dvc repro` makes one.")
    return Export.from_contents(root / CONTENTS, network, place)
