from browsers import browser, firefox, visit  # noqa: F401
