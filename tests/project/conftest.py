def pytest_collection_modifyitems(items):
    """Chaos runs take turns. At the front they all go to one test process, so that no other waits for its turn."""
    items.sort(key=lambda item: "chaos" not in item.fixturenames)
