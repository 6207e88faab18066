"""A throwaway daemon, and three stories played through its real sources."""
