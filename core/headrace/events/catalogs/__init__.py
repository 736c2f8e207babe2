"""Catalogue files: plain tables, the exports of shop software, and product feeds."""
