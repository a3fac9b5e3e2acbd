"""Stored runs, one folder each. docs/results.md describes the format."""
