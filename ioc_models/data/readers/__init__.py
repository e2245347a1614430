"""From a laboratory's files to one table. `files.py` is the whole way on one page."""
