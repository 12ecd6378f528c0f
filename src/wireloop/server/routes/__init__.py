"""The routes, one module for each group. A handler's docstring is its OpenAPI summary and answer."""
