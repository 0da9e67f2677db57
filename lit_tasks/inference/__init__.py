"""Using trained weights of any task: loading them, predicting on files, and exporting."""

from lit_tasks.core.predictor import Predicted
from lit_tasks.inference.exporting import export
from lit_tasks.inference.loading import load
from lit_tasks.inference.predicting import predict

__all__ = ["Predicted", "export", "load", "predict"]
