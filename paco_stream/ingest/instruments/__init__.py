"""One module for each instrument: what its headers mean."""
