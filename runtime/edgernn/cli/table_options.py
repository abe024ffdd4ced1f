"""The command-line options that settle how an ambiguous table is read."""

from collections.abc import Callable

import click


def _apply_option(context: click.Context, parameter: click.Parameter, value: str | None) -> None:
    if value is not None:
        from edgernn.tables.options import use_table_options

        context.with_resource(use_table_options(**{str(parameter.name): value}))


def _create_option[F: Callable[..., object]](flag: str, values: str | list[str], help_text: str) -> Callable[[F], F]:
    """`values` is the option's metavar, or the list of its choices."""
    metavar, choices = (values, None) if isinstance(values, str) else (None, click.Choice(values))
    return click.option(flag, metavar=metavar, type=choices, callback=_apply_option, expose_value=False, help=help_text)


def table_options[F: Callable[..., object]](command: F) -> F:
    """Add --time-column, --date-format and --decimal to `command`."""
    for flag, values, help_text in (
        ("--decimal", [".", ","], "The decimal mark of a table's numbers."),
        ("--date-format", "FORMAT", "The strptime format of a table's dates, such as %d/%m/%Y."),
        ("--time-column", "NAME", "The column that orders a table's rows, or 'none' to read them in file order."),
    ):
        command = _create_option(flag, values, f"{help_text} By default it is inferred.")(command)
    return command


def label_case_option[F: Callable[..., object]](command: F) -> F:
    help_text = "Whether labels that differ only in letter case are one class. By default it is inferred."
    return _create_option("--label-case", ["merge", "keep"], help_text)(command)
