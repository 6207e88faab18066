"""Speed, memory and chaos, measured on real processes. docs/performance.md has the figures."""
