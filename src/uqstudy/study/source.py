"""Opens the user's table again, for the settings that name its columns."""

from uqstudy.calibration.settings import Evaluation
from uqstudy.data.settings import DataSettings
from uqstudy.data.source_columns import SourceColumns
from uqstudy.errors import SettingError
from uqstudy.files.storage import read_versioned
from uqstudy.study.layout import plan_of


def planned_data() -> DataSettings:
    return DataSettings(**read_versioned(plan_of("prepare"))["data"])


def named_columns(settings: Evaluation) -> list[tuple[str, str]]:
    """Returns each column that the settings name, with the key that names it."""
    named = [
        ("coverage_by", settings.group_column),
        *(("report_by", n) for n in settings.report_by),
    ]
    return [(f"evaluation.{key}", name) for key, name in named if name]


def source_columns(data: DataSettings, settings: Evaluation) -> SourceColumns | None:
    """Returns None if no setting needs a column. Raises if one names a column that is not there."""
    named = named_columns(settings)
    if named and data.of_images:
        raise SettingError(named[0][0], "images have no columns. Remove the name.")
    if not named and not data.time:
        return None
    columns = SourceColumns(data)
    for key, name in named:
        columns.check(key, name)
    if settings.group_column and columns.is_target(settings.group_column):
        problem = "the target is not known when a row is scored. For classes, write class."
        raise SettingError("evaluation.coverage_by", problem)
    return columns
