"""Each kind of task has one module here, with its fields, where templates may stand, and how it runs."""
