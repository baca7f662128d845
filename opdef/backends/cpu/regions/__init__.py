"""Regions: parts of a plan that run as one piece of generated code. This loads when a plan first considers one."""
