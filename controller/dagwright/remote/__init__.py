"""What people ask of a cluster and do to it. The command line and the dashboard both come through here."""
