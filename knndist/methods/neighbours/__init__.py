"""The exact search of one chunk pair. Start at search.py."""
