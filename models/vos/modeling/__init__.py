"""The torch modules of the mask tracker, rearranged from transformers' SAM 2.1."""
