"""Time kimport beside its peers. See docs/performance.md."""
