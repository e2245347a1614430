"""Models from and to other modelling languages."""
