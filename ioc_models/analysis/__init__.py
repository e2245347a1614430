"""What is done with fits: resampling, validation, comparison, and checks of a design."""
