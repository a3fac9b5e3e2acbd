"""Verdicts and progress, for people to read."""
