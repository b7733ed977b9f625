"""The Guided Click Refiner (GCR): predicts an object's box from one click and a text prompt."""
