"""Accuracy and speed of the trackers and the click model on labelled datasets."""

from annotator.evaluation.clicks import ClickReport, evaluate_click
from annotator.evaluation.harness import ClickStart, TrackerSettings
from annotator.evaluation.sot import SotReport, evaluate_sot
from annotator.evaluation.vos import VosReport, evaluate_vos

__all__ = [
    "ClickReport",
    "ClickStart",
    "SotReport",
    "TrackerSettings",
    "VosReport",
    "evaluate_click",
    "evaluate_sot",
    "evaluate_vos",
]
