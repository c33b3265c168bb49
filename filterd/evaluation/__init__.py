"""Measuring a classifier on labelled mail, and reporting it."""
