"""Trains the Guided Click Refiner on a COCO-format dataset."""
