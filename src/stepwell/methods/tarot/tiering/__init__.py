"""Four-tier test suites for coding problems."""
