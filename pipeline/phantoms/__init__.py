"""Scans of any contrast, simulated from whole-head label maps, after SynthSeg (Billot et al. 2023).

`people` varies the anatomy, `signals` gives it a contrast, and `acquisition` adds what a scanner does.
"""
