"""Helpers for the book's chapters and the manual's generated blocks. They are not installed."""
