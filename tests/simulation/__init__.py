"""The real controller, from its queues down to its API calls, against a model of the API server and the kubelet."""
