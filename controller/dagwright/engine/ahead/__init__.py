"""Starts a task's pod while the tasks before it still run, so that no pod's start lies between two tasks."""
