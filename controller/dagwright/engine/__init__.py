"""Makes every decision, with no I/O and with the clock passed in. Start at `run/decide.py`."""
