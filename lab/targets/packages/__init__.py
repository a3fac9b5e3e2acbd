"""Kernels in packages: .deb and .rpm files, and apt's sources."""
