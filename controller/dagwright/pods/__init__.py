"""Turns a process into a pod, and a pod into an observation, with pure functions."""
