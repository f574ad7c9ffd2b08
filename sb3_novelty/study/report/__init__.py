"""Turn a folder of runs into one page of tables and figures."""
