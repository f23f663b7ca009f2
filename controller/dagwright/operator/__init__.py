"""This is the controller: kopf's wiring, and one reconciler for each resource."""
