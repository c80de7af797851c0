"""Public data sets, pinned in a catalogue."""
