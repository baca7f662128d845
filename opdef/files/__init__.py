"""Programs on disk: saving, loading and validating them, and the JSON Schemas of their ops."""
