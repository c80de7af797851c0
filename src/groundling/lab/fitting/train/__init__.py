"""From labelled text to calibrated heads."""
