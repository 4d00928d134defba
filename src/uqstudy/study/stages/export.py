"""Writes the chosen model, with all that it needs, as one folder."""

from uqstudy.data.prepared import Prepared
from uqstudy.data.preparing import with_columns
from uqstudy.data.sources import read_source
from uqstudy.evaluation.shipment import ExportOrder, Shipment
from uqstudy.files.export_folder import NOTHING_EXPORTED
from uqstudy.files.storage import read_model, read_versioned
from uqstudy.files.writing import write_together
from uqstudy.shipping.flavor import save_export
from uqstudy.study.exporting import shipped
from uqstudy.study.layout import EXPORT, PREPARED, SHIPMENT, plan_of
from uqstudy.study.stored import planned_data


def main() -> None:
    order = read_model(SHIPMENT, ExportOrder)
    plan = read_versioned(plan_of("export"))
    if not isinstance(order.outcome, Shipment):
        message = f"No model was exported. {order.outcome.reason} Or name export.method."
        write_together(EXPORT, {NOTHING_EXPORTED: f"{message}\n".encode()})
        print(f"Warning: {message}")
        return
    shipment = order.outcome
    data = Prepared.load(PREPARED)
    data = with_columns(data, shipment.settings.named_columns, planned_data())
    export = shipped(shipment, data, plan["refit"], order.code).changed(onnx=plan["onnx"])
    of_table = plan["onnx"] and data.schema.roles
    save_export(export, EXPORT, read_source(planned_data()).table if of_table else data.scored)
    print(f"Exported {shipment.method} to {EXPORT}")
