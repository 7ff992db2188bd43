"""Simulated crowds with known truth."""

from crowdsift.pipeline.simulation.crowds import Simulation, lasting_crowd, paper_crowd

__all__ = ["Simulation", "lasting_crowd", "paper_crowd"]
