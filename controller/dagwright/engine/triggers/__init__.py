"""Decides which runs a Pipeline's triggers start: for updates of datasets, for webhooks and for polls."""
