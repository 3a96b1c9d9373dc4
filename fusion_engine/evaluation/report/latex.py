"""A sweep's tables for a paper. They need booktabs and graphicx, and names in them stay text."""

import re
import unicodedata

from fusion_engine.evaluation.report.charts import Table
from fusion_engine.evaluation.report.columns import (
    differences_table,
    results_table,
    score_columns,
    spread_in_words,
)
from fusion_engine.evaluation.report.study import Study

_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_COMMANDS = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum"}
_COMMANDS |= {"<": "textless", ">": "textgreater", "|": "textbar"}


def _greek(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    return f"$\\{name.capitalize() if letter.isupper() else name}$"


_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"\\{command}{{}}" for sign, command in _COMMANDS.items()}
    | {letter: _greek(letter) for letter in _GREEK}
    # After a row's end, these would be read as its options.
    | {"[": "{[}", "]": "{]}", "*": "{*}", "±": "$\\pm$", "–": "--"}
)


def as_latex(study: Study) -> str:
    """Return the table of scores and, if there is one, that of the differences from the baseline."""
    source = f"{study.title}." + (
        " The data is generated, so these are not results." if study.generated else ""
    )
    tables = [_table(results_table(study, score_columns(study)), f"{source} {spread_in_words(study)}")]
    if differences := differences_table(study):
        tables.append(
            _table(differences, f"{source} Differences, paired by {study.unit}, with 95% intervals.")
        )
    return "% Needs \\usepackage{booktabs,graphicx}.\n" + "\n".join(tables)


def _table(table: Table, caption: str) -> str:
    header, *rows = (" & ".join(map(_text, cells)) + r" \\" for cells in (table.header, *table.rows))
    columns = "l" + "c" * (len(table.header) - 1)
    lines = [r"\begin{table*}", r"\centering\small", rf"\caption{{{_text(caption)}}}"]
    lines.append(r"\resizebox{\ifdim\width>\textwidth\textwidth\else\width\fi}{!}{%")
    lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}}", r"\end{table*}", ""])


def _text(text: str) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return re.sub(r"(?<![\w.-])-(?=\d)", "$-$", printable.translate(_ESCAPES))
