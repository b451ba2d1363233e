"""Fuel gauges for LLM agents: what they spend, and what fills their context windows."""
