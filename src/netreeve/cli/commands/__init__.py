"""Each module here has `register(app)`. All are imported for `--help`, so heavy imports go in functions."""
