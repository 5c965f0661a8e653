from importlib.util import find_spec

# torch is an optional extra, and every module here imports it.
collect_ignore_glob = [] if find_spec("torch") else ["*"]
