"""Self-labelling, training and calibration."""
