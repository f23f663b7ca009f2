"""The store: a server that keeps logs, finished runs, large outputs, code and environments."""
