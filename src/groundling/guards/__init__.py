"""Repair or withhold flagged sentences before they are shown."""
