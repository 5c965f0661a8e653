"""The `nnpiv` command."""

import argparse
from collections.abc import Sequence
from typing import Any

from nnpiv_core.conformance import check_backend, check_estimator
from nnpiv_core.registry.catalog import KINDS, get_catalog, list_backends, list_estimators
from nnpiv_core.report import Report


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The exit status is 1 if a check fails, and 2 if it could not start."""
    parser = argparse.ArgumentParser(prog="nnpiv", description="Inspect nnpiv-core's plugins.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("backends", help="list backends, estimators and plugins that failed")
    check = commands.add_parser("check", help="run the conformance kit")
    check.add_argument("name", metavar="NAME", help="a backend or an estimator")
    options = parser.parse_args(arguments)
    if options.command == "backends":
        reports = [_tabulate_entries(kind) for kind in KINDS]
        if failures := get_catalog().failures:
            reports.append(Report("Plugins that failed", failures[0]._fields, failures))
        print(*reports, sep="\n\n")
        return 0
    try:
        return _run_checks(options.name)
    except (ValueError, ImportError) as error:
        parser.exit(2, f"nnpiv: {error}\n")


def _tabulate_entries(kind: str) -> Report:
    """A table of the backends or the estimators, built without importing their libraries."""
    rows = []
    for name, (manifest, distribution) in get_catalog().get_entries_by_name(kind).items():
        roles = list(getattr(manifest, "factories", [kind]))
        missing = ", ".join(manifest.missing())
        status = f"needs {missing}: {manifest.get_install_command()}" if missing else "ready"
        rows.append((name, roles, distribution, status))
    return Report(f"{kind.capitalize()}s", ("name", "roles", "distribution", "status"), rows)


def _run_checks(name: str) -> int:
    catalog = get_catalog()
    checks: dict[str, Any] = {"backend": check_backend, "estimator": check_estimator}
    results = [check(name) for kind, check in checks.items() if catalog.match_entries(kind, name)]
    if not results:
        known = list_backends() + list_estimators()
        raise catalog.make_unknown_name_error("backend or estimator", name, known)
    print(*results, sep="\n\n")
    return int(not all(results))
