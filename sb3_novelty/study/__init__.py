"""The ``sb3-novelty`` command: sweep, report and watch. The rest of the package does not import it."""
