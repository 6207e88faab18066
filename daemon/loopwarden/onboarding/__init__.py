"""What ``init`` and ``doctor`` need to set up a repository and to test that set-up."""
