"""`medexp compare`."""

from argparse import Namespace
from dataclasses import replace

from medexp.config.composition import settings
from medexp.console import log, output
from medexp.runs.folder import find_run
from medexp.runs.redaction import is_builtin_model
from medexp.studies.comparison import ComparisonReport, compare_runs
from medexp.studies.redaction import Redactor, select_public_notes
from medexp.studies.table_formatting import choose_digits, format_number, format_p_value, format_with_margin
from medexp.studies.tables import create_terminal_table

_MAX_VALUE_LENGTH = 60


def run_compare(arguments: Namespace) -> int:
    overrides = [text for text in arguments.positionals if text.startswith("output_dir=")]
    output_dir = settings(overrides).output_dir
    runs = [find_run(text, output_dir) for text in arguments.positionals if text not in overrides]
    report = compare_runs(runs, arguments.metric)
    _print_runs(report)
    _print_config_differences(report)
    _print_paired_test(report)
    return 0


def _print_runs(report: ComparisonReport) -> None:
    for label, run in report.runs.items():
        provenance = run.provenance()
        provenance.data.name = f"#{provenance.data.fingerprint[:6]}"  # the directory's name may be confidential
        output.print(f"{label}: {run.name}  {provenance.caption()}", soft_wrap=True)
        for note in select_public_notes(provenance.notes):
            output.print(f"   {note}", soft_wrap=True)


def _print_config_differences(report: ComparisonReport) -> None:
    table = create_terminal_table("\nWhat differs", *report.runs)
    redactor = Redactor(has_builtin_model=all(is_builtin_model(run.config()) for run in report.runs.values()))
    for key, values in report.config_differences.items():
        is_config_key = not key.startswith("(")
        texts = [redactor.redact_value(key, value) if is_config_key else value for value in values]
        table.add_row(key, *map(_truncate_value, texts))
    output.print(table)
    for value, placeholder in redactor.placeholders.items():
        log.info(f"{placeholder} stands for {value}.")


def _truncate_value(text: str) -> str:
    return text if len(text) < _MAX_VALUE_LENGTH else f"{text[: _MAX_VALUE_LENGTH - 3]}..."


def _print_paired_test(report: ComparisonReport) -> None:
    paired_test = report.require_paired_test()
    baseline_label, *other_labels = report.runs
    headings = [heading for label in other_labels for heading in (label, f"{label} − {baseline_label}", "p")]
    title = f"\n{paired_test.case_count} {paired_test.split} cases of {paired_test.subject_count} subjects"
    table = create_terminal_table(title, baseline_label, *headings)
    for row in paired_test.rows:
        digits = choose_digits(replace(difference, mean=row.means[0]) for difference in row.differences)
        texts = [format_number(row.means[0], digits)]
        for mean, difference, p_holm in zip(row.means[1:], row.differences, row.p_holm, strict=True):
            texts += [
                format_number(mean, digits),
                format_with_margin(difference, 1, digits),
                "" if p_holm is None else format_p_value(p_holm),
            ]
        table.add_row(
            f"{row.metric} ({row.case_count} cases)" if row.case_count < paired_test.case_count else row.metric, *texts
        )
    output.print(table)
    output.print(
        "\nDifferences ± half the 95% interval, by a bootstrap over subjects; p is Holm-corrected over this table."
    )
    for caveat in report.get_caveats():
        output.print(caveat)
