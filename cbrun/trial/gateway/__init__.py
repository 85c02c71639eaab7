"""The one way out of a `guarded` or `sealed` container. `control` starts it; the other modules run inside it."""
