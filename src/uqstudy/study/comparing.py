"""Compares trained methods by the plan of the study in the working folder."""

from collections.abc import Mapping

from uqstudy.calibration.settings import Evaluation
from uqstudy.data.prepared import Prepared
from uqstudy.data.preparing import with_columns
from uqstudy.evaluation.comparison import compare
from uqstudy.evaluation.results import Results
from uqstudy.files.cache import Cache
from uqstudy.files.storage import read_versioned
from uqstudy.models.predictor import TrainedMethod
from uqstudy.models.shapes import shape_of
from uqstudy.options import AUTO
from uqstudy.runtime.hardware import choose_device
from uqstudy.study.layout import CACHE, PREPARED, plan_of
from uqstudy.study.memory import LIBRARIES
from uqstudy.study.stored import planned_compute, planned_data


class PlannedComparison:
    def __init__(self) -> None:
        self.plan = read_versioned(plan_of("evaluate"))
        self.settings = Evaluation(**self.plan["evaluation"])
        self.cache = Cache(CACHE / "evaluate", self.plan["code"])
        self.data = with_columns(
            Prepared.load(PREPARED), self.settings.named_columns, planned_data()
        )
        compute, spare = planned_compute(self.data)
        each = compute.budget - spare - LIBRARIES  # what the whole study needs in one process
        self.workers = compute.workers_for(shape_of(self.data)[1]).within(spare + each, each)
        # A cluster's GPUs may all be on its other machines.
        self.device = choose_device(
            AUTO if compute.address and compute.device != "cpu" else compute.device
        )

    def of(
        self, trained: Mapping[str, TrainedMethod], blend: bool, export: str, student: bool = False
    ) -> Results:
        return compare(
            trained,
            self.data,
            self.settings,
            seed=self.plan["seed"],
            blend=blend,
            export=export,
            student=student,
            cache=self.cache,
            device=self.device,
            workers=self.workers,
        )
