"""Whole jobs, as the commands run them."""
