"""The Python interface. It builds the same graphs as the command line, and starts no cluster."""
