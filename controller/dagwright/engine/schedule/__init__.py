"""Deals with time: ticks, intervals, what is due, and what happened on earlier dates."""
