"""Synthetic observations, and replays of real ones."""
