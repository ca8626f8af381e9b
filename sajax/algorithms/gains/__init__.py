"""Gains turn a parameter's direction into the step that it takes."""
