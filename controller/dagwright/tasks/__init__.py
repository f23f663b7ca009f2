"""Turns a task and its context into a process to start, and that process's exit into a result."""
