"""Trains MCITrack on datasets in the LaSOT, GOT-10k and COCO layouts."""
