"""The pytest plugin: `hooks` is its entry point, and `fixture` is what scenarios see of it."""
