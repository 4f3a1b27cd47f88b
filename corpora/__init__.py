"""Seeded generators of stores, damage and transcripts; the benchmarks; the demo."""
