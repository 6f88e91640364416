"""The local web app: it serves a page, and hands that page's requests to `api.labelling`."""
