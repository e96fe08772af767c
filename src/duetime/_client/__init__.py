"""What an app calls: App, tasks, jobs and backfills."""
