"""Plumbing that every floor shares. Import from the modules, which load separately."""
