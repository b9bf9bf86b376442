"""The SQL database and the FITS products."""
