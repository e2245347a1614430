"""The closed forms, which make the recordings nearly feasible and stationary."""
