"""Send answers out to be labelled, read the labels back, and recalibrate by them."""
