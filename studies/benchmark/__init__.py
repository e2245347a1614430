"""Times every feature, beside hand-written code where there is any."""
