"""Read users' tables, exports and documents; write results and run folders."""
