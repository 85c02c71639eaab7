"""Statistics, tables, the page and exports. Reads run folders and nothing else."""
