"""`medexp data check` and `medexp data phantom`."""

from argparse import Namespace

from medexp.cli.summary import format_count, print_notes
from medexp.config.composition import compose
from medexp.console import log
from medexp.runs.data_check import check_data, copy_phantom
from medexp.task import load_task


def run_check(arguments: Namespace) -> int:
    result = check_data(load_task(compose(arguments.positionals, arguments.config_dir)))
    log.info(f"{result.case_count} cases could be read from {result.data}.")
    for class_name, case_count in result.class_counts.items():
        log.info(f"  class {class_name}: {case_count} cases")
    for split_name, size in result.split_sizes.items():
        log.info(f"  {split_name}: {size.case_count} cases of {size.subject_count} subjects")
    print_notes(result.notes)
    if result.problems:
        log.warning("\n  - ".join([f"{format_count(len(result.problems), 'problem')}:", *result.problems]))
    else:
        log.info("No problems. Inspect the contact sheets for labels that are valid but wrong.")
    print(result.directory)
    return 2 if result.problems else 0


def run_phantom(arguments: Namespace) -> int:
    config = load_task(compose(arguments.positionals, arguments.config_dir)).config
    output_directory = arguments.out.resolve()
    copy_phantom(config, output_directory)
    log.info(f"Wrote the phantom of {config.name}. Use the same layout for your own data, and set dataset.root=DIR.")
    print(output_directory)
    return 0
