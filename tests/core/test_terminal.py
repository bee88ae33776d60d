from types import SimpleNamespace

from stepwell.core import terminal


def test_slow_work_shows_progress_in_a_log_too(monkeypatch, caplog):
    caplog.set_level("INFO", "stepwell")
    monkeypatch.setattr(terminal, "time", SimpleNamespace(monotonic=iter([0, 1, 16, 17, 40]).__next__))
    with terminal.progress_bar("Responses", 8) as advance:
        for _ in range(4):
            advance(2)
    assert caplog.messages == ["Responses: 4 of 8 in 16 s.", "Responses: 8 of 8 in 40 s."]
