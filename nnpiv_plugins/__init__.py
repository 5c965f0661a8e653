"""The built-in plugins. The core finds them through entry points, like any other plugin."""
