"""Pages that need no network and name no patient: a run's report, and what a comparison shares with it."""
