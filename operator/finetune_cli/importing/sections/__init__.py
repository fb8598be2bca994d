"""Fills each section of the spec from settings that several tools share. It imports no tool."""
