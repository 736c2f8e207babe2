"""`headrace up`: a whole site from one command and one folder."""
