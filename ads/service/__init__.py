"""Leads each call from its token to its reply: authenticate, admit, resolve, authorize, execute."""
