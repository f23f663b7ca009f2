"""The base of the checks, with the events that they can follow."""


class Check:
    def __init__(self, world):
        self.world, self.server, self.scenario, self.record = world, world.server, world.scenario, world.record

    def check(self, holds, number, complaint):
        if not holds:
            self.world.broken.append(f"invariant {number}: {complaint}")

    def pods(self, run_uid=None):
        return [pod for pod in self.world.nodes.pods.values() if run_uid in (None, pod.run_uid) and not pod.is_stray]

    def controller_calls(self, method, plural, name, body):
        """The API server is about to carry out a call of `world.caller`."""

    def changed(self, plural, old, new):
        """Any object has changed."""

    def status_changed(self, old, run):
        """The status of a run has changed."""

    def job_is_offered(self, pod, basis):
        """A waiting pod may now fetch a job, which was made from that version of its run."""

    def process_starts(self, pod):
        """The process of a pod is about to start."""

    def process_ends(self, pod):
        """The process of a pod has run to its end without being stopped."""

    def work_starts(self, launch):
        """A task's process or child run starts."""

    def outstanding(self):
        """Yields what has yet to happen."""
        return ()

    def at_the_end(self):
        """Nothing more will happen."""
