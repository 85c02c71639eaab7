"""`make speed`: cbrun beside bare Docker and Harbor. docs/performance.md has the method and the figures."""
