"""Choosing the identity that Headrace signs in with."""

from headrace.http.identity import use_credential

__all__ = ["use_credential"]
