"""Every kind of declaration becomes the same finite problem, with one instance per trial."""
