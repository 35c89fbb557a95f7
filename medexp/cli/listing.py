"""`medexp list`."""

from argparse import Namespace

from medexp.config.groups import CONFIG_DIR, options
from medexp.errors import UserError


def run(arguments: Namespace) -> int:
    if arguments.config_dir and not arguments.config_dir.is_dir():
        raise UserError(f"--config-dir: {arguments.config_dir} is not a folder.")
    groups = options([CONFIG_DIR, *filter(None, [arguments.config_dir])])
    width = max(len(name) for group in groups.values() for name in group)
    headings = {"study": "medexp reproduce STUDY", "experiment": "+experiment="}
    for group in [*headings, *sorted(groups.keys() - headings.keys())]:
        print(headings.get(group, f"{group}="))
        for name, description in groups[group].items():
            print(f"  {name:{width}}  {description}")
    return 0
