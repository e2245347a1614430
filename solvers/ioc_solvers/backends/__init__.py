"""The back ends that solve an `Nlp`."""
