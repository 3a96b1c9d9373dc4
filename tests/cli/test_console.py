import sys

from fusion_engine.cli import console


def test_a_terminal_gets_bars_on_stderr(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with console.progress_bars() as progress:
        progress("Encoding [red]", 1, 4)
    out, error = capsys.readouterr()
    assert (out, "Encoding [red]" in error, "1/4" in error) == ("", True, True)


def test_a_log_gets_a_line_now_and_then(capsys, monkeypatch):
    with console.progress_bars() as progress:
        progress("Training", 1, 4)
        monkeypatch.setattr(console, "_LOG_EVERY_S", -1)
        progress("Training", 2, 4)
    assert capsys.readouterr() == ("", "Training: 2/4\n")


def test_only_the_first_rank_prints_results(capsys, monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "job")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        console.say(f"said {rank}")
        console.print_table(["table"], [[f"cell {rank}"]])
    out = capsys.readouterr().out
    assert ("said 0" in out, "cell 0" in out, "1" in out) == (True, True, False)
