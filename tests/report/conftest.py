from browsers import browser, visit  # noqa: F401
