"""These modules run in the user's Python, so they must suit Python 3.9."""
